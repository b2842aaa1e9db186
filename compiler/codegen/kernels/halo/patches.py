"""Where the tiles of halo.comp lie in a window's outputs, and their patches in its input.

A dilated window is a plain one on each lattice of pixels that are a dilation apart, and a strided one reads each
phase of its input as a plain one does. Every lattice of every image is cut into bands as high as a tile. The bands
lie side by side in one long strip, and a tile is as many of its columns as a fragment has rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from vkplan.compiler.codegen.kernels.windows import NO_AXIS, Slide, Window
from vkplan.compiler.codegen.traversal import Lane
from vkplan.compiler.ir.dtypes import INDEX
from vkplan.compiler.ir.expr import TRUE, Dim, Expr, Var, all_of, conjuncts, lift
from vkplan.compiler.ir.indexing import Index, Shape, capacity, ceil_div, extents, inside, round_up, size_of, unflatten
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.rewriting import find, substitution
from vkplan.compiler.ir.spans import terms_of
from vkplan.compiler.ir.values import Load

MAX_SKIPPED_PLANES = 31  # each has a bit of a word


class Side(NamedTuple):
    """One side of a patch. It holds each phase in turn, so that neighbouring outputs find a tap's pixels adjacent."""

    slide: Slide
    outputs: int

    @property
    def halo(self) -> int:
        return (self.slide.taps - 1) // self.slide.stride

    @property
    def phase_size(self) -> int:
        return self.outputs + self.halo

    @property
    def size(self) -> int:
        """Up to the last pixel that a tap reads."""
        stride = self.slide.stride
        return max(tap % stride * self.phase_size + tap // stride for tap in range(self.slide.taps)) + self.outputs

    def locate(self, at: Expr) -> Index:
        """The phase, and the output whose first tap in that phase reads here."""
        return unflatten(at, (self.slide.stride, self.phase_size))


@dataclass(frozen=True)
class Patch:
    window: Window
    height: int  # of the tile
    width: int

    @cached_property
    def rows(self) -> Side:
        return Side(self.window.y, self.height)

    @cached_property
    def columns(self) -> Side:
        return Side(self.window.x, self.width)

    @cached_property
    def pixels(self) -> int:
        return self.rows.size * self.columns.size

    @cached_property
    def _band_width(self) -> Dim:
        return ceil_div(self.window.x.length, self.window.x.dilation)

    @cached_property
    def _is_crowded(self) -> bool:
        """Whether a band starts right after the last one's halo, since that wastes less than starting a tile."""
        width, gap = self._band_width, self.columns.halo
        return gap == 0 or (isinstance(width, int) and width + gap < round_up(width, self.width))

    @cached_property
    def _bands(self) -> Shape:
        y, x = self.window.slides
        return (*extents(self.window.images), ceil_div(y.length, y.dilation * self.height), y.dilation, x.dilation)

    @cached_property
    def tiles(self) -> Dim:
        bands, gap = size_of(self._bands), self.columns.halo
        if self._is_crowded:
            return ceil_div(bands * (self._band_width + gap) - gap, self.width)
        return bands * ceil_div(self._band_width, self.width)

    def _locate(self, tile: Expr, line: Expr, column: Expr) -> tuple[Index, Expr]:
        """The images', y's and x's coordinates, which may be out of range; and whether the strip reaches so far."""
        if self._is_crowded:
            shape, position = (*self._bands, self._band_width + self.columns.halo), tile * self.width + column
            *band, cell = unflatten(position, shape)
        else:
            shape, position = (*self._bands, ceil_div(self._band_width, self.width)), tile
            *band, across = unflatten(position, shape)
            cell = across * self.width + column
        (*images, down, lattice_y, lattice_x), (y, x) = band, self.window.slides
        place = (*images, (down * self.height + line) * y.dilation + lattice_y, cell * x.dilation + lattice_x)
        return place, position < size_of(shape)

    def output(self, tile: Expr, line: Expr, column: Expr) -> Lane:
        (y, x), images = self.window.slides, self.window.images
        place, is_reached = self._locate(tile, line, column)
        present = is_reached & inside(place, (*extents(images), y.length, x.length))
        return Lane(_named(dict(zip((*images, y.axis, x.axis), place, strict=True))), present)

    def source(self, tile: Expr, pixel: Expr) -> Lane:
        """Only outputs that are not present read a pixel that is not."""
        row, column = unflatten(pixel, (self.rows.size, self.columns.size))
        (phase_y, line), (phase_x, column) = self.rows.locate(row), self.columns.locate(column)
        (*images, down, across), _ = self._locate(tile, line, column)
        y, x = self.window.slides
        place = (*images, down * y.stride + phase_y, across * x.stride + phase_x)
        places = _named(dict(zip((*self.window.images, y.source, x.source), place, strict=True)))
        return Lane(places, inside(list(places.values()), extents(places)))

    def may_see(self, left: Expr, tile: Expr) -> Expr:
        """False for a plane, given by its taps, in which the tile's windows hold nothing but the padding's zeros."""
        if (
            not 1 < capacity(*extents(self.window.planes)) <= MAX_SKIPPED_PLANES
            or left.op is not Op.WHERE
            or left.args[2] != 0
        ):
            return TRUE
        guard, known = left.args[0], frozenset([tile, *self.window.planes])
        place = substitution(self.output(tile, Var("line", self.height), Var("column", self.width)).places)
        conditions = [place(each) for each in conjuncts(guard)]
        return all_of(_at_best([each for each in conditions if each.variables & set(self.window.planes)], known))


def _named(places: dict[Expr, Expr]) -> dict[Expr, Expr]:
    return {axis: at for axis, at in places.items() if axis is not NO_AXIS}


def _at_best(conditions: list[Expr], known: frozenset[Expr]) -> Iterator[Expr]:
    """Each comparison as it is where the terms that are not known favour it most."""
    for condition in conditions:
        if condition.op is Op.LT and condition.args[0].dtype is INDEX and not find(Load, [condition]):
            terms, least = terms_of(condition.args[0] - condition.args[1])
            total = lift(least)
            for term, weight in terms:
                is_known = all(each.is_size for each in term.variables - known)
                total += weight * (term if is_known else term.low if weight > 0 else term.high)
            yield total < 0
