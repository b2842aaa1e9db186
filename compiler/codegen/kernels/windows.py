"""Recognise a contraction whose left factor is a window that slides over pixels."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from vkplan.compiler.codegen.traversal import MIN_PADDED
from vkplan.compiler.ir.expr import Dim, Expr, Sum, Var, lift
from vkplan.compiler.ir.indexing import Index, capacity, extent
from vkplan.compiler.ir.nodes import Contract
from vkplan.compiler.ir.rewriting import find, substitution
from vkplan.compiler.ir.values import Load

NO_AXIS = lift(0)


class Slide(NamedTuple):
    """An output axis and a tap, which the left factor depends on only through `stride * axis + dilation * tap`."""

    axis: Expr
    tap: Expr = NO_AXIS
    stride: int = 1
    dilation: int = 1  # one of the two is 1

    @property
    def length(self) -> Dim:
        return 1 if self.axis is NO_AXIS else extent(self.axis)

    @property
    def taps(self) -> int:
        return 1 if self.tap is NO_AXIS else int(extent(self.tap))

    @property
    def is_plain(self) -> bool:
        return self.stride == self.dilation == 1

    @property
    def source(self) -> Expr:
        """That sum: the padded input's coordinate."""
        if self.tap is NO_AXIS:
            return self.axis
        return Var(f"source_{self.tap}", self.stride * (self.length - 1) + self.dilation * (self.taps - 1) + 1)

    def applied(self, left: Expr) -> Expr:
        """The factor in terms of the source."""
        if self.stride == 1:
            return substitution({self.axis: self.source - self.dilation * self.tap})(left)
        return substitution({self.tap: self.source - self.stride * self.axis})(left)


class Window(NamedTuple):
    """Two slides, which need not have taps, or even an axis. The contraction's last summed axis is its channels."""

    images: Index  # the other axes of M
    y: Slide
    x: Slide
    planes: Index  # the other taps
    pixel: Expr  # the left factor, in terms of the slides' sources

    @property
    def slides(self) -> tuple[Slide, Slide]:
        return self.y, self.x

    @property
    def taps(self) -> int:
        """That slide."""
        return self.y.taps * self.x.taps


def find_window(node: Contract, along_x: bool = True, along_y: bool = True) -> Window | None:
    """Taps may be kept from sliding along either side. Where only one axis has taps that can, it is y."""
    taps = node.k[:-1]
    if not taps or capacity(extent(node.k[-1])) < MIN_PADDED or not all(isinstance(extent(t), int) for t in taps):
        return None
    slides = slides_of(node)[-2:]
    spare = [Slide(NO_AXIS)] * 2 + [Slide(axis) for axis in node.m if all(axis is not each.axis for each in slides)]
    y, x = slides + spare[len(spare) - 2 + len(slides) :]
    y, x = (y if along_y else Slide(y.axis)), (x if along_x else Slide(x.axis))
    pixel = node.left
    for slide in (y, x):
        pixel = pixel if slide.tap is NO_AXIS else slide.applied(pixel)
    images = tuple(axis for axis in node.m if axis not in (y.axis, x.axis))
    return Window(images, y, x, tuple(tap for tap in taps if tap not in (y.tap, x.tap)), pixel)


def every_tap_moves(node: Contract) -> bool:
    """Otherwise the output has one position along some tap's axis, and its neighbours share little."""
    return all(moves(tap, node) for tap in node.k[:-1])


def moves(summed: Expr, node: Contract) -> bool:
    """Whether a summed axis meets one of M in a coordinate of the left factor."""
    indices = (at.variables for load in find(Load, [node.left]) for at in load.args)
    return any(summed in each and not each.isdisjoint(node.m) for each in indices)


def slides_of(node: Contract) -> list[Slide]:
    """In the order of their taps."""
    slides: list[Slide] = []
    pixel = node.left
    for tap in reversed(node.k[:-1]):
        for slide in _possible_slides(pixel, tap, node.m):
            if (slid := slide.applied(pixel)).variables.isdisjoint([slide.axis, tap]):
                pixel = slid
                slides.insert(0, slide)
                break
    return slides


def _possible_slides(left: Expr, tap: Expr, axes: Index) -> Iterator[Slide]:
    """Those that the sums in the factor's indices suggest, and whose neighbouring windows overlap."""
    for total in find(Sum, [at for load in find(Load, [left]) for at in load.args]):
        weights = dict(zip(total.args, total.coefficients, strict=True))
        for axis in reversed(axes):
            if (apart := weights.get(axis, 0)) * (gap := weights.get(tap, 0)) > 0:
                stride, dilation = (abs(weight) // math.gcd(apart, gap) for weight in (apart, gap))
                if 1 in (stride, dilation) and stride < int(extent(tap)) and dilation < capacity(extent(axis)):
                    yield Slide(axis, tap, stride, dilation)
