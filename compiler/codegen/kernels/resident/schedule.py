"""A schedule of resident.comp, and the code that it needs."""

import itertools
from dataclasses import dataclass

from vkplan.compiler.codegen.accessors import Function, KernelBuilder, at_lane, stores_at
from vkplan.compiler.codegen.kernel import Kernel
from vkplan.compiler.codegen.kernels.factors import add_terms
from vkplan.compiler.codegen.kernels.quads import FRAGMENT, SUBGROUP, rely_on_quads
from vkplan.compiler.codegen.kernels.resident.blocks import QUAD, Blocks
from vkplan.compiler.codegen.kernels.windows import NO_AXIS, Slide
from vkplan.compiler.codegen.schedule import Schedule
from vkplan.compiler.codegen.traversal import Coordinate, Lane, Spaced, Traversal, counter
from vkplan.compiler.ir.conditionals import where
from vkplan.compiler.ir.expr import TRUE, Dim, equal
from vkplan.compiler.ir.indexing import ceil_div, extents, inside, size_of
from vkplan.compiler.ir.nodes import Contract, Primitive
from vkplan.runtime.format.target import Target

THREADS = 128


@dataclass(frozen=True)
class Resident(Schedule):
    kernel = "resident"
    lines: int  # of a quad's strip of outputs
    fragments_n: int

    def tiles(self, blocks: Blocks) -> int:
        """Subgroups along a block's output channels."""
        return ceil_div(blocks.joined * blocks.fan_out, FRAGMENT.n * self.fragments_n)

    def bands(self, y: Slide) -> Dim:
        return ceil_div(y.length, self.lines * y.dilation)

    def workgroups(self, blocks: Blocks) -> Dim:
        y, x = blocks.window.slides
        strips = size_of([*extents(blocks.window.images), self.bands(y), y.dilation, _pairs(x).count])
        subgroups = ceil_div(strips, SUBGROUP // QUAD) * blocks.number * self.tiles(blocks)
        return ceil_div(subgroups, THREADS // SUBGROUP)

    def generate(self, node: Primitive, target: Target) -> Kernel:
        assert isinstance(node, Contract)
        builder, blocks = KernelBuilder(node, target), Blocks.of(node, target)
        assert blocks
        (y, x), tiles = blocks.window.slides, self.tiles(blocks)
        image = Coordinate("image", Traversal(blocks.window.images), overhang=THREADS // QUAD)
        pair, block = Coordinate("pair", _pairs(x)), counter("block", blocks.number)
        height = self.bands(y) * self.lines * y.dilation
        source_y = counter("y", (height - 1) * y.stride + (y.taps - 1) * y.dilation + 1)
        rely_on_quads(builder)
        self._add_weights(builder, blocks, block)
        _add_row(builder, blocks, [image, source_y, pair, block, counter("quad", QUAD)])
        self._add_store(builder, blocks, [image, counter("y", height), pair, block, counter("n", QUAD * tiles)])
        builder.define(TAPS_Y=y.taps, TAPS_X=x.taps, STRIDE_Y=y.stride, STRIDE_X=x.stride, DILATION_Y=y.dilation)
        builder.define(TILES=tiles, BLOCKS=blocks.number, PAIRS=pair.traversal.count, BANDS=self.bands(y))
        builder.define(LINES=self.lines, FRAGMENTS_N=self.fragments_n, DEEP=blocks.deep)
        return builder.finish("resident", self.workgroups(blocks), THREADS, 0, SUBGROUP, FRAGMENT)

    def _add_weights(self, builder: KernelBuilder, blocks: Blocks, block: Coordinate) -> None:
        node, (y, x) = blocks.node, blocks.window.slides
        counts = {"tap_y": y.taps, "tap_x": x.taps, "deep": blocks.deep, "j": self.fragments_n}
        place = [*itertools.starmap(counter, counts.items()), block]
        place += [counter("tile", self.tiles(blocks)), counter("lane", SUBGROUP)]
        down, across, deep, j, _, tile, lane = (each.raw for each in place)
        taps = Lane({tap: at for tap, at in ((y.tap, down), (x.tap, across)) if tap is not NO_AXIS})
        # The invocation that gets the sums of this pair of columns has its other channels next to them.
        first = ((tile * QUAD + lane // (2 * QUAD)) * self.fragments_n + j) * QUAD + lane // QUAD % 2 * 2
        weights = []
        for read, column in itertools.product(blocks.summed(block.raw, deep, lane % QUAD), (first, first + 1)):
            written = blocks.written(block.raw, column)
            is_own = equal(read.places[node.batch[0]], written.places[node.batch[0]]) if node.batch else TRUE
            weights.append(where(read.valid & is_own, at_lane(taps & read & written, [node.right])[0], 0))
        builder.vector_loader("load_weights", place, weights)

    def _add_store(self, builder: KernelBuilder, blocks: Blocks, place: list[Coordinate]) -> None:
        image, line, pair, block, n = place
        y, run = blocks.window.y, QUAD * self.fragments_n
        row = image.lanes()[0] & Lane({y.axis: line.raw}, line.raw < y.length)
        channels = [blocks.written(block.raw, n.raw * run + each) for each in range(run)]
        outputs = [row & pixel & channel for pixel in pair.lanes() for channel in channels]
        builder.define(WIDTH=len(outputs), JOINS=int(blocks.joined > 1))
        builder.storer("store", place, stores_at(outputs, blocks.node.stores), "float total0[WIDTH]", hold=True)
        if blocks.joined > 1:
            add_terms(builder, blocks.node, place, outputs)


def _pairs(x: Slide) -> Spaced:
    return Spaced((x.axis,), 2, gap=x.dilation)


def _add_row(builder: KernelBuilder, blocks: Blocks, place: list[Coordinate]) -> None:
    """What an invocation has of one row of pixels, for every tap of both its outputs."""
    (image, line, pair, block, quad), (y, x) = place, blocks.window.slides
    first, width, vectors = pair.lanes()[0].places[x.axis] * x.stride, x.stride + x.taps, {}
    for across, deep in itertools.product(range(width), range(blocks.deep)):
        at = {y.source: line.raw, x.source: first + across * x.dilation}
        pixel = image.lanes()[0] & Lane(at, inside(list(at.values()), extents(at)))
        vectors[f"pixels[{across}][{deep}]"] = [
            where(channel.valid, at_lane(pixel & channel, [blocks.window.pixel])[0], 0)
            for channel in blocks.summed(block.raw, deep, quad.raw)
        ]
    roots = list(itertools.chain(*vectors.values()))
    body = Function(builder, place, roots, given=builder.keeper(place, roots))
    lines = [
        f"{name} = uvec2({body(body.reads.pack_halves(a, b))}, {body(body.reads.pack_halves(c, d))});"
        for name, (a, b, c, d) in vectors.items()
    ]
    body.finish("void decode", *lines, arguments=["Kept kept", f"out uvec2 pixels[{width}][{blocks.deep}]"])
