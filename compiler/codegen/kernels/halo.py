"""Contract on tensor cores, when the left factor is a sliding 2-D window."""

from collections.abc import Iterator
from dataclasses import dataclass

from vkplan.compiler.codegen.accessors import KernelBuilder, stores_at
from vkplan.compiler.codegen.kernel import Kernel
from vkplan.compiler.codegen.kernels.contraction import (
    Tile,
    add_operand,
    add_tile,
    columns_of,
    held_words,
    reads_rows_first,
)
from vkplan.compiler.codegen.kernels.cost_model import Work, with_splits
from vkplan.compiler.codegen.kernels.fragment_registers import (
    HALVES_PER_REGISTER,
    Shares,
    operand_words,
    with_epilogue,
)
from vkplan.compiler.codegen.kernels.fragments import Fragments, arrangements
from vkplan.compiler.codegen.kernels.packed_weights import add_weights
from vkplan.compiler.codegen.kernels.tensor_cores import HALVES, depth_of, fragment_of, pitch_of
from vkplan.compiler.codegen.kernels.windows import MAX_TAPS, Window, find_window
from vkplan.compiler.codegen.registers import VECTOR_REGISTERS, Registers
from vkplan.compiler.codegen.schedule import Candidate, Sizes
from vkplan.compiler.codegen.traversal import MIN_PADDED, Coordinate, Traversal, lanes_of
from vkplan.compiler.ir.indexing import capacity, ceil_div
from vkplan.compiler.ir.nodes import Contract, Primitive
from vkplan.compiler.passes.options import Options
from vkplan.runtime.format.target import Target

ADDRESS_REGISTERS = 26
MAX_UNROLLED = 576  # multiplications of fragments
NEEDS = (
    f"it needs a 1-D or 2-D window of up to {MAX_TAPS} taps a side with no stride or dilation, "
    f"at least {MIN_PADDED} channels, and constant float weights"
)


def window_of(node: Contract) -> Window | None:
    return find_window(node) if node.packed else None


def _slices(target: Target) -> int:
    """How many slices of weights an invocation holds. A driver that copies matrices has no room for the next."""
    return 2 if target.matrix_copies == 1 else 1


@dataclass(frozen=True)
class Halo(Fragments):
    kernel = "halo"
    prefetch: bool

    def tile(self, window: Window, target: Target) -> Tile:
        _, _, k = self.sides(target)
        return self.sized_tile(target, self.pixels(window, target) * pitch_of(k))

    def pixels(self, window: Window, target: Target) -> int:
        return (self.fragments_m * self.groups_m + window.y.taps - 1) * (fragment_of(target).m + window.x.taps - 1)

    def registers(self, window: Window, tile: Tile, words: float, held: float, target: Target) -> Registers:
        """32-bit registers that one invocation keeps live.

        `words` are read for each vector of the patch, and `held` ahead of the store of each vector of sums.
        """
        shares, staged = Shares.of(target), self.pixels(window, target) * tile.k
        sums = self.fragments_m * self.fragments_n * shares.sums
        weights = _slices(target) * window.y.taps * self.fragments_n * shares.right
        if not shares.in_pieces:
            patch = staged / HALVES_PER_REGISTER / tile.threads / (1 if self.prefetch else 2)
            return Registers(addresses=ADDRESS_REGISTERS, sums=sums, patch=patch, weights=weights)
        vectors, copies = ceil_div(staged, HALVES * tile.threads), target.matrix_copies
        return with_epilogue(
            ADDRESS_REGISTERS + shares.left + shares.right,
            sums,
            held,
            target,
            weights=copies * weights,
            patch=self.prefetch * VECTOR_REGISTERS * vectors,
            arriving=words * vectors,
        )

    def generate(self, node: Primitive, target: Target) -> Kernel:
        assert isinstance(node, Contract)
        builder, window = KernelBuilder(node, target), window_of(node)
        assert window
        tile, columns, (width, _, fragment_k) = self.tile(window, target), columns_of(node), fragment_of(target)
        height, channels = tile.m // width, Traversal(node.k[-1:], 8, fragment_k)
        outer = [Coordinate("batch", Traversal(node.batch)), Coordinate("image", Traversal(window.images))]
        tiles_y, tiles_x = ceil_div(window.y.length, height), ceil_div(window.x.length, width)
        # With its halo, a patch reaches further than a whole number of tiles.
        source_y = Coordinate("y", Traversal(window.y.source), overhang=tiles_y * height - window.y.length)
        source_x = Coordinate("x", Traversal(window.x.source), overhang=tiles_x * width - window.x.length)
        channel = Coordinate("channel", channels, tile.k // 8)
        self.define(builder)
        add_operand(builder, "load_pixel", window.pixel, [*outer, source_y, source_x, channel], channel)
        add_weights(builder, node)
        place = [
            *outer,
            Coordinate("y", Traversal(window.y.axes), height),
            Coordinate("x", Traversal(window.x.axes), width),
            Coordinate("n", columns, tile.n // 8),
        ]
        builder.storer("store", place, stores_at(lanes_of(place), node.stores), "float total0[8]", hold=True)
        builder.define(
            TAPS_Y=window.y.taps, TAPS_X=window.x.taps, TILES_Y=tiles_y, TILES_X=tiles_x, PREFETCH=self.prefetch
        )
        builder.define(CHANNEL_FRAGMENTS=channels.elements // fragment_k, SLICES=_slices(target))
        builder.define(LEFT_ROWS_FIRST=reads_rows_first(node.left, node.m, node.k))
        tiles_m = Traversal(window.images).count * tiles_y * tiles_x
        workgroups = add_tile(builder, node, tile, self.splits, columns, tiles_m, ceil_div(channels.elements, tile.k))
        return builder.finish(
            "halo", workgroups, tile.threads, tile.shared_bytes, target.subgroup_size, fragment_of(target)
        )


def candidates(node: Contract, options: Options, sizes: Sizes) -> Iterator[Candidate]:
    target = options.target
    if (window := window_of(node)) is None or not (window.moves or "halo" in options.algorithms):
        return
    width, fragment_n, fragment_k = fragment_of(target)
    columns, channels = int(columns_of(node).elements), int(depth_of(node, target).shape[-1])
    strips = Traversal(node.batch + window.images).count * ceil_div(window.x.length, width)
    usual_strips, height, taps = max(sizes(strips), 1), max(sizes(window.y.length), 1), window.y.taps * window.x.taps
    words, held = operand_words(node.left, node.k), held_words(node, HALVES, target)
    most_strips, most_height = capacity(strips), capacity(window.y.length)
    for arrangement in arrangements(height, ceil_div(columns, fragment_n), channels // fragment_k, target):
        lines, across, deep, groups_m, groups_n, _ = arrangement
        steps = arrangement.steps(channels // fragment_k)
        schedule = Halo(*arrangement, splits=1, prefetch=steps > 1)
        if lines * across * deep * taps > MAX_UNROLLED or not (tile := schedule.tile(window, target)).fits(target):
            continue
        staged, weights = schedule.pixels(window, target) * tile.k, tile.k * tile.n * groups_m * taps
        work = Work(
            tile=tile,
            steps=steps,
            registers=schedule.registers(window, tile, words, held, target),
            products=tile.m * tile.n * tile.k * taps,
            staged=staged,
            gathered=0,
            shared_reads=(lines + window.y.taps - 1) * groups_m * groups_n * width * tile.k * window.x.taps,
            weights=weights,
        )
        rows, tiles_n = lines * groups_m, ceil_div(columns, tile.n)
        tiles = usual_strips * ceil_div(height, rows) * tiles_n
        yield from with_splits(schedule, work, tiles, most_strips * ceil_div(most_height, rows) * tiles_n, target)
