"""The least and the greatest value of an integer expression of any type."""

import operator
from collections.abc import Callable, Mapping
from itertools import product

from vkplan.compiler.ir.dtypes import I32, INDEX, DType
from vkplan.compiler.ir.expr import Checked, Const, Expr
from vkplan.compiler.ir.magnitudes import Span, is_wide
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.values import Load


class Ranges:
    """`given` may know the range of a load or a result. Otherwise a load can be all that its tensor's format holds."""

    def __init__(self, given: Callable[[Expr], Span | None] = lambda _: None) -> None:
        self._given = given
        self._spans: dict[Expr, Span] = {}

    def __call__(self, x: Expr) -> Span:
        if x not in self._spans:
            self._spans[x] = self._of_index(x) if x.dtype is INDEX else unless_wrapped(self._exact(x), x.dtype)
        return self._spans[x]

    def fit(self, *parts: Expr) -> bool:
        """Whether int32 holds every value of them all."""
        return all(holds(I32, self(part)) for part in parts)

    def _of_index(self, x: Expr) -> Span:
        low, high = limits_of(I32)
        return (x.low, x.high) if is_wide(x) else (max(x.low, low), min(x.high, high))

    def _exact(self, x: Expr) -> Span | None:
        if isinstance(x, Const):
            return int(x.value), int(x.value)
        if isinstance(x, Load) and x.tensor.layout:
            return self._given(x) or limits_of(x.tensor.layout.format)
        if isinstance(x, Checked):
            return self(x.args[1])
        if x.op is Op.WHERE:
            return hull(*self(x.args[1]), *self(x.args[2]))
        if x.op not in _RULES or x.args[0].dtype.is_float:
            return self._given(x)
        return _RULES[x.op](*map(self, x.args))


def limits_of(dtype: DType) -> Span:
    return int(dtype.limits[0]), int(dtype.limits[1])


def holds(dtype: DType, span: Span) -> bool:
    return dtype.limits[0] <= span[0] and span[1] <= dtype.limits[1]


def unless_wrapped(span: Span | None, dtype: DType) -> Span:
    """The range in a type, from the one in exact arithmetic if that is known."""
    return span if span and holds(dtype, span) else limits_of(dtype)


def hull(*values: int) -> Span:
    return min(values), max(values)


def _monotone(function: Callable[..., int]) -> Callable[..., Span]:
    """In each operand, so that their ends give the result's."""
    return lambda *spans: hull(*(function(*corner) for corner in product(*spans)))


def _shift(function: Callable[[int, int], int]) -> Callable[[Span, Span], Span | None]:
    return lambda a, count: _monotone(function)(a, count) if count[0] >= 0 and count[1] < 64 else None


def _magnitude(a: Span) -> int:
    return max(-a[0], a[1])


def _quotient(a: Span, b: Span) -> Span:
    if b[0] >= 0:
        return hull(0, *(end // max(b[0], 1) for end in a))
    return -_magnitude(a), _magnitude(a)


def _remainder(a: Span, b: Span) -> Span:
    return hull(0, max(a[0], -_magnitude(b)), min(a[1], _magnitude(b)))


def _any_bits(a: Span, b: Span) -> Span:
    end = 1 << max(a[1], b[1], ~a[0], ~b[0]).bit_length()
    return -end if min(a[0], b[0]) < 0 else 0, end - 1


def _common_bits(a: Span, b: Span) -> Span:
    masks = [high for low, high in (a, b) if low >= 0]
    return (0, min(masks)) if masks else _any_bits(a, b)


_RULES: Mapping[Op | None, Callable[..., Span | None]] = {
    Op.CAST: lambda a: a,
    Op.ADD: _monotone(operator.add),
    Op.SUB: _monotone(operator.sub),
    Op.MUL: _monotone(operator.mul),
    Op.NEG: _monotone(operator.neg),
    Op.MIN: _monotone(min),
    Op.MAX: _monotone(max),
    Op.SIGN: _monotone(lambda a: (a > 0) - (a < 0)),
    Op.ABS: lambda a: (0, _magnitude(a)),
    Op.DIV: _quotient,
    Op.FMOD: _remainder,
    Op.FLOOR_MOD: lambda _, b: hull(0, *b),
    Op.BIT_AND: _common_bits,
    Op.BIT_OR: _any_bits,
    Op.BIT_XOR: _any_bits,
    Op.SHIFT_LEFT: _shift(operator.lshift),
    Op.SHIFT_RIGHT: _shift(operator.rshift),
}
