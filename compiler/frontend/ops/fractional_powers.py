"""An integer to a power that is not whole.

fp32 would get the result's last digits wrong, and many devices have no fp64, so this works in fixed point: a uint64
with a stated number of bits after the point. The relative error is about 2 ** -51.
"""

from collections.abc import Sequence
from decimal import Decimal
from functools import cache
from math import factorial

import numpy as np

from vkplan.compiler.frontend.tensor import constant
from vkplan.compiler.ir.conditionals import minimum, where
from vkplan.compiler.ir.dtypes import F32, F64, INDEX, U32, U64, Array
from vkplan.compiler.ir.expr import Expr, apply, const, equal
from vkplan.compiler.ir.number_formats import MANTISSA_BITS
from vkplan.compiler.ir.opcodes import Op

_NUDGE_BITS = 47  # a result is raised by this part of itself, which covers the error, lest 9 ** 0.5 truncate to 2
_POINT = 57  # bits after the point of a logarithm or an exponent, which leaves room for 64
_LN_2 = Decimal(2).ln()


def fractional_power(x: Expr, y: Expr) -> Expr:
    """Truncated to the type of `x`. It is undefined for a negative `x`, and where it overflows."""
    if y.dtype is F64:
        return (apply(Op.POW, x.cast(F64), y) * (1 + 2.0**-_NUDGE_BITS)).cast(x.dtype)
    exponent = (y.cast(F32) * 2.0**_POINT).cast(U64)
    power = _exp2(_times(_log2(x.cast(U64)), exponent), 2 * _POINT - 64).cast(x.dtype)
    return where((x > 1) & (y > 0), power, equal(x, 1).cast(x.dtype))


def _times(a: Expr, b: Expr) -> Expr:
    """The product over 2 ** 64, to within three units."""
    a_high, b_high = a >> 32, b >> 32
    crossed = (apply(Op.MUL_HIGH, p.cast(U32), q.cast(U32)).cast(U64) for p, q in ((a_high, b), (b_high, a)))
    return sum(crossed, a_high * b_high)


def _series(z: Expr, coefficients: Sequence[Decimal], point: int) -> Expr:
    """Of the powers of `z` from the first. It has 64 bits after the point, and the result has `point`."""
    total: Expr = const(0, U64)
    for coefficient in reversed(coefficients):
        total = _times(total + round(coefficient * 2**point), z)
    return total


def _log2(x: Expr) -> Expr:
    """x is 2 ** bits * step * (1 - z), for the next of 256 steps above it and a small z."""
    bits = minimum((x.cast(F32).bitcast(U32) >> MANTISSA_BITS) - 126, 64).cast(U64)
    fraction = x << (64 - bits & 63)
    reciprocal, negated_log, _ = (constant(table)[(fraction >> 56).cast(INDEX)] for table in _tables())
    z = (1 << 62) - _times(fraction, reciprocal) << 2
    return (bits << _POINT) - negated_log - _series(z, [1 / (n * _LN_2) for n in range(1, 8)], _POINT)


def _exp2(t: Expr, point: int) -> Expr:
    """The whole part of 2 ** t. A table has the power of the first eight bits after the point."""
    fraction = t << 64 - point
    step = constant(_tables()[2])[(fraction >> 56).cast(INDEX)]
    excess = _series(fraction & (1 << 56) - 1, [_LN_2**n / factorial(n) for n in range(1, 6)], 64)
    mantissa = step + _times(step, excess)
    mantissa += mantissa >> _NUDGE_BITS
    whole = t >> point & 63
    return where(whole < 63, mantissa >> (62 - whole & 63), mantissa << 1)


@cache
def _tables() -> tuple[Array, ...]:
    """For each step: its reciprocal, its negated logarithm, and 2 to the power of the step before."""
    steps = [Decimal(n) / 256 for n in range(257)]
    ends = [max(step, Decimal("0.5")) for step in steps[1:]]  # no fraction is further below a half than one step
    columns = (
        [2**62 / end for end in ends],
        [-end.ln() / _LN_2 * 2**_POINT for end in ends],
        [2**step * 2**62 for step in steps[:-1]],
    )
    return tuple(np.array([int(number) for number in column], np.uint64) for column in columns)
