"""Which products go to matvec.comp, and with what schedule."""

import itertools
import math
from collections.abc import Iterator

from vkplan.compiler.codegen.kernels import tiled
from vkplan.compiler.codegen.kernels.contraction import MIN_TILED, held_words
from vkplan.compiler.codegen.kernels.matvec.cells import QUAD, Cell
from vkplan.compiler.codegen.kernels.matvec.schedule import Matvec
from vkplan.compiler.codegen.kernels.swizzle import can_swizzle
from vkplan.compiler.codegen.kernels.tensor_cores import has_tensor_cores
from vkplan.compiler.codegen.registers import VECTOR_BITS, Registers, words_read
from vkplan.compiler.codegen.schedule import Candidate, Sizes, powers_of_two
from vkplan.compiler.codegen.traversal import texel_axis
from vkplan.compiler.ir.expr import FALSE, Expr, lift
from vkplan.compiler.ir.indexing import capacity, extent, extents, size_of
from vkplan.compiler.ir.nodes import Contract
from vkplan.compiler.ir.quantised import Quantised
from vkplan.compiler.ir.rewriting import find
from vkplan.compiler.ir.values import Load
from vkplan.compiler.passes.options import Options
from vkplan.compiler.passes.weights import is_layer
from vkplan.runtime.format.target import Target
from vkplan.runtime.rounding import ceil_div

NEEDS = "it needs constant weights, with one axis of columns and one to sum, in an order that is known"
MIN_COLUMNS, MIN_DEPTH = 16, 32
MOST_FOR_REDUCE = 1 << 18  # weights of a layer that always has one row; for so few, `reduce` has the shorter code
ADDRESS_REGISTERS = 20
MOST_WEIGHTS = 128  # that a thread multiplies in a round, which bounds the code
WORKGROUPS_PER_CORE, THREADS_PER_CORE, FEWEST_THREADS = 5, 1024, 256
NARROWEST, WIDEST = 16, 64  # columns of a workgroup. Each workgroup stages the row again
FEWEST_SLOTS = 8
MOST_COLUMNS, VECTORS_IN_FLIGHT = 4, 4  # of a thread


def is_legal(node: Contract, target: Target) -> bool:
    sources = [load.tensor for load in find(Load, [node.right])]
    is_swizzled = node.packed and any(each.stored.in_fragments for each in sources) and can_swizzle(target)
    is_plain = is_layer(node) and len(node.k) == 1 and node.original is None and tiled.is_legal(node)
    return is_plain and not is_swizzled and capacity(*extents(node.k)) > 0 and texel_axis(node) in (None, *node.n)


def has_few_rows(node: Contract, options: Options) -> Expr:
    """The sizes at which this kernel is preferred."""
    if not is_legal(node, options.target):
        return FALSE
    rows, (columns, depth) = lift(size_of(extents(node.m))), map(capacity, extents(node.n + node.k))
    is_worth_it = not isinstance(size_of(extents(node.m)), int) or columns * depth > MOST_FOR_REDUCE
    if columns < MIN_COLUMNS or depth < MIN_DEPTH or not (is_worth_it or Quantised.of(node.right)):
        return FALSE
    return rows <= _most_rows(node, options.target)


def _most_rows(node: Contract, target: Target) -> int:
    return 1 if node.half and has_tensor_cores(target) else MIN_TILED - 1


def candidates(node: Contract, options: Options, sizes: Sizes) -> Iterator[Candidate]:
    target, cell = options.target, Cell.of(node, options.target)
    cells, rows = int(cell.along(node, cell.depth).count), max(sizes(size_of(extents(node.m))), 1)
    shapes = itertools.product((1, 2, 4), powers_of_two(cell.gap, 16), powers_of_two(64, 1024), (1, 2, 4, 8))
    is_forced = Matvec.kernel in options.algorithms
    one_row = capacity(*extents(node.m)) == 1 or (_most_rows(node, target) == 1 and not is_forced)
    for spread, slots, threads, steps in shapes:
        schedule = Matvec(spread * cell.columns, slots, threads // slots, steps, one_row)
        fills_vectors = schedule.tile % QUAD == 0 and schedule.parts >= cell.run and schedule.tile <= QUAD * threads
        is_snug = (steps - 1) * schedule.parts < cells and steps * schedule.columns * cell.depth <= MOST_WEIGHTS
        if not fills_vectors or not is_snug or threads > target.max_invocations:
            continue
        fits = schedule.shared_bytes(node, cell, target) <= target.max_shared_bytes
        if fits and registers_of(schedule, node, cell, target) <= target.registers_each(threads):
            yield _misfit(schedule, node, cell, rows, target), schedule


def registers_of(schedule: Matvec, node: Contract, cell: Cell, target: Target) -> Registers:
    words = schedule.steps * schedule.columns * (cell.depth * cell.bits / 32 + (cell.bits < 16) / cell.columns)
    left = node.normalisation.left if node.normalisation else node.left
    quads = ceil_div(schedule.parts * schedule.steps * cell.depth // QUAD, schedule.threads)
    return Registers(
        addresses=ADDRESS_REGISTERS,
        sums=2 * schedule.columns,
        weights=words * min(schedule.rounds(node, cell), 2),
        row=min(cell.depth, 2 * QUAD) + quads * words_read([left], node.k[0], QUAD),
        held=held_words(node, QUAD, target),
    )


def _misfit(schedule: Matvec, node: Contract, cell: Cell, rows: int, target: Target) -> float:
    """How many doublings the schedule is from what is quickest on an H200: many small threads with little code."""
    columns, vectors = int(extent(node.n[0])), schedule.steps * schedule.columns * cell.depth * cell.bits / VECTOR_BITS
    if target.kind == "software":  # its driver takes longer to compile the code than to run it
        return math.log2(2 * vectors * schedule.threads) + 1 / schedule.tile
    tile = min(max(columns / (WORKGROUPS_PER_CORE * target.cores), NARROWEST, 2 * cell.whole), WIDEST)
    filling = THREADS_PER_CORE * target.cores / (rows * ceil_div(columns, schedule.tile))
    threads = min(max(filling, FEWEST_THREADS), schedule.slots * int(cell.along(node, cell.depth).count) * 1.5)
    own_columns = max(min(schedule.tile // FEWEST_SLOTS, MOST_COLUMNS), cell.whole)
    in_flight = 1 if cell.bits < 16 else VECTORS_IN_FLIGHT  # decoding keeps a core busy while the next vector comes
    return (
        1
        + 4 * _doublings(tile, schedule.tile)
        + 2 * _doublings(threads, schedule.threads)
        + 1.5 * _doublings(own_columns, schedule.columns)
        + _doublings(in_flight, vectors)
    )


def _doublings(wanted: float, given: float) -> float:
    return abs(math.log2(wanted / given))
