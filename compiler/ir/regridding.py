"""The same work over other axes: one axis as two digits, or two digits as one axis."""

from dataclasses import replace
from typing import TypeVar

from vkplan.compiler.ir.expr import Dim, Expr, Sum, Var, dim
from vkplan.compiler.ir.indexing import Index, coefficient_of, extent, flatten, variables_in
from vkplan.compiler.ir.nodes import Map, Reduce
from vkplan.compiler.ir.rewriting import rewriting, substitution

Grid = TypeVar("Grid", Map, Reduce)


def coordinate(name: str, size: Dim) -> Expr:
    """A new axis, or the constant 0 where there is no choice."""
    return Var(name, size) * 1


def digits_of(axis: Expr, base: Dim) -> tuple[Expr, Expr]:
    """Axes for `axis // base` and `axis % base`. The base divides the extent."""
    return coordinate(f"{axis}_high", dim(extent(axis) // base)), coordinate(f"{axis}_low", base)


def with_row_axis_split(node: Reduce, axis: Expr, base: Dim) -> Reduce:
    high, low = digits_of(axis, base)
    place = node.row.index(axis)
    row = node.row[:place] + variables_in((high, low)) + node.row[place + 1 :]
    return replace(node.rewritten(substitution({axis: high * base + low})), row=row)


def digit_pair(at: Expr, axes: Index) -> tuple[Expr, Expr] | None:
    """Two axes that together count through a coordinate, as a group and a channel within it do."""
    weights = {dim(coefficient_of(at, axis)): axis for axis in axes if axis in at.variables}
    if (low := weights.get(1)) is None or (high := weights.get(extent(low))) is None or high is low:
        return None
    return high, low


def with_axes_joined(node: Grid, high: Expr, low: Expr) -> Grid:
    """One axis in the place of two of `node.axes`, so that a vector can run on from one group to the next."""
    whole = Var(f"{high}_{low}", extent(high) * extent(low))
    moved = node.rewritten(substitution({high: whole // extent(low), low: whole % extent(low)}))
    rejoined = moved.rewritten(rewriting(lambda part: flatten([part], [1]) if isinstance(part, Sum) else None))
    return replace(rejoined, axes=tuple(whole if axis is low else axis for axis in node.axes if axis is not high))
