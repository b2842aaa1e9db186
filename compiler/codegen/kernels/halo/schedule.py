"""A schedule of halo.comp, and the code that it needs."""

from dataclasses import dataclass
from typing import NamedTuple

from vkplan.compiler.codegen.accessors import KernelBuilder, at_lane, stores_at
from vkplan.compiler.codegen.concatenations import add_branching_loader
from vkplan.compiler.codegen.kernel import Kernel
from vkplan.compiler.codegen.kernels.contraction import Tile, add_tile, columns_of, reads_rows_first
from vkplan.compiler.codegen.kernels.factors import define_pieces
from vkplan.compiler.codegen.kernels.fragments import Fragments
from vkplan.compiler.codegen.kernels.halo.patches import Patch
from vkplan.compiler.codegen.kernels.packed_weights import add_weights
from vkplan.compiler.codegen.kernels.swizzle import can_swizzle
from vkplan.compiler.codegen.kernels.tensor_cores import (
    HALVES,
    as_seen_by,
    elements_per_half,
    fragment_of,
    pieces_of,
    pitch_of,
)
from vkplan.compiler.codegen.kernels.windows import Window, find_window
from vkplan.compiler.codegen.schedule import even_part
from vkplan.compiler.codegen.traversal import Coordinate, Traversal, counter, lanes_of
from vkplan.compiler.ir.conditionals import where
from vkplan.compiler.ir.expr import TRUE
from vkplan.compiler.ir.indexing import ceil_div, unflatten, variables_in
from vkplan.compiler.ir.nodes import Contract, Primitive
from vkplan.runtime.format.target import Target

LONGEST_RUN = 4  # of taps, whose weights are all in registers at once


def window_of(node: Contract, sliding: int = 2) -> Window | None:
    return find_window(node, along_x=sliding > 1, along_y=sliding > 0) if node.packed else None


class Runs(NamedTuple):
    """The taps in runs down each column, every one of which reads its lines of pixels once."""

    length: int  # at most
    total: int

    @staticmethod
    def of(window: Window, pieces: int) -> "Runs":
        """Pieces are multiplied so often for each load that they need no runs."""
        y, x = window.slides
        phase_taps = ceil_div(y.taps, y.stride)
        length = 1 if pieces > 1 else even_part(phase_taps, LONGEST_RUN)
        return Runs(length, x.taps * sum(tap // y.stride % length == 0 for tap in range(y.taps)))


def fetches_ahead(target: Target) -> bool:
    """A driver that copies matrices has no room for the next weights."""
    return target.matrix_copies == 1


@dataclass(frozen=True)
class Halo(Fragments):
    kernel = "halo"
    prefetch: bool
    sliding: int = 2  # sides of the patch along which taps may slide: both, only y, or neither

    @property
    def height(self) -> int:
        return self.fragments_m * self.groups_m

    def tile(self, patch: Patch, pieces: int, target: Target) -> Tile:
        _, _, k = self.sides(target)
        return self.sized_tile(target, patch.pixels * pitch_of(pieces * k))

    def generate(self, node: Primitive, target: Target) -> Kernel:
        assert isinstance(node, Contract)
        target = as_seen_by(node, target)
        builder, window, fragment = KernelBuilder(node, target), window_of(node, self.sliding), fragment_of(target)
        assert window
        patch, pieces = Patch(window, self.height, fragment.m), pieces_of(node)
        tile, columns = self.tile(patch, pieces, target), columns_of(node)
        each = elements_per_half(node)
        channels = Traversal(node.k[-1:], each * HALVES, each * fragment.k)
        self.define(builder)
        _add_patch(builder, node, patch, Coordinate("channel", channels, tile.k // HALVES))
        _add_taps(builder, node, window)
        add_weights(builder, node)
        _add_store(builder, node, patch, Coordinate("n", columns, tile.n // HALVES))
        builder.define(AHEAD=fetches_ahead(target), CARRIES=fetches_ahead(target) and can_swizzle(target))
        builder.define(PREFETCH=self.prefetch, CHANNEL_FRAGMENTS=channels.elements // channels.multiple)
        steps = Traversal(window.planes).count * ceil_div(channels.elements, each * tile.k)
        workgroups = add_tile(builder, node, tile, self.splits, columns, patch.tiles, steps)
        return builder.finish(
            "halo", workgroups, tile.threads, tile.shared_bytes, target.subgroup_size, fragment, node.in_bytes
        )


def _add_patch(builder: KernelBuilder, node: Contract, patch: Patch, channel: Coordinate) -> None:
    batch, plane = Coordinate("batch", Traversal(node.batch)), Coordinate("plane", Traversal(patch.window.planes))
    strip, pixel = counter("strip", patch.tiles), counter("pixel", patch.pixels)
    (outer,) = lanes_of([batch, plane])
    outer &= patch.source(strip.raw, pixel.raw)
    lanes = [where(lane.valid, at_lane(lane & outer, [patch.window.pixel])[0], 0) for lane in channel.lanes()]
    add_branching_loader(builder, "load_pixel", [batch, strip, plane, pixel, channel], lanes, pieces_of(node) > 1)
    builder.define(PIXELS=patch.pixels, PATCH_WIDTH=patch.columns.size, PLANES=plane.traversal.count)
    builder.define(PHASE_ROWS=patch.rows.phase_size, PHASE_COLUMNS=patch.columns.phase_size)
    builder.define(LEFT_ROWS_FIRST=reads_rows_first(node.left, node.m, node.k))
    # Packed weights are finite, so leaving out their products with zeros changes no sum.
    is_seen = patch.may_see(node.left, strip.raw)
    builder.define(SKIPS=int(is_seen is not TRUE))
    if is_seen is not TRUE:
        builder.scalar_loader("may_see", [strip, plane], at_lane(plane.lanes()[0], [is_seen])[0])


def _add_taps(builder: KernelBuilder, node: Contract, window: Window) -> None:
    place = [Coordinate("plane", Traversal(window.planes))]
    for name, slide in zip("yx", window.slides, strict=True):
        place.append(Coordinate(name, Traversal(variables_in([slide.tap]))))
    (lane,) = lanes_of(place)
    builder.scalar_loader("tap_number", place, at_lane(lane, [Traversal(node.k[:-1]).element_position()])[0])
    runs = Runs.of(window, pieces_of(node))
    builder.define(RUN=runs.length, RUNS=runs.total)
    builder.define(TAPS_Y=window.y.taps, TAPS_X=window.x.taps, STRIDE_Y=window.y.stride, STRIDE_X=window.x.stride)


def _add_store(builder: KernelBuilder, node: Contract, patch: Patch, n: Coordinate) -> None:
    batch, strip = Coordinate("batch", Traversal(node.batch)), counter("strip", patch.tiles)
    row = counter("row", patch.height * patch.width)
    output = patch.output(strip.raw, *unflatten(row.raw, (patch.height, patch.width)))
    place, lanes = [batch, strip, row, n], [output & lane for lane in lanes_of([batch, n])]
    builder.storer(
        "store", place, stores_at(lanes, node.stores), f"{builder.glsl.type_of(node.left.dtype)} total0[8]", hold=True
    )
    define_pieces(builder, node, place, lanes)
