"""Reading a tensor between its elements."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import NamedTuple

from vkplan.compiler.frontend.tensor import Tensor
from vkplan.compiler.ir.conditionals import clamp, where
from vkplan.compiler.ir.dtypes import F32, F64, INDEX, DType
from vkplan.compiler.ir.expr import Dim, Expr, apply, lift
from vkplan.compiler.ir.indexing import Index, inside
from vkplan.compiler.ir.opcodes import Op


class Tap(NamedTuple):
    place: Expr
    weight: Expr


def real_type(dtype: DType) -> DType:
    """The float type in which coordinates and statistics of such data are worked out."""
    return F64 if dtype is F64 else F32


def real(number: Dim, dtype: DType | None = None) -> Expr:
    """A size, a coordinate or an element as a float of at least 32 bits."""
    value = lift(number)
    return value.cast(dtype or real_type(value.dtype))


def from_real(value: Expr, dtype: DType) -> Expr:
    """Integers get the nearest value that they can hold."""
    if not dtype.is_float:
        value = apply(Op.ROUND, clamp(value, *dtype.limits) if dtype.bits < 32 else value)
    return value.cast(dtype)


def split(coordinate: Expr) -> tuple[Expr, Expr]:
    """The index at or below a coordinate, and the fraction beyond it."""
    whole = apply(Op.FLOOR, coordinate)
    return whole.cast(INDEX), coordinate - whole


def linear_taps(below: Expr, fraction: Expr) -> list[Tap]:
    return [Tap(below, 1 - fraction), Tap(below + 1, fraction)]


def cubic_near(distance: Expr, a: float) -> Expr:
    """Keys' cubic kernel, for distances up to 1."""
    return ((a + 2) * distance - (a + 3)) * distance * distance + 1


def cubic_far(distance: Expr, a: float) -> Expr:
    """The same, from 1 to 2."""
    return ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a


def cubic_taps(below: Expr, t: Expr, a: float = -0.75) -> list[Tap]:
    weights = cubic_far(1 + t, a), cubic_near(t, a), cubic_near(1 - t, a), cubic_far(2 - t, a)
    return [Tap(below + offset, weight) for offset, weight in enumerate(weights, -1)]


def blend(axes: Sequence[Sequence[Tap]], element: Callable[[Index], Expr], place: Index = ()) -> Expr:
    """The weighted sum of `element` over every combination of one tap from each axis."""
    if not axes:
        return real(element(place))
    terms = [(blend(axes[1:], element, (*place, tap.place)), tap.weight) for tap in axes[0]]
    return reduce(add, [value * weight.cast(value.dtype) for value, weight in terms])


def zero_padded(x: Tensor, image: Expr, channel: Expr) -> Callable[[Index], Expr]:
    """One plane of `x`, with zeros all around it."""
    return lambda place: where(inside(place, x.shape[2:]), x[image, channel, *place], 0)
