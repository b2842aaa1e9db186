"""Operators whose result has as many elements as the data selects."""

from collections.abc import Sequence

import numpy as np

from vkplan.compiler.frontend.analysis.static_values import bind, static_value
from vkplan.compiler.frontend.ops.gather import gather
from vkplan.compiler.frontend.ops.movement import crop_to
from vkplan.compiler.frontend.ops.shapes import filled
from vkplan.compiler.frontend.registry import lowers
from vkplan.compiler.frontend.tensor import Tensor, compute, constant, prefix, scatter
from vkplan.compiler.ir.conditionals import minimum, where
from vkplan.compiler.ir.dtypes import I32, I64, INDEX
from vkplan.compiler.ir.expr import Dim, Expr, const, dim, equal, lift
from vkplan.compiler.ir.indexing import unflatten
from vkplan.compiler.ir.opcodes import Op


def total_of(sums: Tensor, bound: Dim) -> Dim:
    """The last of some running sums, as a size."""
    length = lift(sums.shape[0])
    return bind(filled([], where(length > 0, sums[length - 1], 0)), bound)


def nonzero_positions(x: Tensor) -> Tensor:
    """The int32 row-major positions of the elements that are not zero."""
    if (data := static_value(x)) is not None:
        return constant(np.flatnonzero(data), I32)
    flags = x.reshape([x.size]).map(lambda value: (~equal(value, 0)).cast(I32))
    sums = prefix(Op.ADD, flags, 0)
    blank = filled([total_of(sums, x.size)], const(0, I32))
    return scatter(blank, flags.shape, lambda i: ([where(flags[i] > 0, sums[i].cast(INDEX) - 1, -1)], i[0].cast(I32)))


def pick(coordinates: Sequence[Expr], which: Expr) -> Expr:
    chosen = lift(0)
    for number, coordinate in enumerate(coordinates):
        chosen = where(equal(which, number), coordinate, chosen)
    return chosen.cast(I64)


@lowers("NonZero")
def nonzero(x: Tensor) -> Tensor:
    positions = nonzero_positions(x)
    return compute([x.rank, positions.size], lambda i: pick(unflatten(positions[i[1]].cast(INDEX), x.shape), i[0]))


@lowers("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    if axis is None:
        x, axis = x.reshape([x.size]), 0
    if condition.rank != 1:
        raise ValueError(f"the condition must be a vector, not of shape {list(condition.shape)}")
    length = dim(minimum(condition.size, x.shape[x.axis(axis)]))
    return gather(x, nonzero_positions(crop_to(condition, [length])), axis=axis)
