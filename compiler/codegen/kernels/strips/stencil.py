"""Recognise a convolution or a pool whose neighbouring outputs read the same elements."""

import math
from typing import NamedTuple

from vkplan.compiler.codegen.traversal import inner_axis_of, largest_load, stride_along, texel_axis
from vkplan.compiler.ir.expr import Expr
from vkplan.compiler.ir.indexing import Index, capacity, extent, extents
from vkplan.compiler.ir.nodes import Contract, Primitive, Reduce
from vkplan.compiler.ir.values import Load


class Stencil(NamedTuple):
    """A reduction's axes, by the part that they play. How they are sorted changes its speed, and never its result."""

    node: Reduce
    source: Load
    x: Expr  # the side along which the source's elements lie closest
    tap: Expr  # which slides along it
    stride: int  # in taps
    gap: int  # between outputs whose windows meet, as in a dilated window
    overlaps: bool  # whether neighbouring windows are known to
    groups: Index  # channels that each read their own elements
    columns: Index  # channels that read the same
    depth: Index  # channels that are summed

    @property
    def rows(self) -> Index:
        """The other taps."""
        return _without(self.node.row, (self.tap, *self.depth))

    @property
    def y(self) -> Index:
        others = _without(self.node.axes, (self.x, *self.groups, *self.columns))
        return tuple(axis for axis, _ in _slides(others, self.rows, self.source)[:1])

    @property
    def images(self) -> Index:
        return _without(self.node.axes, (self.x, *self.y, *self.groups, *self.columns))

    @property
    def is_along_memory(self) -> bool:
        """Whether neighbours along x are neighbours in the source, as in a model's dense input."""
        return inner_axis_of(self.source.args, self.source.tensor) in (self.x, self.tap)


def is_stencil(node: Primitive) -> bool:
    """This can be asked before tensors have layouts."""
    if isinstance(node, Contract):
        is_plain, channels = node.is_convolution and not node.packed and len(node.n) <= 1, node.batch + node.n
        is_plain &= node.original is None
    else:
        is_plain, channels = isinstance(node, Reduce) and len(node.stages) == 1 and not node.row_stores, ()
    is_fixed = all(isinstance(size, int) and size > 0 for size in extents(node.inner_axes + channels))
    if not (is_plain and is_fixed) or (source := _source_of(node)) is None:
        return False
    sliding, texels = dict(_slides(_without(node.axes, channels), node.inner_axes, source)), texel_axis(node)
    return bool(sliding) and texels not in sliding and (not channels or texels in (None, channels[-1]))


def stencil_of(node: Primitive) -> Stencil:
    source, taps = _source_of(node), node.inner_axes
    assert source is not None and isinstance(node, Contract | Reduce)
    inner = inner_axis_of(source.args, source.tensor)
    if isinstance(node, Contract):
        reduction, groups, columns = node.as_reduce(), node.batch, node.n
    else:
        along = inner if (texels := texel_axis(node)) is None else texels
        still = _without(node.axes, tuple(axis for axis, _ in _slides(node.axes, taps, source)))
        reduction, groups, columns = node, tuple(axis for axis in still if axis is along), ()
    slides = _slides(_without(node.axes, groups + columns), taps, source)
    apart = {axis: stride_along(source.args, source.tensor, axis) or 0 for slide in slides for axis in slide}
    if is_even := all(apart.values()):
        # A view may have flattened two sides into one coordinate, so the closest axis goes with the closest tap.
        x, tap = min(slides, key=lambda slide: [apart[axis] for axis in slide])
        stride, gap = (apart[axis] // math.gcd(apart[x], apart[tap]) for axis in (x, tap))
    else:  # the source is enlarged, as that of a ConvTranspose is
        (x, tap), stride, gap = slides[0], 1, 1
    depth = tuple(axis for axis in taps if axis is inner and axis is not tap and isinstance(node, Contract))
    overlaps = is_even and stride < capacity(extent(tap))
    return Stencil(reduction, source, x, tap, stride, gap, overlaps, groups, columns, depth)


def _source_of(node: Primitive) -> Load | None:
    return largest_load([node.left] if isinstance(node, Contract) else node.operands())


def _slides(axes: Index, taps: Index, source: Load) -> list[tuple[Expr, Expr]]:
    """Each axis and tap that meet in a coordinate of the source, last first."""
    pairs = ((axis, tap) for axis in reversed(axes) for tap in reversed(taps))
    return [pair for pair in pairs if any(at.variables.issuperset(pair) for at in source.args)]


def _without(axes: Index, others: Index) -> Index:
    return tuple(axis for axis in axes if axis not in others)
