"""A schedule of matvec.comp, and the code that it needs."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from vkplan.compiler.codegen.accessors import Function, KernelBuilder, at_lane, stores_at, totals_at
from vkplan.compiler.codegen.kernel import Kernel
from vkplan.compiler.codegen.kernel_expressions import MultiplyAdd, Total
from vkplan.compiler.codegen.kernels.contraction import define_values
from vkplan.compiler.codegen.kernels.matvec.cells import QUAD, Cell
from vkplan.compiler.codegen.kernels.reduce import add_combiner
from vkplan.compiler.codegen.kernels.shares import field_of
from vkplan.compiler.codegen.registers import VECTOR_BYTES
from vkplan.compiler.codegen.schedule import Schedule, unroll_hint
from vkplan.compiler.codegen.traversal import Coordinate, Lane, Spaced, Traversal, lanes_of
from vkplan.compiler.ir.conditionals import minimum, where
from vkplan.compiler.ir.expr import Expr, apply
from vkplan.compiler.ir.indexing import ceil_div
from vkplan.compiler.ir.nodes import Contract, Normalisation, Primitive, identity_of
from vkplan.compiler.ir.quantised import Quantised
from vkplan.runtime.format.target import SUBGROUP_SHUFFLE, Target

BANK_VECTORS = 8  # of shared memory, that are read or written at once
MOST_UNROLLED_READS = 8
SUMS, ROW = 0, 1  # the stages under which `accumulate` gets its arguments


@dataclass(frozen=True)
class Matvec(Schedule):
    kernel = "matvec"
    columns: int  # of a thread
    slots: int  # threads across the columns
    parts: int  # threads along the sum
    steps: int  # cells that a thread has in flight
    one_row: bool  # at most, so that a workgroup need not read a size before it can start

    @property
    def threads(self) -> int:
        return self.slots * self.parts

    @property
    def tile(self) -> int:
        return self.slots * self.columns

    def rounds(self, node: Contract, cell: Cell) -> int:
        return ceil_div(int(cell.along(node, cell.depth).count), self.parts * self.steps)

    def subgroup_size(self, cell: Cell, target: Target) -> int:
        shuffles = SUBGROUP_SHUFFLE in target.features and cell.run <= target.subgroup_size <= self.threads
        return target.subgroup_size if shuffles else 0

    def pitch(self, cell: Cell) -> int:
        """Between the planes of the staged row. Each has one quad of every cell, and starts in banks of its own."""
        return self.parts * self.steps + max(BANK_VECTORS * QUAD // cell.depth, 1)

    def shared_bytes(self, node: Contract, cell: Cell, target: Target) -> int:
        joined = (
            max(self.subgroup_size(cell, target) // self.slots, cell.run) if self.subgroup_size(cell, target) else 1
        )
        staged = min(self.rounds(node, cell), 2) * cell.depth // QUAD * self.pitch(cell)
        stages = len(node.normalisation.stages) if node.normalisation else 0
        return VECTOR_BYTES * (staged + self.parts // joined * self.tile // QUAD + stages * self.threads // QUAD)

    def generate(self, node: Primitive, target: Target) -> Kernel:
        assert isinstance(node, Contract)
        builder, cell = KernelBuilder(node, target), Cell.of(node, target)
        row, quad = Coordinate("row", Traversal(node.m)), Coordinate("quad", cell.along(node, QUAD))
        slot = Coordinate("slot", Spaced(node.n, self.columns, gap=cell.gap))
        depth = Coordinate("cell", cell.along(node, cell.depth))
        stored = Coordinate("n", Traversal(node.n, QUAD, QUAD), self.tile // QUAD)
        define_values(builder, node, stored.traversal)
        _add_row(builder, node.normalisation or Normalisation((), node.left), row, quad, self.threads)
        _add_products(builder, node, slot, depth)
        stores = stores_at(lanes_of([row, stored]), node.stores)
        builder.storer("store", [row, stored], stores, "VALUE total0[WIDTH]", hold=True)

        tiles, quads = ceil_div(slot.traversal.count, self.slots), quad.traversal.count
        builder.define(COLUMNS=self.columns, SLOTS=self.slots, STEPS=self.steps, TILES=tiles, PITCH=self.pitch(cell))
        builder.define(GAP=cell.gap, DEPTH=cell.depth, RUN=cell.run, ALL_SLOTS=slot.traversal.count, ALL_QUADS=quads)
        builder.define(UNROLL=unroll_hint(ceil_div(quads, self.threads), MOST_UNROLLED_READS, target))
        rows = minimum(row.traversal.count, 1) if self.one_row else row.traversal.count
        builder.define(ONE_ROW=self.one_row and tiles <= target.max_workgroups)
        shared_bytes, subgroup_size = self.shared_bytes(node, cell, target), self.subgroup_size(cell, target)
        return builder.finish(self.kernel, rows * tiles, self.threads, shared_bytes, subgroup_size)


def _add_row(builder: KernelBuilder, form: Normalisation, row: Coordinate, quad: Coordinate, threads: int) -> None:
    """The stages over the row, and its elements, which are zero beyond its end."""
    lanes, calls = [(first & lane, lane.valid) for first in row.lanes() for lane in quad.lanes()], []

    def at(lane: Lane, body: Expr) -> Expr:
        return at_lane(lane, [body], totals_at([body], 0))[0]

    for number, stage in enumerate(form.stages):
        dtype = stage.body.dtype
        total: Expr = Total(number, 0, dtype)
        for lane, valid in lanes:
            total = where(valid, apply(stage.combiner, total, at(lane, stage.body)), total)
        start = builder.glsl.literal(identity_of(stage.combiner, dtype).value, dtype)
        builder.add(f"float total{number}[1] = float[1]({start});\nshared float board{number}[{threads}];")
        add_combiner(builder, f"combine{number}", stage)
        body = Function(builder, [row, quad], [total])
        body.finish(f"void survey{number}", f"total{number}[0] = {body(total)};")
        calls.append(f"STAGE(survey{number}, total{number}[0], combine{number}, board{number})")
    builder.define(STAGES=" ".join(calls))
    elements = [where(valid, at(lane, form.left), 0) for lane, valid in lanes]
    builder.held_vector_loader("left", [row, quad], elements)


def _add_products(builder: KernelBuilder, node: Contract, slot: Coordinate, depth: Coordinate) -> None:
    sums = [_sum_of(node, column, lane, depth) for column, lane in enumerate(slot.lanes())]
    body = Function(builder, [slot, depth], sums, given=builder.keeper([slot, depth], sums))
    statements = [f"total{SUMS}[{column}] = {body(total)};" for column, total in enumerate(sums)]
    arguments = ["Kept kept", f"VALUE total{ROW}[{depth.traversal.width}]", f"inout VALUE total{SUMS}[{len(sums)}]"]
    body.finish("void accumulate", *statements, arguments=arguments)


def _sum_of(node: Contract, column: int, slot: Lane, depth: Coordinate) -> Expr:
    """A column's sum once a cell has gone into it. The codes of a block are summed first, and then scaled."""
    dtype = node.left.dtype.register
    total: Expr = Total(SUMS, column, dtype)
    blocks: defaultdict[Expr | None, list[tuple[Expr, Expr]]] = defaultdict(list)
    for number, lane in enumerate(depth.lanes()):
        (weight,), element = at_lane(slot & lane, [node.right]), Total(ROW, number, dtype)
        if field_of(node) and (parts := Quantised.of(weight)):
            blocks[parts.scale.cast(dtype)].append((element, parts.centred.cast(dtype)))
        else:
            blocks[None].append((element, where(lane.valid, weight, 0).cast(dtype)))
    for scale, (first, *terms) in blocks.items():
        total = _added(total, [first, *terms] if scale is None else [(_added(first[0] * first[1], terms), scale)])
    return total


def _added(total: Expr, terms: Iterable[tuple[Expr, Expr]]) -> Expr:
    for a, b in terms:
        total = MultiplyAdd(a, b, total) if total.dtype.is_float else total + a * b
    return total
