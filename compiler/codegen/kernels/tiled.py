"""Contract in registers, for fp32, for integers, and for devices without tensor cores."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from vkplan.compiler.codegen.accessors import KernelBuilder, stores_at
from vkplan.compiler.codegen.kernel import Kernel
from vkplan.compiler.codegen.kernels.contraction import (
    Problem,
    Tile,
    add_operand,
    add_tile,
    columns_of,
    reads_rows_first,
    vectors_along,
)
from vkplan.compiler.codegen.kernels.cost_model import Work, with_splits
from vkplan.compiler.codegen.schedule import Candidate, Schedule, Sizes, unroll_hint
from vkplan.compiler.codegen.traversal import Coordinate, Traversal, is_contiguous, lanes_of, texel_axis
from vkplan.compiler.ir.indexing import ceil_div
from vkplan.compiler.ir.nodes import Contract, Primitive
from vkplan.compiler.passes.options import Options
from vkplan.runtime.format.target import Target


def is_legal(node: Contract) -> bool:
    dtype = node.left.dtype
    return (dtype.bits == 32 or (dtype.is_float and dtype.bits < 32)) and texel_axis(node) in (None, *node.n[-1:])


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
    def tile(self) -> Tile:
        m, n, k = self.rows * self.threads_m, 4 * self.quads * self.threads_n, self.depth * self.groups_k
        threads, operands = self.threads_m * self.threads_n * self.groups_k, m * (k // 4 | 1) + k * n // 4
        return Tile(m, n, k, threads, self.groups_k, self.threads_m, operands)

    def generate(self, node: Primitive, target: Target) -> Kernel:
        assert isinstance(node, Contract)
        builder, tile = KernelBuilder(node, target), self.tile
        columns, depth = columns_of(node, 4), vectors_along(node.k, 4, 4)
        batch, m = Coordinate("batch", Traversal(node.batch)), Coordinate("m", Traversal(node.m), tile.m)
        n, k = Coordinate("n", columns, tile.n // 4), Coordinate("k", depth, tile.k // 4)
        one_k = k.by_element()
        add_operand(builder, "load_left", node.left, [batch, m, k], k)
        add_operand(builder, "load_right", node.right, [batch, one_k, n], one_k)
        builder.define(ROWS=self.rows, QUADS_N=self.quads, THREADS_M=self.threads_m, THREADS_N=self.threads_n)
        builder.define(
            LEFT_ROWS_FIRST=reads_rows_first(node.left, node.m, node.k), UNROLL=unroll_hint(self.depth, 32, target)
        )
        builder.define(RIGHT_ROWS_FIRST=reads_rows_first(node.right, node.k, node.n))
        tiles_m, steps = ceil_div(m.traversal.count, tile.m), ceil_div(depth.elements, tile.k)
        workgroups = add_tile(builder, node, tile, self.splits, columns, tiles_m, steps)
        builder.storer(
            "store", [batch, m, n], stores_at(lanes_of([batch, m, n]), node.stores), "VALUE total0[4]", hold=True
        )
        return builder.finish("tiled", workgroups, tile.threads, tile.shared_bytes)


_THREAD_TILES = ((2, 1), (4, 1), (8, 1), (4, 2), (8, 2))
_WORKGROUPS = [
    shape
    for shape in itertools.product((4, 8, 16, 32, 64, 128), (1, 2, 4, 8, 16), (1, 2, 4, 8))
    if shape[0] * shape[1] * shape[2] in (128, 256)
]


def candidates(node: Contract, options: Options, sizes: Sizes) -> Iterator[Candidate]:
    target = options.target
    problem = Problem.of(node, columns_of(node, 4), vectors_along(node.k, 4, 4), sizes)
    gathers = not is_contiguous([node.left], node.k)
    for (rows, quads), depth, workgroup in itertools.product(_THREAD_TILES, (8, 16, 32), _WORKGROUPS):
        schedule = Tiled(rows, quads, depth, *workgroup, 1)
        tile = schedule.tile
        staged = tile.k * (tile.m + tile.n)
        if not tile.fits(target) or staged > 32 * tile.threads or tile.k >= 2 * max(problem.k, 32):
            continue
        if tile.m >= 2 * max(problem.m, 32) or tile.n >= 2 * max(problem.n, 16):
            continue
        work = Work(
            tile=tile,
            steps=ceil_div(problem.k, tile.k),
            registers=36 + 4 * quads * (rows + 4) + staged / tile.threads,
            products=tile.m * tile.n * tile.k,
            staged=staged,
            gathered=gathers * tile.k * tile.m,
            shared_reads=tile.threads * depth * (rows + 4 * quads),
            weights=0,
        )
        yield from with_splits(schedule, work, *problem.tiles(tile), target)
