"""Contract in registers, with no shared memory."""

from collections.abc import Iterator
from dataclasses import dataclass

from vkplan.compiler.codegen.accessors import KernelBuilder, stores_at
from vkplan.compiler.codegen.kernel import Kernel
from vkplan.compiler.codegen.kernels.contraction import Problem, Tile, define_values
from vkplan.compiler.codegen.kernels.thread_tile import (
    ThreadTile,
    add_factors,
    can_sum_halves,
    coordinates_of,
    may_round_sums,
    problem_of,
    terms_per_element,
)
from vkplan.compiler.codegen.registers import Registers
from vkplan.compiler.codegen.schedule import Candidate, Schedule, Sizes
from vkplan.compiler.codegen.traversal import is_contiguous, lanes_of
from vkplan.compiler.ir import indexing
from vkplan.compiler.ir.indexing import extents, size_of
from vkplan.compiler.ir.nodes import Contract, Primitive
from vkplan.compiler.passes.options import Options
from vkplan.runtime.format.target import Target
from vkplan.runtime.rounding import ceil_div

ADDRESS_REGISTERS = 16  # for coordinates and the loop; each row has its own besides
READ_CYCLES = 4  # for a vector and its address, where a multiplication takes one
OUTPUTS_PER_CORE = 2048  # a workgroup of 128 threads with sixteen sums each


def _gathers_left(node: Contract) -> bool:
    return not is_contiguous([node.left], node.k)


def _gathers_right(node: Contract) -> bool:
    return not is_contiguous([node.right], node.n)


@dataclass(frozen=True)
class Direct(Schedule):
    kernel = "direct"
    rows: int
    quads: int
    in_halves: bool
    threads_m: int
    threads_n: int

    @property
    def own(self) -> ThreadTile:
        return ThreadTile(self.rows, self.quads, self.in_halves)

    @property
    def tile(self) -> Tile:
        m, n = self.rows * self.threads_m, self.own.columns * self.threads_n
        return Tile(m, n, self.own.stride, self.threads_m * self.threads_n, groups_k=1, band=0, operand_vectors=0)

    def registers(self, node: Primitive, target: Target) -> Registers:
        """Each element of a vector that is gathered has a register, and so has its address."""
        assert isinstance(node, Contract)
        gathered = self.rows * _gathers_left(node) + self.quads * _gathers_right(node)
        addresses, gathers = ADDRESS_REGISTERS + 2 * self.rows, 2 * self.own.lanes * gathered
        return Registers(addresses=addresses, gathers=gathers, **self.own.registers(target))

    def cycles(self, node: Contract, problem: Problem, target: Target) -> float:
        """Each thread's instructions, on the busiest core. The cache brings a step's factors once for a workgroup."""
        tile, own = self.tile, self.own
        reads = own.vectors_read(tile.k) + (own.lanes - 1) * self.rows * _gathers_left(node) * tile.k // own.lanes
        brought = tile.k * (tile.m + tile.n) / own.lanes
        step = tile.threads * (own.instructions(tile.k) + READ_CYCLES * reads) + READ_CYCLES * brought
        return ceil_div(problem.tiles(tile)[0], target.cores) * ceil_div(problem.k, tile.k) * step

    def generate(self, node: Primitive, target: Target) -> Kernel:
        assert isinstance(node, Contract)
        builder, tile, lanes = KernelBuilder(node, target), self.tile, self.own.lanes
        batch, m, n, k = coordinates_of(node, tile, lanes)
        columns, depth = n.traversal, k.traversal
        add_factors(builder, node, batch, m, n, k)
        self.own.define(builder, self.threads_m, self.threads_n)
        define_values(builder, node, columns)
        tiles_m, tiles_n = indexing.ceil_div(m.traversal.count, tile.m), indexing.ceil_div(columns.elements, tile.n)
        steps = indexing.ceil_div(depth.elements, tile.k * terms_per_element(node))
        builder.define(TILES_M=tiles_m, TILES_N=tiles_n, TILE_K=tile.k, STEPS=steps)
        builder.storer("store", [batch, m, n], stores_at(lanes_of([batch, m, n]), node.stores), "VALUE total0[WIDTH]")
        return builder.finish("direct", batch.traversal.count * tiles_m * tiles_n, tile.threads)


_IN_WORDS = [ThreadTile(rows, quads) for rows in (1, 2, 4, 8) for quads in (1, 2)]
_IN_HALVES = [ThreadTile(rows, 1, in_halves=True) for rows in (1, 2, 3, 4, 8)]
_WORKGROUPS = [(threads // across, across) for threads in (64, 128) for across in (1, 2, 4, 8, 16)]


def fills_device(node: Contract, target: Target, sizes: Sizes) -> bool:
    """Whether the outputs alone keep every core busy. Threads that share a sum need shared memory."""
    return sizes(size_of(extents(node.axes))) >= OUTPUTS_PER_CORE * target.cores


def candidates(node: Contract, options: Options, sizes: Sizes) -> Iterator[Candidate]:
    target = options.target
    for own in _IN_WORDS + _IN_HALVES * (may_round_sums(node, options) and can_sum_halves(target)):
        problem = problem_of(node, own.lanes, sizes)
        for workgroup in _WORKGROUPS:
            schedule = Direct(*own, *workgroup)
            tile = schedule.tile
            fits = tile.fits(target) and schedule.registers(node, target) <= target.registers_each(tile.threads)
            if fits and not problem.is_dwarfed_by(tile):
                yield schedule.cycles(node, problem, target), schedule
