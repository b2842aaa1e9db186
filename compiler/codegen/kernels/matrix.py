"""Contract on tensor cores, for any operands."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from vkplan.compiler.codegen.accessors import Function, KernelBuilder, stores_at
from vkplan.compiler.codegen.kernel import Access, Kernel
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
from vkplan.compiler.codegen.kernels.swizzle import can_swizzle
from vkplan.compiler.codegen.schedule import Candidate, Schedule, Sizes
from vkplan.compiler.codegen.traversal import Coordinate, Traversal, is_contiguous, lanes_of, largest_load, texel_axis
from vkplan.compiler.ir.expr import Var, lift
from vkplan.compiler.ir.indexing import capacity, ceil_div, extents, flatten
from vkplan.compiler.ir.nodes import Contract, Primitive
from vkplan.compiler.passes.options import Options
from vkplan.runtime.format.target import COOPERATIVE_MATRIX, Target

FEW_TILES = 8
MIN_COLUMNS, MIN_DEPTH = 4, 12  # a thinner product would be mostly padding


def has_tensor_cores(target: Target) -> bool:
    usable = any(size % 8 == 0 for shape in target.fragments for size in shape)
    return COOPERATIVE_MATRIX in target.features and usable and target.subgroup_size > 0


def fragment_of(target: Target) -> tuple[int, int, int]:
    return _largest(target.fragments)


@cache
def _largest(fragments: tuple[tuple[int, int, int], ...]) -> tuple[int, int, int]:
    return max(fragments, key=lambda shape: (all(size % 8 == 0 for size in shape), shape[0] * shape[1] * shape[2]))


def is_legal(node: Contract, target: Target) -> bool:
    return node.half and has_tensor_cores(target) and texel_axis(node) in (None, *node.n[-1:])


def is_preferred(node: Contract, options: Options) -> bool:
    if not is_legal(node, options.target) or options.algorithms & {"tiled", "serial"}:
        return False
    wide = capacity(*extents(node.n)) >= MIN_COLUMNS or (len(node.k) > 1 and not node.batch)
    return bool(options.algorithms & {"matrix", "halo"}) or (wide and capacity(*extents(node.k)) >= MIN_DEPTH)


def depth_of(node: Contract, target: Target) -> Traversal:
    return vectors_along(node.k, 8, fragment_of(target)[2])


def add_weights(builder: KernelBuilder, node: Contract) -> None:
    """Beyond the last fragment this repeats it: the left factor is zero there, or the sums are never stored."""
    load = largest_load([node.right])
    assert load is not None
    shape = load.tensor.shape
    batch = Coordinate("batch", Traversal(node.batch))
    index = [*(batch.lanes()[0].places[axis] for axis in node.batch), Var("column", shape[-4]), Var("depth", shape[-3])]
    body = Function(builder, [batch], [])
    body.emitter.lines.append(f"column = min(column, {shape[-4] - 1}); depth = min(depth, {shape[-3] - 1});")
    start = body(flatten(index, shape[:-2]) * lift(shape[-2] * shape[-1] // 8))
    is_swizzled = can_swizzle(fragment_of(builder.target), builder.target)
    builder.define(SWIZZLED=int(is_swizzled), WEIGHTS="uvec4" if is_swizzled else "RIGHT")
    kind, lane = (Access.SHARE, " + int(gl_SubgroupInvocationID)") if is_swizzled else (Access.FRAGMENT, "")
    read = f"return {builder.access(load.tensor, kind)}({start}{lane});"
    body.finish("WEIGHTS load_weights", read, arguments=["int column", "int depth"])


@dataclass(frozen=True)
class Fragments(Schedule):
    """Fragments for each subgroup and subgroups for each workgroup, along M, N and K."""

    fragments_m: int
    fragments_n: int
    fragments_k: int
    groups_m: int
    groups_n: int
    groups_k: int
    splits: int

    def sized_tile(self, target: Target, operand_vectors: int = 0) -> Tile:
        m, n, k = fragment_of(target)
        return Tile(
            m=m * self.fragments_m * self.groups_m,
            n=n * self.fragments_n * self.groups_n,
            k=k * self.fragments_k * self.groups_k,
            threads=target.subgroup_size * self.groups_m * self.groups_n * self.groups_k,
            groups_k=self.groups_k,
            band=m * self.groups_m,
            operand_vectors=operand_vectors,
        )

    def define(self, builder: KernelBuilder) -> None:
        builder.define(FRAGMENTS_M=self.fragments_m, FRAGMENTS_N=self.fragments_n, FRAGMENTS_K=self.fragments_k)
        builder.define(GROUPS_M=self.groups_m, GROUPS_N=self.groups_n)


@dataclass(frozen=True)
class Matrix(Fragments):
    kernel = "matrix"
    buffers: int
    ahead: int  # 1 or 2: steps whose loads are in flight

    def tile(self, packed: bool, right_along_n: bool, target: Target) -> Tile:
        tile = self.sized_tile(target)
        right = 0 if packed else tile.k * (tile.n // 8 | 1) if right_along_n else tile.n * (tile.k // 8 | 1)
        return self.sized_tile(target, self.buffers * (tile.m * (tile.k // 8 | 1) + right))

    def generate(self, node: Primitive, target: Target) -> Kernel:
        assert isinstance(node, Contract)
        builder, along_n = KernelBuilder(node, target), _right_along_n(node)
        tile, columns, depth = self.tile(node.packed, along_n, target), columns_of(node), depth_of(node, target)
        batch, m = Coordinate("batch", Traversal(node.batch)), Coordinate("m", Traversal(node.m), tile.m)
        n, k = Coordinate("n", columns, tile.n // 8), Coordinate("k", depth, tile.k // 8)
        self.define(builder)
        add_operand(builder, "load_left", node.left, [batch, m, k], k)
        if node.packed:
            add_weights(builder, node)
        elif along_n:
            one_k = Coordinate("k", replace(depth, width=1), tile.k)
            add_operand(builder, "load_right", node.right, [batch, one_k, n], one_k)
        else:
            add_operand(
                builder, "load_right", node.right, [batch, Coordinate("n", replace(columns, width=1), tile.n), k], k
            )
        builder.storer(
            "store", [batch, m, n], stores_at(lanes_of([batch, m, n]), node.stores), "float total0[8]", hold=True
        )
        builder.define(PACKED=int(node.packed), RIGHT_ALONG_N=along_n, BUFFERS=self.buffers, AHEAD=self.ahead)
        builder.define(LEFT_ROWS_FIRST=reads_rows_first(node.left, node.m, node.k))
        tiles_m, steps = ceil_div(m.traversal.count, tile.m), ceil_div(depth.elements, tile.k)
        workgroups = add_tile(builder, node, tile, self.splits, columns, tiles_m, steps)
        return builder.finish(
            "matrix", workgroups, tile.threads, tile.shared_bytes, target.subgroup_size, fragment_of(target)
        )


def _right_along_n(node: Contract) -> bool:
    return not node.packed and is_contiguous([node.right], node.n)


def tile_sides(fragments: int, most_each: int, most_groups: int) -> list[tuple[int, int]]:
    """Ways to cover a side: fragments for each subgroup, and subgroups.

    Besides powers of two there are those that cut a short side evenly, such as 7 of 14 or 3 of 6.
    """
    sides = []
    for each, groups in itertools.product(range(1, most_each + 1), range(1, most_groups + 1)):
        size = each * groups
        tiles = -(-fragments // size)
        is_even = tiles <= FEW_TILES and size == -(-fragments // tiles) and 1 in (each.bit_count(), groups.bit_count())
        if size < 2 * fragments and (is_even or size.bit_count() == 1):
            sides.append((each, groups))
    return sides


def fragment_shapes(fragments: Sequence[int], target: Target) -> Iterator[tuple[int, int, int, int, int, int]]:
    """The first six fields of Fragments, for a product of this many fragments along M, N and K."""
    most_groups = min(target.max_invocations // target.subgroup_size, 16)
    depths = [(each, groups) for each, groups in tile_sides(fragments[2], 4, 16) if groups.bit_count() == 1]
    for (down, groups_m), (across, groups_n) in itertools.product(
        tile_sides(fragments[0], 8, 8), tile_sides(fragments[1], 4, 8)
    ):
        for deep, groups_k in depths if down * across <= 16 and groups_m * groups_n <= most_groups else ():
            groups = groups_m * groups_n * groups_k
            if across * deep <= 8 and (1 < groups <= most_groups or groups == 1 == min(fragments[1:])):
                yield down, across, deep, groups_m, groups_n, groups_k


def candidates(node: Contract, options: Options, sizes: Sizes) -> Iterator[Candidate]:
    target = options.target
    problem = Problem.of(node, columns_of(node), depth_of(node, target), sizes)
    along_n, gathers = _right_along_n(node), not is_contiguous([node.left], node.k)
    fragment = fragment_of(target)
    counts = [-(-size // side) for size, side in zip((problem.m, problem.n, problem.k), fragment, strict=True)]
    for shape in fragment_shapes(counts, target):
        steps = -(-counts[2] // (shape[2] * shape[5]))
        if shape[2] == 1 and steps > 4 and shape[0] < 4:  # too little work between barriers
            continue
        for buffers in (2, 1) if steps > 1 else (1,):
            schedule = Matrix(*shape, 1, buffers, 1)
            if (tile := schedule.tile(node.packed, along_n, target)).fits(target):
                break
        else:
            continue
        staged = tile.k * (tile.m + tile.n * (not node.packed))
        weights = tile.k * tile.n * schedule.groups_m * node.packed
        sums, in_flight = tile.m * tile.n * tile.groups_k / tile.threads, (staged + weights) / 2 / tile.threads
        has_spare_registers = tile.threads <= 256 and sums <= 64 and in_flight <= 48
        if steps > 2 and has_spare_registers and target.kind != "software":
            schedule = replace(schedule, ahead=2)
        work = Work(
            tile=tile,
            steps=steps,
            registers=36 + sums + schedule.ahead * in_flight + (steps > 1) * weights / 2 / tile.threads,
            products=tile.m * tile.n * tile.k,
            staged=staged,
            gathered=tile.k * tile.m * gathers,
            shared_reads=tile.k * (tile.m * schedule.groups_n + tile.n * schedule.groups_m * (not node.packed)),
            weights=weights,
        )
        yield from with_splits(schedule, work, *problem.tiles(tile), target)
