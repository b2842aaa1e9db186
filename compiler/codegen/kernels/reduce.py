"""Reduce, and any contraction too thin to tile: depthwise, matrix-vector, one output channel."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from vkplan.compiler.codegen.accessors import Function, KernelBuilder, at_lane, stores_at, totals_at
from vkplan.compiler.codegen.kernel import Kernel
from vkplan.compiler.codegen.kernel_expressions import MultiplyAdd, Total
from vkplan.compiler.codegen.kernels.elementwise import ordered_axes, vector_width
from vkplan.compiler.codegen.kernels.reduce_registers import RowLoop
from vkplan.compiler.codegen.registers import Registers
from vkplan.compiler.codegen.schedule import Candidate, Schedule, Sizes, powers_of_two, unroll_hint
from vkplan.compiler.codegen.traversal import (
    TEXEL,
    Coordinate,
    Traversal,
    in_memory_order,
    inner_axis_of,
    lanes_of,
    largest_load,
    texel_axis,
    with_last,
)
from vkplan.compiler.ir.conditionals import where
from vkplan.compiler.ir.expr import Dim, Expr, apply
from vkplan.compiler.ir.indexing import capacity, ceil_div
from vkplan.compiler.ir.nodes import Contract, Primitive, Reduce, Stage, identity_of
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.passes.options import Options
from vkplan.runtime.format.target import SUBGROUP_SHUFFLE, Target

MAX_UNROLL = 32
MAX_HELD_STEPS = 2  # whose stores read ahead, while the row is summed
MAX_STEPS = 1 << 13  # of one thread; a longer loop is slow, and some drivers cut it short


def add_combiner(builder: KernelBuilder, name: str, stage: Stage) -> None:
    dtype, body = stage.body.dtype, Function(builder, [], [])
    combined = body(apply(stage.combiner, Total(0, 0, dtype), Total(0, 1, dtype)))
    value = builder.glsl.type_of(dtype)
    body.emitter.lines.insert(0, f"{value} total0[2] = {value}[2](a, b);")
    body.finish(f"{value} {name}", f"return {combined};", arguments=[f"{value} a", f"{value} b"])


def _as_reduce(node: Primitive) -> Reduce:
    assert isinstance(node, Reduce | Contract)
    return node.as_reduce() if isinstance(node, Contract) else node


def _vector_axis(node: Reduce) -> Expr | None:
    load = largest_load(node.operands())
    axis = texel_axis(node)
    return inner_axis_of(load.args, load.tensor) if axis is None and load is not None else axis


def _traversals(node: Reduce, width: int) -> tuple[Traversal, Traversal]:
    """Of the rows, and within one."""
    axis, load = _vector_axis(node), largest_load(node.operands())
    row = with_last(node.row if load is None else in_memory_order(node.row, load.args, load.tensor), axis)
    if axis in node.row:
        return Traversal(ordered_axes(node)), Traversal(row, width, width)
    return Traversal(with_last(ordered_axes(node), axis), width, width), Traversal(row)


def _held_steps(steps: Dim) -> int:
    return steps if isinstance(steps, int) and steps <= MAX_HELD_STEPS else 0


@dataclass(frozen=True)
class Rows(Schedule):
    kernel = "reduce"
    width: int
    share: int
    threads: int

    def registers(self, node: Primitive, target: Target) -> Registers:
        node = _as_reduce(node)
        return self._registers(node, target, keeps=not self.rereads(node, target))

    def rereads(self, node: Reduce, target: Target) -> bool:
        """Whether each pass must read the row anew, because a thread's part of it is too long to keep."""
        return self._registers(node, target, keeps=True) > target.registers

    def _registers(self, node: Reduce, target: Target, keeps: bool) -> Registers:
        steps, loop = self.steps(node), RowLoop.of(node, _vector_axis(node), self.width, target)
        # Unasked, a driver may unroll any loop whose length it knows.
        return loop.registers(steps if keeps and isinstance(steps, int) else 0, _held_steps(steps))

    def steps(self, node: Reduce) -> Dim:
        return ceil_div(_traversals(node, self.width)[1].count, self.share)

    def generate(self, node: Primitive, target: Target) -> Kernel:
        builder, node = KernelBuilder(node, target), _as_reduce(node)
        outer, inner = _traversals(node, self.width)
        row, step = Coordinate("row", outer, self.threads // self.share), Coordinate("step", inner, self.share)
        subgroup_size = self.subgroup_size(node, target)
        calls = []
        for number, stage in enumerate(node.stages):
            self._add_stage(builder, number, stage, row, step, self.board_size(outer))
            names = (f"{name}{number}" for name in ("", "start", "accumulate", "total", "combine", "board"))
            calls.append(f"STAGE({', '.join(names)})")
        shared = range(len(node.stages)) if outer.width == 1 else ()
        builder.storer("store", [row], stores_at(row.lanes(), node.stores, shared))
        builder.storer("store_row", [row, step], stores_at(lanes_of([row, step]), node.row_stores, shared), hold=True)
        steps = self.steps(node)
        builder.define_afresh(self.rereads(node, target))
        builder.define(
            LANES=outer.width,
            SHARE=self.share,
            SHARERS_ADJACENT=_vector_axis(node) in node.row,
            STEPS=steps,
            STORE_STEPS=steps if node.row_stores else 0,
            HELD_STEPS=_held_steps(steps) if node.row_stores else 0,
            STAGES=" ".join(calls),
            UNROLL=unroll_hint(steps, MAX_UNROLL, target),
        )
        workgroups = ceil_div(outer.count, self.threads // self.share)
        return builder.finish("reduce", workgroups, self.threads, self.shared_bytes(node, outer), subgroup_size)

    def subgroup_size(self, node: Reduce, target: Target) -> int:
        shuffles = SUBGROUP_SHUFFLE in target.features and all(stage.body.dtype.bits <= 32 for stage in node.stages)
        return target.subgroup_size if shuffles and self.share > 1 and self.threads >= target.subgroup_size else 0

    def board_size(self, outer: Traversal) -> int:
        return self.threads * outer.width if self.share > 1 else 1

    def shared_bytes(self, node: Reduce, outer: Traversal) -> int:
        per_element = sum(max(stage.body.dtype.bits // 8, 4) for stage in node.stages)
        return per_element * self.board_size(outer)

    def _add_stage(
        self, builder: KernelBuilder, number: int, stage: Stage, row: Coordinate, step: Coordinate, board: int
    ) -> None:
        dtype, width = stage.body.dtype, row.traversal.width
        identity, value = identity_of(stage.combiner, dtype), builder.glsl.type_of(dtype)
        builder.add(f"{value} total{number}[{width}];\nshared {value} board{number}[{board}];")
        start = ", ".join([builder.glsl.literal(identity.value, dtype)] * width)
        builder.add(f"void start{number}() {{ total{number} = {value}[{width}]({start}); }}")
        add_combiner(builder, f"combine{number}", stage)
        totals = []
        for lane, outer in enumerate(row.lanes()):
            total: Expr = Total(number, lane, dtype)
            for inner in step.lanes():
                (term,) = at_lane(outer & inner, [stage.body], totals_at([stage.body], lane))
                if stage.combiner is Op.ADD and term.op is Op.MUL and dtype.is_float:
                    total = where(inner.valid, MultiplyAdd(term.args[0], term.args[1], total), total)
                else:
                    total = apply(stage.combiner, total, where(inner.valid, term, identity))
            totals.append(total)
        body = Function(builder, [row, step], totals)
        body.finish(
            f"void accumulate{number}",
            *(f"total{number}[{lane}] = {body(total)};" for lane, total in enumerate(totals)),
        )


def candidates(original: Reduce | Contract, options: Options, sizes: Sizes) -> Iterator[Candidate]:
    node, target = _as_reduce(original), options.target
    widest = vector_width(node, axis := _vector_axis(node))
    narrowest = 1 if texel_axis(node) is None else TEXEL
    while widest > narrowest and RowLoop.of(node, axis, widest, target).registers(0, MAX_HELD_STEPS) > target.registers:
        widest //= 2
    for width in powers_of_two(max(widest // 2, narrowest), widest):
        outer, inner = _traversals(node, width)
        rows, length, longest = sizes(outer.count), sizes(inner.count), capacity(inner.count)
        for threads in powers_of_two(min(128, target.max_invocations), min(512, target.max_invocations)):
            for share in powers_of_two(min(longest // MAX_STEPS, threads), min(threads, max(2 * longest - 1, 1))):
                schedule = Rows(width, share, threads)
                if schedule.shared_bytes(node, outer) <= target.max_shared_bytes:
                    yield _estimate(schedule, node, rows, length, axis in node.row, target), schedule


def _estimate(schedule: Rows, node: Reduce, rows: int, length: int, along_row: bool, target: Target) -> float:
    share, threads, lanes = schedule.share, schedule.threads, 1 if along_row else schedule.width
    steps = ceil_div(length, share) * (len(node.stages) + bool(node.row_stores))
    gap = 1 if along_row else threads // share
    levels = [gap << level for level in range(int(math.log2(share)))]
    exchanges = sum(distance >= schedule.subgroup_size(node, target) for distance in levels) * len(node.stages)
    shuffles = len(levels) * len(node.stages) - exchanges
    # Neighbouring threads that read neighbouring vectors share a memory transaction.
    neighbours = (threads if share >= length else share) if along_row else threads // share
    transactions = max(16 / min(neighbours * schedule.width, 16), 1)
    instructions = 40 + steps * (10 * transactions + 4 * schedule.width) + (2 * shuffles + 5 * exchanges) * lanes
    latency = 900 + steps * (40 if steps <= MAX_UNROLL else 120) + 30 * shuffles + 90 * exchanges + instructions * 2
    per_core = ceil_div(max(ceil_div(rows * share, threads), 1), target.cores)
    return latency * ceil_div(per_core * threads, 1536) + per_core * threads / 128 * instructions
