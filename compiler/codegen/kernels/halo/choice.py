"""The schedules of halo.comp that are worth trying for a contraction."""

import math
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from vkplan.compiler.codegen.kernels.contraction import columns_of
from vkplan.compiler.codegen.kernels.cost_model import with_splits
from vkplan.compiler.codegen.kernels.fragments import Arrangement, arrangements
from vkplan.compiler.codegen.kernels.halo.patches import Patch
from vkplan.compiler.codegen.kernels.halo.schedule import Halo, window_of
from vkplan.compiler.codegen.kernels.halo.work import loop_registers, work_of
from vkplan.compiler.codegen.kernels.matrix.work import Operands
from vkplan.compiler.codegen.kernels.tensor_cores import as_seen_by, depth_of, fragment_of
from vkplan.compiler.codegen.kernels.windows import every_tap_moves
from vkplan.compiler.codegen.registers import Registers
from vkplan.compiler.codegen.schedule import Candidate, Sizes
from vkplan.compiler.codegen.search import search
from vkplan.compiler.codegen.traversal import MIN_PADDED, Traversal
from vkplan.compiler.ir.evaluate import Evaluator
from vkplan.compiler.ir.expr import TRUE, Var
from vkplan.compiler.ir.indexing import capacity, ceil_div, extents
from vkplan.compiler.ir.nodes import Contract
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.passes.options import Options
from vkplan.runtime.format.target import Target

MAX_UNROLLED = 576  # multiplications of fragments
MANY_TAPS = 25  # more are too long to unroll in a large tile
NEEDS = f"it needs a window over at least {MIN_PADDED} channels, and constant weights that are floats or bytes"


def is_legal(node: Contract) -> bool:
    return window_of(node) is not None


def candidates(node: Contract, options: Options, sizes: Sizes) -> Iterator[Candidate]:
    is_forced = "halo" in options.algorithms
    if (window := window_of(node)) is None or not (is_forced or every_tap_moves(node)):
        return
    if window.taps > 1 or node.left.op is Op.WHERE or is_forced:  # with no taps to slide, there is padding to skip
        yield from _candidates(node, 2, options, sizes)
    if window.x.taps > 1 and (not window.x.is_plain or window.taps > MANY_TAPS):
        yield from _candidates(node, 1, options, sizes)
    if window.x.taps > 1 and window.y.dilation > 1:
        yield from _candidates(node, 0, options, sizes)


def registers_of(schedule: Halo, node: Contract, target: Target) -> Registers:
    target, window = as_seen_by(node, target), window_of(node, schedule.sliding)
    assert window
    patch, operands = Patch(window, schedule.height, fragment_of(target).m), Operands.of(node, target)
    return loop_registers(schedule, patch, schedule.tile(patch, operands.pieces, target), operands, target)


class _Tiling(NamedTuple):
    """What follows from a tile's height."""

    patch: Patch
    tiles: int  # at the usual sizes, for one tile of columns
    most_tiles: int
    planes: float  # that a tile sees: the device waits for longer than the average tile, but not as long as the worst

    @staticmethod
    def of(node: Contract, patch: Patch, sizes: Sizes) -> "_Tiling":
        tiles, strip = Traversal(node.batch).count * patch.tiles, Var("strip", patch.tiles)
        planes: float = capacity(*extents(patch.window.planes))
        if (is_seen := patch.may_see(node.left, strip)) is not TRUE and sizes(tiles) > 0:
            table = Evaluator(sizes=sizes.values).tabulate(is_seen, (strip, *patch.window.planes))
            seen = table.reshape(len(table), -1).sum(axis=1)
            planes = float(seen.mean() + seen.max()) / 2
        return _Tiling(patch, max(sizes(tiles), 1), capacity(tiles), planes)


def _candidates(node: Contract, sliding: int, options: Options, sizes: Sizes) -> Iterator[Candidate]:
    target, window = as_seen_by(node, options.target), window_of(node, sliding)
    assert window
    fragment, summed = fragment_of(target), depth_of(node, target)
    columns, depth = int(columns_of(node).elements), int(summed.shape[-1]) // summed.multiple
    height, operands = ceil_div(max(sizes(window.y.length), 1), window.y.dilation), Operands.of(node, target)
    tiling_for = cache(lambda lines: _Tiling.of(node, Patch(window, lines, fragment.m), sizes))

    def price(arrangement: Arrangement) -> Iterable[Candidate]:
        lines, across, deep, groups_m, _, _ = arrangement
        if operands.pieces == 1 and lines * across * deep * window.taps > MAX_UNROLLED:
            return ()
        patch, tiles, most_tiles, planes = tiling_for(lines * groups_m)
        steps = max(math.ceil(planes * arrangement.steps(depth)), 1)
        schedule = Halo(*arrangement, splits=1, prefetch=steps > 1, sliding=sliding)
        if not (tile := schedule.tile(patch, operands.pieces, target)).fits(target):
            return ()
        work, tiles_n = work_of(schedule, patch, tile, steps, operands, target), ceil_div(columns, tile.n)
        return with_splits(schedule, work, tiles * tiles_n, most_tiles * tiles_n, target)

    return search(arrangements(height, ceil_div(columns, fragment.n), depth, target), price, options)
