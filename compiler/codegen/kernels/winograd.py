"""Contract a 3×3 window by Winograd's F(2×2, 3×3).

Of the family, this one alone reads nothing outside an output's window and halves nothing but weights. So a window of
zeros gives zero, and small integers give exact sums.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from vkplan.compiler.codegen.accessors import KernelBuilder, stores_at
from vkplan.compiler.codegen.kernel import Kernel
from vkplan.compiler.codegen.kernels.contraction import Problem, Tile, add_tile, columns_of
from vkplan.compiler.codegen.kernels.cost_model import Work, with_splits
from vkplan.compiler.codegen.kernels.thread_tile import QUAD, ThreadTile, add_factor, is_narrow
from vkplan.compiler.codegen.kernels.windows import Window, find_window
from vkplan.compiler.codegen.registers import Registers
from vkplan.compiler.codegen.schedule import Candidate, Schedule, Sizes, unroll_hint
from vkplan.compiler.codegen.traversal import MIN_PADDED, Coordinate, Traversal, lanes_of
from vkplan.compiler.ir import indexing
from vkplan.compiler.ir.conditionals import minimum
from vkplan.compiler.ir.expr import Expr
from vkplan.compiler.ir.indexing import Index, axes_for, extent, inside, variables_in
from vkplan.compiler.ir.nodes import Contract, Primitive
from vkplan.compiler.ir.rewriting import substitution
from vkplan.compiler.passes.options import Options
from vkplan.runtime.format.target import Target
from vkplan.runtime.rounding import ceil_div

TAPS, SIDE, PATCH = 3, 2, 4  # along one axis: a filter's, a square's outputs, and the pixels that they read
TERMS = PATCH * PATCH
ADDRESS_REGISTERS = 40  # and those in which a patch is transformed
NEEDS = f"it needs a 3×3 window over floats with no stride or dilation, and at least {MIN_PADDED} channels"


def is_legal(node: Contract) -> bool:
    window = find_window(node)
    if window is None or window.planes or not node.left.dtype.is_float:
        return False
    return all(slide.is_plain and slide.taps == TAPS for slide in window.slides)


class Squares(NamedTuple):
    """A convolution's outputs, in squares."""

    node: Contract  # whose M is the squares, and then the outputs in one. Only its stores have moved with it
    pixel: Expr  # the left factor, for a square and a place in its patch
    patch: Index

    @staticmethod
    def of(node: Contract, window: Window) -> "Squares":
        lengths = [slide.length for slide in window.slides]
        squares = axes_for([indexing.ceil_div(length, SIDE) for length in lengths], "square")
        corners, patch = axes_for([SIDE, SIDE], "corner"), axes_for([PATCH, PATCH], "patch")
        # An odd side leaves half a square, whose last pixel only the missing outputs read.
        sources = {
            slide.source: minimum(SIDE * square + at, extent(slide.source) - 1)
            for slide, square, at in zip(window.slides, squares, patch, strict=True)
        }
        place = [SIDE * square + corner for square, corner in zip(squares, corners, strict=True)]
        move = substitution({slide.axis: at for slide, at in zip(window.slides, place, strict=True)})
        moved = (store.rewritten(move) for store in node.stores)
        stores = tuple(replace(store, guard=store.guard & inside(place, lengths)) for store in moved)
        m = window.images + variables_in(squares) + corners
        return Squares(
            replace(node, axes=node.batch + m + node.n, m=m, stores=stores), substitution(sources)(window.pixel), patch
        )


def _channels(node: Contract) -> Traversal:
    return Traversal(node.k[-1:], QUAD, QUAD)


def _pixel_words(node: Contract) -> int:
    return QUAD // 2 if is_narrow(node.left, node.k) and is_narrow(node.right, node.n) else QUAD


@dataclass(frozen=True)
class Winograd(Schedule):
    kernel = "winograd"
    rows: int  # squares
    quads: int
    depth: int
    threads_m: int
    threads_n: int
    splits: int

    @property
    def own(self) -> ThreadTile:
        return ThreadTile(self.rows, self.quads)

    @property
    def stagers(self) -> int:
        """Threads that transform a patch or a filter in each step, for four channels or columns."""
        return self.depth * (self.rows * self.threads_m + self.own.columns * self.threads_n) // QUAD

    @property
    def tile(self) -> Tile:
        outputs, threads = SIDE * SIDE, TERMS * self.threads_m * self.threads_n
        band, n = outputs * self.threads_m, self.own.columns * self.threads_n
        return Tile(self.rows * band, n, self.depth, threads, TERMS // outputs, band, TERMS * self.stagers)

    def registers(self, node: Primitive, target: Target) -> Registers:
        assert isinstance(node, Contract)
        return self.loop_registers(_pixel_words(node), target)

    def loop_registers(self, words: int, target: Target) -> Registers:
        """The next patch waits as it was loaded, in so many words a pixel."""
        return Registers(addresses=ADDRESS_REGISTERS, patch=TERMS * words, **self.own.registers(target))

    def generate(self, node: Primitive, target: Target) -> Kernel:
        assert isinstance(node, Contract)
        window = find_window(node)
        assert window
        builder, tile, squares = KernelBuilder(node, target), self.tile, Squares.of(node, window)
        columns, channels = columns_of(node, QUAD), _channels(node)
        batch, m = Coordinate("batch", Traversal(node.batch)), Coordinate("m", Traversal(squares.node.m), tile.m)
        square = Coordinate("square", Traversal(squares.node.m[:-2]), self.rows * self.threads_m)
        pixel, tap = Coordinate("pixel", Traversal(squares.patch)), Coordinate("tap", Traversal(node.k[:-1]))
        n, channel = Coordinate("n", columns, tile.n // QUAD), Coordinate("channel", channels, tile.k // QUAD)
        one_channel = channel.by_element()
        builder.define(
            NARROW_LEFT=add_factor(builder, "load_pixel", squares.pixel, [batch, square, pixel, channel], channel),
            NARROW_RIGHT=add_factor(builder, "load_right", node.right, [batch, tap, one_channel, n], one_channel),
        )
        self.own.define(builder, self.threads_m, self.threads_n)
        builder.define(UNROLL=unroll_hint(self.depth, 32, target))
        tiles_m, steps = indexing.ceil_div(m.traversal.count, tile.m), indexing.ceil_div(channels.elements, tile.k)
        workgroups = add_tile(builder, node, tile, self.splits, columns, tiles_m, steps)
        stores = stores_at(lanes_of([batch, m, n]), squares.node.stores)
        builder.storer("store", [batch, m, n], stores, "float total0[WIDTH]", hold=True)
        return builder.finish("winograd", workgroups, tile.threads, tile.shared_bytes)


_SCHEDULES = [
    Winograd(*own, depth, *group, 1)
    for own, depth, group in itertools.product(
        ((2, 1), (4, 1), (8, 1), (4, 2), (8, 2), (12, 2), (16, 2)),
        (4, 8, 16),
        ((2, 4), (4, 2), (8, 1), (2, 8), (4, 4), (8, 2), (4, 8), (8, 4)),
    )
]


def candidates(node: Contract, options: Options, sizes: Sizes) -> Iterator[Candidate]:
    target, window = options.target, find_window(node)
    assert window
    problem = Problem.of(Squares.of(node, window).node, columns_of(node, QUAD), _channels(node), sizes)
    words = _pixel_words(node)
    for schedule in _SCHEDULES:
        tile, own = schedule.tile, schedule.own
        if not tile.fits(target) or schedule.stagers > tile.threads or problem.is_dwarfed_by(tile):
            continue
        work = Work(
            tile=tile,
            steps=ceil_div(problem.k, tile.k),
            registers=schedule.loop_registers(words, target),
            products=tile.threads * own.instructions(tile.k),
            staged=TERMS * QUAD * schedule.stagers,
            gathered=TERMS * tile.k * schedule.rows * schedule.threads_m,
            shared_reads=tile.threads * QUAD * own.vectors_read(tile.k),
            weights=0,
            code=own.instructions(tile.k),
        )
        yield from with_splits(schedule, work, *problem.tiles(tile), target)
