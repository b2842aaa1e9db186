"""Recognise a contraction whose left factor is a window that slides over pixels."""

from typing import NamedTuple

from vkplan.compiler.codegen.traversal import MIN_PADDED, Traversal
from vkplan.compiler.ir.expr import Dim, Expr, Var
from vkplan.compiler.ir.indexing import Index, capacity, extent
from vkplan.compiler.ir.nodes import Contract
from vkplan.compiler.ir.rewriting import find, substitution
from vkplan.compiler.ir.values import Load

MAX_TAPS = 7


class Slide(NamedTuple):
    """An output axis and the taps that slide along it; either is empty if it has one position."""

    axes: Index
    taps: int
    source: Index  # the padded input's coordinate

    @property
    def length(self) -> Dim:
        return Traversal(self.axes).count


class Window(NamedTuple):
    images: Index
    y: Slide
    x: Slide
    pixel: Expr  # the left factor, in terms of the slides' sources

    @property
    def slides(self) -> tuple[Slide, Slide]:
        return self.y, self.x

    @property
    def moves(self) -> bool:
        """Whether every tap slides. Otherwise neighbours share little, and the kernel is used only on request."""
        return all(slide.axes or slide.taps == 1 for slide in self.slides)


def find_window(node: Contract) -> Window | None:
    """Taps slide along an axis if the left factor depends only on their sum with it."""
    taps = node.k[:-1]
    if not 1 <= len(taps) <= 2 or capacity(extent(node.k[-1])) < MIN_PADDED:
        return None
    pixel, slides, waiting, images = node.left, [], list(taps), list(node.m)
    for name in "xy":
        size = int(extent(waiting[-1])) if waiting else 1
        if waiting and size <= MAX_TAPS and _stands_still(waiting[-1], node):
            source = Var(f"source_{name}", size)
            pixel = substitution({waiting.pop(): source})(pixel)
            slides.append(Slide((), size, (source,)))
            continue
        if not images:
            slides.append(Slide((), 1, ()))
            continue
        axis = images.pop()
        source = Var(f"source_{name}", extent(axis) + size - 1)
        slid = substitution({axis: source - waiting[-1]})(pixel) if waiting else pixel
        if waiting and waiting[-1] not in slid.variables and size <= MAX_TAPS:
            waiting.pop()
        else:
            size, source = 1, Var(f"source_{name}", extent(axis))
            slid = substitution({axis: source})(pixel)
        pixel = slid
        slides.append(Slide((axis,), size, (source,)))
    x, y = slides
    return None if waiting else Window(tuple(images), y, x, pixel)


def _stands_still(tap: Expr, node: Contract) -> bool:
    """Whether the output has one position along the tap's axis, and so no axis there for it to slide along."""
    indices = (at.variables for load in find(Load, [node.left]) for at in load.args)
    return not any(tap in variables and not variables.isdisjoint(node.m) for variables in indices)
