"""Contract in registers, with the factors staged in shared memory: in 32 bits, or two halves at a time."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from vkplan.compiler.codegen.accessors import KernelBuilder, stores_at
from vkplan.compiler.codegen.kernel import Kernel
from vkplan.compiler.codegen.kernels.contraction import (
    Tile,
    add_tile,
    held_words,
    is_lean,
    reads_rows_first,
)
from vkplan.compiler.codegen.kernels.cost_model import Work, with_splits
from vkplan.compiler.codegen.kernels.thread_tile import (
    QUAD,
    RUN,
    ThreadTile,
    add_factors,
    coordinates_of,
    problem_of,
    terms_per_element,
)
from vkplan.compiler.codegen.registers import Registers, words_read
from vkplan.compiler.codegen.schedule import Candidate, Schedule, Sizes, powers_of_two, unroll_hint
from vkplan.compiler.codegen.search import search
from vkplan.compiler.codegen.traversal import is_contiguous, lanes_of, texel_axis
from vkplan.compiler.ir import indexing
from vkplan.compiler.ir.expr import Expr
from vkplan.compiler.ir.indexing import Index
from vkplan.compiler.ir.nodes import Contract, Primitive
from vkplan.compiler.ir.rewriting import find
from vkplan.compiler.ir.values import Load
from vkplan.compiler.passes.options import Options
from vkplan.runtime.format.target import Target
from vkplan.runtime.rounding import ceil_div

ADDRESS_REGISTERS = 20  # for coordinates, addresses and the loop
FIRST_ARRIVAL = 10  # the most registers that a factor's first vector counts for: its loads can be made in turn
IN_FLIGHT_REGISTERS = 12  # for a vector on its way to shared memory, and its addresses at both ends
MOST_STAGED = 8  # vectors, by one thread in a step


def is_legal(node: Contract) -> bool:
    dtype = node.left.dtype
    return (dtype.bits == 32 or (dtype.is_float and dtype.bits < 32)) and texel_axis(node) in (None, *node.n[-1:])


class Reads(NamedTuple):
    """The registers that one vector takes as it is loaded: of each factor, and of what the epilogue reads ahead."""

    left: float
    right: float
    held: float

    @staticmethod
    def of(node: Contract, lanes: int, target: Target) -> "Reads":
        def with_addresses(factor: Expr, along: Index) -> float:
            elements = lanes * terms_per_element(node)
            loads = len(find(Load, [factor])) * (1 if is_contiguous([factor], along) else lanes)
            return loads + max(words_read([factor], along[-1] if along else None, elements), loads)

        left, right = with_addresses(node.left, node.k), with_addresses(node.right, node.n)
        return Reads(left, right, held_words(node, QUAD, target))


@dataclass(frozen=True)
class Tiled(Schedule):
    kernel = "tiled"
    rows: int
    quads: int
    depth: int
    threads_m: int
    threads_n: int
    groups_k: int
    splits: int

    @property
    def own(self) -> ThreadTile:
        return ThreadTile(self.rows, self.quads)

    @property
    def tile(self) -> Tile:
        m, n, k = self.rows * self.threads_m, QUAD * self.quads * self.threads_n, self.depth * self.groups_k
        threads, lanes = self.threads_m * self.threads_n * self.groups_k, self.own.lanes
        return Tile(m, n, k, threads, self.groups_k, self.threads_m, m * (k // lanes | 1) + k * n // lanes)

    @property
    def staged(self) -> int:
        """Elements, in each step."""
        tile = self.tile
        return tile.k * (tile.m + tile.n)

    def registers(self, node: Primitive, target: Target) -> Registers:
        assert isinstance(node, Contract)
        return self.loop_registers(Reads.of(node, self.own.lanes, target), target)

    def loop_registers(self, reads: Reads, target: Target) -> Registers:
        """32-bit registers that one invocation keeps live in the main loop."""
        tile, own = self.tile, self.own
        needed = {"addresses": ADDRESS_REGISTERS} | own.registers(target)
        vectors = [ceil_div(tile.k * side, own.lanes * tile.threads) for side in (tile.m, tile.n)]
        if is_lean(target):  # a step's vectors arrive in the registers that its multiplications use next
            pairs = zip(vectors, (reads.left, reads.right), strict=True)
            arriving = sum(min(each, FIRST_ARRIVAL) + (count - 1) * each for count, each in pairs)
            beyond = max(arriving - needed["factors"] - needed.get("runs", 0), 0)
            return Registers(**needed, held=reads.held, arriving=beyond)
        # A driver starts the next runs before it has folded the last.
        next_runs = (own.in_halves and self.depth > RUN) * own.rows * own.columns
        return Registers(**needed, in_flight=IN_FLIGHT_REGISTERS * sum(vectors), next_runs=next_runs)

    def generate(self, node: Primitive, target: Target) -> Kernel:
        assert isinstance(node, Contract)
        builder, tile, lanes = KernelBuilder(node, target), self.tile, self.own.lanes
        batch, m, n, k = coordinates_of(node, tile, lanes)
        columns, depth = n.traversal, k.traversal
        add_factors(builder, node, batch, m, n, k)
        self.own.define(builder, self.threads_m, self.threads_n)
        builder.define(LEFT_ROWS_FIRST=reads_rows_first(node.left, node.m, node.k))
        builder.define(RIGHT_ROWS_FIRST=reads_rows_first(node.right, node.k, node.n))
        builder.define(UNROLL="[[dont_unroll]]" if is_lean(target) else unroll_hint(self.depth // lanes, 8, target))
        builder.define(PREFETCH=not is_lean(target))
        builder.define_afresh(is_lean(target))
        tiles_m, steps = (
            indexing.ceil_div(m.traversal.count, tile.m),
            indexing.ceil_div(depth.elements, tile.k * terms_per_element(node)),
        )
        workgroups = add_tile(builder, node, tile, self.splits, columns, tiles_m, steps)
        stores = stores_at(lanes_of([batch, m, n]), node.stores)
        builder.storer("store", [batch, m, n], stores, "VALUE total0[WIDTH]", hold=True)
        return builder.finish(self.kernel, workgroups, tile.threads, tile.shared_bytes)


@dataclass(frozen=True)
class Halves(Tiled):
    kernel = "halves"

    @property
    def own(self) -> ThreadTile:
        return ThreadTile(self.rows, self.quads, in_halves=True)


def _space(kind: type[Tiled], owns: Iterable[tuple[int, int]], depths: Iterable[int], *sizes: int) -> list[Tiled]:
    """Every way to give such tiles to the threads of a workgroup of one of these sizes."""
    shapes = itertools.product(powers_of_two(4, 128), powers_of_two(1, 16), powers_of_two(1, 8))
    workgroups = [shape for shape in shapes if math.prod(shape) in sizes]
    schedules = (kind(*own, depth, *group, 1) for own, depth, group in itertools.product(owns, depths, workgroups))
    return [each for each in schedules if each.staged <= MOST_STAGED * each.own.lanes * each.tile.threads]


_TILED = _space(Tiled, [(2, 1), (4, 1), (8, 1), (4, 2), (8, 2)], (8, 16, 32), 128, 256)
_HALVES = _space(
    Halves, [(2, 1), (3, 1), (4, 1), (5, 1), (6, 1), (8, 1), (4, 2), (6, 2)], (RUN, 2 * RUN, 4 * RUN), 128, 256, 512
)


def candidates(node: Contract, options: Options, sizes: Sizes) -> Iterator[Candidate]:
    return _priced(_TILED, QUAD, node, options, sizes)


def candidates_in_halves(node: Contract, options: Options, sizes: Sizes) -> Iterator[Candidate]:
    return _priced(_HALVES, 2 * QUAD, node, options, sizes)


def _priced(
    schedules: Iterable[Tiled], lanes: int, node: Contract, options: Options, sizes: Sizes
) -> Iterator[Candidate]:
    target, problem = options.target, problem_of(node, lanes, sizes)
    gathers, reads = not is_contiguous([node.left], node.k), Reads.of(node, lanes, target)

    def price(schedule: Tiled) -> Iterator[Candidate]:
        tile, own = schedule.tile, schedule.own
        if not tile.fits(target) or problem.is_dwarfed_by(tile):
            return
        work = Work(
            tile=tile,
            steps=ceil_div(problem.k, tile.k),
            registers=schedule.loop_registers(reads, target),
            products=tile.threads * own.instructions(schedule.depth),
            staged=schedule.staged,
            gathered=gathers * tile.k * tile.m,
            shared_reads=tile.threads * QUAD * own.vectors_read(schedule.depth),
            weights=0,
            code=own.instructions(own.stride if is_lean(target) else schedule.depth),
        )
        yield from with_splits(schedule, work, *problem.tiles(tile), target)

    return search(schedules, price, options)
