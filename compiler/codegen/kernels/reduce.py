"""Reduce, and any contraction too thin to tile: depthwise, matrix-vector, one output channel."""

from dataclasses import dataclass
from functools import reduce

from vkplan.compiler.codegen.accessors import Function, KernelBuilder, at_lane, stores_at, totals_at
from vkplan.compiler.codegen.kernel import Kernel
from vkplan.compiler.codegen.kernel_expressions import MultiplyAdd, Read, Total
from vkplan.compiler.codegen.kernels.elementwise import ordered_axes
from vkplan.compiler.codegen.kernels.reduce_registers import RowLoop, held_steps
from vkplan.compiler.codegen.kernels.row_lengths import needed_length
from vkplan.compiler.codegen.registers import Registers
from vkplan.compiler.codegen.schedule import Schedule, unroll_hint
from vkplan.compiler.codegen.traversal import (
    Coordinate,
    Traversal,
    in_memory_order,
    inner_axis_of,
    lanes_of,
    largest_load,
    texel_axis,
    with_last,
)
from vkplan.compiler.ir.conditionals import maximum, where
from vkplan.compiler.ir.expr import Dim, Expr, apply, lift
from vkplan.compiler.ir.indexing import capacity, ceil_div
from vkplan.compiler.ir.nodes import Contract, Primitive, Reduce, Stage, identity_of
from vkplan.compiler.ir.opcodes import Op
from vkplan.runtime.format.target import SUBGROUP_SHUFFLE, Target

MAX_UNROLL = 32
MAX_UNCUT_STEPS = 4  # so few are all taken, even where the data masks some
TABULATED_SHARES = range(8, 65)


def add_combiner(builder: KernelBuilder, name: str, stage: Stage) -> None:
    dtype, body = stage.body.dtype, Function(builder, [], [])
    combined = body(apply(stage.combiner, Total(0, 0, dtype), Total(0, 1, dtype)))
    value = builder.glsl.type_of(dtype)
    body.emitter.lines.insert(0, f"{value} total0[2] = {value}[2](a, b);")
    body.finish(f"{value} {name}", f"return {combined};", arguments=[f"{value} a", f"{value} b"])


def as_reduce(node: Primitive) -> Reduce:
    assert isinstance(node, Reduce | Contract)
    return node.as_reduce() if isinstance(node, Contract) else node


def vector_axis(node: Reduce) -> Expr | None:
    load = largest_load(node.operands())
    axis = texel_axis(node)
    return inner_axis_of(load.args, load.tensor) if axis is None and load is not None else axis


def traversals(node: Reduce, width: int) -> tuple[Traversal, Traversal]:
    """Of the rows, and within one."""
    axis, load = vector_axis(node), largest_load(node.operands())
    row = with_last(node.row if load is None else in_memory_order(node.row, load.args, load.tensor), axis)
    if axis in node.row:
        return Traversal(ordered_axes(node)), Traversal(row, width, width)
    return Traversal(with_last(ordered_axes(node), axis), width, width), Traversal(row)


@dataclass(frozen=True)
class Rows(Schedule):
    kernel = "reduce"
    width: int
    share: int
    threads: int

    def registers(self, node: Primitive, target: Target) -> Registers:
        node = as_reduce(node)
        return self._registers(node, target, keeps=not self.rereads(node, target))

    def rereads(self, node: Reduce, target: Target) -> bool:
        """Whether each pass must read the row anew, because a thread's part of it is too long to keep."""
        return self._registers(node, target, keeps=True) > target.registers

    def tabulates(self, node: Reduce, lanes: int) -> bool:
        """Whether the parts of a row meet in shared memory alone. Each lane of each stage would need its shuffles."""
        # Wider totals may be compared with a branch, and SwiftShader's compiler stalls on a long chain of those.
        return lanes > 1 and len(node.stages) > 1 and self.share in TABULATED_SHARES and _totals_fit_a_word(node)

    def _registers(self, node: Reduce, target: Target, keeps: bool) -> Registers:
        steps, loop = self.steps(node), RowLoop.of(node, vector_axis(node), self.width, target)
        # Unasked, a driver may unroll any loop whose length it knows.
        return loop.registers(steps if keeps and isinstance(steps, int) else 0, held_steps(steps))

    def steps(self, node: Reduce) -> Dim:
        return ceil_div(traversals(node, self.width)[1].count, self.share)

    def generate(self, node: Primitive, target: Target) -> Kernel:
        builder = KernelBuilder(node, target)
        builder.masks_reads, node = isinstance(node, Reduce), as_reduce(node)
        outer, inner = traversals(node, self.width)
        row, step = Coordinate("row", outer, self.threads // self.share), Coordinate("step", inner, self.share)
        subgroup_size = self.subgroup_size(node, target)
        steps, loop = self.steps(node), RowLoop.of(node, vector_axis(node), self.width, target)
        keeps = loop.keeps(steps, target.registers_each(self.threads))
        kept = builder.keeper([row, step], _read_early(node, row, step) if keeps else [])
        calls = []
        for number in range(len(node.stages)):
            self._add_stage(builder, node, number, [row, step], kept)
            names = (f"{name}{number}" for name in ("", "start", "accumulate", "total", "combine", "board"))
            calls.append(f"STAGE({', '.join(names)})")
        shared = range(len(node.stages)) if outer.width == 1 else ()
        builder.storer("store", [row], stores_at(row.lanes(), node.stores, shared), "Kept kept", given=kept)
        along_row = stores_at(lanes_of([row, step]), node.row_stores, shared)
        builder.storer("store_row", [row, step], along_row, "Kept kept", hold=True, given=kept)
        is_cut = _add_steps_needed(builder, node, row, step, steps)
        builder.define_afresh(self.rereads(node, target))
        builder.define(
            LANES=outer.width,
            SHARE=self.share,
            BACKWARDS=len(node.stages) > 1,
            TABULATES=int(self.tabulates(node, outer.width)),
            SHARERS_ADJACENT=vector_axis(node) in node.row,
            STEPS=steps,
            KEPT_STEPS=steps if keeps else 0,
            STORE_STEPS=steps if node.row_stores else 0,
            HELD_STEPS=held_steps(steps) if node.row_stores else 0,
            STAGES=" ".join(calls),
            UNROLL="" if is_cut else unroll_hint(steps, MAX_UNROLL, target),
        )
        workgroups = ceil_div(outer.count, self.threads // self.share)
        return builder.finish("reduce", workgroups, self.threads, self.shared_bytes(node, outer), subgroup_size)

    def subgroup_size(self, node: Reduce, target: Target) -> int:
        shuffles = SUBGROUP_SHUFFLE in target.features and _totals_fit_a_word(node)
        return target.subgroup_size if shuffles and self.share > 1 and self.threads >= target.subgroup_size else 0

    def board_size(self, node: Reduce, outer: Traversal) -> int:
        return self.threads * (outer.width + self.tabulates(node, outer.width)) if self.share > 1 else 1

    def shared_bytes(self, node: Reduce, outer: Traversal) -> int:
        per_element = sum(max(stage.body.dtype.bits // 8, 4) for stage in node.stages)
        return per_element * self.board_size(node, outer)

    def _add_stage(
        self, builder: KernelBuilder, node: Reduce, number: int, place: list[Coordinate], kept: dict[Read, str]
    ) -> None:
        (row, step), stage = place, node.stages[number]
        dtype, width, board = stage.body.dtype, row.traversal.width, self.board_size(node, row.traversal)
        identity, value = identity_of(stage.combiner, dtype), builder.glsl.type_of(dtype)
        builder.add(f"{value} total{number}[{width}];\nshared {value} board{number}[{board}];")
        start = ", ".join([builder.glsl.literal(identity.value, dtype)] * width)
        builder.add(f"void start{number}() {{ total{number} = {value}[{width}]({start}); }}")
        add_combiner(builder, f"combine{number}", stage)
        totals = _totals(number, stage, row, step)
        body = Function(builder, [row, step], totals, given=kept)
        statements = [f"total{number}[{lane}] = {body(total)};" for lane, total in enumerate(totals)]
        body.finish(f"void accumulate{number}", *statements, arguments=["Kept kept"])


def _totals_fit_a_word(node: Reduce) -> bool:
    return all(stage.body.dtype.bits <= 32 for stage in node.stages)


def _add_steps_needed(builder: KernelBuilder, node: Reduce, row: Coordinate, step: Coordinate, steps: Dim) -> bool:
    """Define `steps_in(row)`, and say whether the data decides it."""
    length = needed_length(node) if capacity(steps) > MAX_UNCUT_STEPS and not node.row_stores else None
    if length is not None:
        longest = reduce(maximum, (at_lane(lane, [length])[0] for lane in row.lanes()))
        steps = ceil_div(longest, step.traversal.width * step.tile)
    builder.scalar_loader("steps_in", [row], lift(steps))
    return length is not None


def _read_early(node: Reduce, row: Coordinate, step: Coordinate) -> list[Expr]:
    """Whose loads are made before the first pass, so that they all wait for memory together."""
    terms = [total for number, stage in enumerate(node.stages) for total in _totals(number, stage, row, step)]
    return terms + [store.body for store in stores_at(row.lanes(), node.stores)]


def _totals(number: int, stage: Stage, row: Coordinate, step: Coordinate) -> list[Expr]:
    """Each lane's total once a step has gone into it."""
    dtype, totals = stage.body.dtype, []
    identity = identity_of(stage.combiner, dtype)
    for lane, outer in enumerate(row.lanes()):
        total: Expr = Total(number, lane, dtype)
        for inner in step.lanes():
            (term,) = at_lane(outer & inner, [stage.body], totals_at([stage.body], lane))
            if stage.combiner is Op.ADD and term.op is Op.MUL and dtype.is_float:
                total = where(inner.valid, MultiplyAdd(term.args[0], term.args[1], total), total)
            elif term.op is Op.WHERE and term.args[2] is identity and stage.combiner in (Op.MIN, Op.MAX):
                is_inside, element, _ = term.args  # passing over a pool's padding is cheaper than filling it
                total = where(inner.valid & is_inside, apply(stage.combiner, total, element), total)
            else:  # a choice of totals, not of terms, leaves the read unguarded and so the same in every pass
                total = where(inner.valid, apply(stage.combiner, total, term), total)
        totals.append(total)
    return totals
