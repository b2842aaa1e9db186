"""How an expression's value changes with an element's place along one axis, and with that axis's length.

A tile is the whole with some of its start and some of its end cut off. So every value is described by the element's
distances from the two ends, in elements of the model's input. A value that grows with neither is the same in a tile.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple, TypeAlias

from vkplan.compiler.ir.dtypes import BOOL, F32, F64, INDEX
from vkplan.compiler.ir.expr import Checked, Const, Expr, Sum, SymbolRef, Var, lift
from vkplan.compiler.ir.named_sizes import NamedSize, unsettled_names
from vkplan.compiler.ir.opcodes import Op

Bound: TypeAlias = Fraction | float  # a float only if it is infinite

_ZERO, _ONE = Fraction(0), Fraction(1)


class NotLocal(Exception):
    """Its text completes "The node ..."."""


PLACE_OR_LENGTH = "depends on an element's place along it, or on its length"
SEES_ALL = "sees the whole of it"


class Trend(NamedTuple):
    """So much for each element from the start, so much for each from the end, and a rest within bounds.

    The rest repeats: it stays the same when either distance changes by the alignment.
    """

    per_start: Fraction
    per_end: Fraction
    low: Bound
    high: Bound

    @staticmethod
    def within(low: Bound, high: Bound) -> Trend:
        return Trend(_ZERO, _ZERO, low, high)

    @property
    def slopes(self) -> tuple[Fraction, Fraction]:
        return self.per_start, self.per_end

    @property
    def is_steady(self) -> bool:
        return not self.per_start and not self.per_end

    def plus(self, other: Trend) -> Trend:
        per_start, per_end = self.per_start + other.per_start, self.per_end + other.per_end
        return Trend(per_start, per_end, self.low + other.low, self.high + other.high)

    def minus(self, other: Trend) -> Trend:
        return self.plus(other.times(-1))

    def times(self, factor: Fraction | int) -> Trend:
        """The factor is not zero."""
        if factor == 1:
            return self
        return Trend(self.per_start * factor, self.per_end * factor, *sorted((self.low * factor, self.high * factor)))

    def shifted(self, amount: int) -> Trend:
        return self._replace(low=self.low + amount, high=self.high + amount)


UNKNOWN = Trend.within(-math.inf, math.inf)
_TRUTHS = {True: Trend.within(1, 1), False: Trend.within(0, 0), None: Trend.within(0, 1)}


class Zone:
    """The elements of one node in one part of the axis: near its start, near its end, or far from both.

    A comparison that grows with a distance is settled as it is when that is large, and the zone notes how large.
    """

    def __init__(self, symbol: SymbolRef, length: Trend, places: Mapping[Expr, Trend]) -> None:
        self._symbol, self.length = symbol, length
        self._known: dict[Expr, Trend] = {symbol: length.times(Fraction(1, symbol.symbol.multiple)), **places}
        self.alignment = symbol.symbol.multiple
        self.from_start: Bound = 0
        self.from_end: Bound = -math.inf
        self.least_length: Bound = 0

    def trend(self, expr: Expr) -> Trend:
        if (found := self._known.get(expr)) is None:
            is_unrelated = not expr.reads and self._symbol not in expr.variables
            found = self._known[expr] = _any_value_of(expr) if is_unrelated else self.derive(expr)
        return found

    def steady(self, expr: Expr) -> None:
        if not self.trend(expr).is_steady:
            raise NotLocal(PLACE_OR_LENGTH)

    def derive(self, expr: Expr) -> Trend:
        match expr:
            case Var():
                if not (extent := self.trend(lift(expr.extent))).is_steady:
                    raise NotLocal(SEES_ALL)
                return Trend.within(0, max(extent.high - 1, 0))
            case NamedSize():
                for each in unsettled_names(expr, self._known.__contains__):
                    self._known[each] = self.trend(each.definition)
                return self._known[expr]
            case Sum():
                total = Trend.within(expr.constant, expr.constant)
                for term, weight in zip(expr.args, expr.coefficients, strict=True):
                    total = total.plus(self.trend(term).times(weight))
                return total
            case Checked():
                self.steady(expr.args[0])
                return self.trend(expr.args[1])
            case _ if expr.op is Op.WHERE:
                return self._chosen(*expr.args)
        operands = [self.trend(arg) for arg in expr.args]
        if found := self._operation(expr, operands):
            return found
        if not all(operand.is_steady for operand in operands):
            raise NotLocal(PLACE_OR_LENGTH)
        return _any_value_of(expr)

    def _chosen(self, condition: Expr, then: Expr, otherwise: Expr) -> Trend:
        if (truth := self.trend(condition)).low == truth.high:
            return self.trend(then if truth.low else otherwise)
        a, b = self.trend(then), self.trend(otherwise)
        if a.slopes != b.slopes:
            raise NotLocal(PLACE_OR_LENGTH)
        return Trend(*a.slopes, min(a.low, b.low), max(a.high, b.high))

    def _operation(self, expr: Expr, operands: list[Trend]) -> Trend | None:
        """None for one that has no rule, and so may only have steady operands."""
        match expr.op, operands:
            case Op.AND | Op.OR, _:
                pick = min if expr.op is Op.AND else max
                return Trend.within(pick(each.low for each in operands), pick(each.high for each in operands))
            case Op.NOT, [a]:
                return _TRUTHS[True].minus(a)
            case _ if not expr.args or expr.args[0].dtype not in (INDEX, F32, F64):
                return None  # other integers wrap, and halves cannot count far
            case Op.ADD, [a, b]:
                return a.plus(b)
            case Op.SUB, [a, b]:
                return a.minus(b)
            case Op.MUL, [a, b] if factor := _fraction(expr.args[0]) or _fraction(expr.args[1]):
                return (b if _fraction(expr.args[0]) else a).times(factor)
            case Op.DIV | Op.EXACT_DIV, [a, _] if divisor := _fraction(expr.args[1]):
                return a.times(1 / divisor)
            case Op.FLOORDIV, [a, _] if divisor := _fraction(expr.args[1]):
                return self._rounded_down(a.times(1 / divisor), 1 - 1 / divisor)
            case Op.FLOOR, [a]:
                return self._rounded_down(a, _ONE)
            case Op.MOD, [a, _] if divisor := _fraction(expr.args[1]):
                self._align(a.times(1 / divisor))
                return Trend.within(0, divisor - 1)
            case Op.MOD, [a, b] if not b.is_steady:
                return self._wrapped(a, b)
            case Op.MIN | Op.MAX, [a, b]:
                return self._extreme(a, b, expr.op is Op.MAX)
            case Op.LT, [a, b] if expr.args[0].dtype is INDEX:
                return _TRUTHS[self._is_below(a, b)]
            case Op.EQ, [a, b] if a.slopes != b.slopes and expr.args[0].dtype is INDEX:
                self._is_below(a, b), self._is_below(b, a)
                return _TRUTHS[False]
            case Op.CAST, [a] if expr.dtype in (F32, F64) or (expr.dtype is INDEX and expr.args[0].op is Op.FLOOR):
                return a
        return None

    def _align(self, trend: Trend) -> None:
        """Have every cut change it by a whole number."""
        self.alignment = math.lcm(self.alignment, trend.per_start.denominator, trend.per_end.denominator)

    def _rounded_down(self, trend: Trend, most_lost: Fraction) -> Trend:
        self._align(trend)
        if trend.is_steady and math.isfinite(trend.high - trend.low):
            return Trend.within(math.floor(trend.low), math.floor(trend.high))
        return trend._replace(low=trend.low - most_lost)

    def _wrapped(self, value: Trend, period: Trend) -> Trend:
        """A remainder by a length, as a reflection has."""
        is_negative = self._is_below(value, zero := Trend.within(0, 0))
        if is_negative is False and self._is_below(value, period):
            return value
        if is_negative and self._is_below(turned := value.plus(period), zero) is False:
            return turned
        raise NotLocal(SEES_ALL)

    def _extreme(self, a: Trend, b: Trend, is_greatest: bool) -> Trend:
        if a.slopes == b.slopes:
            pick = max if is_greatest else min
            return Trend(*a.slopes, pick(a.low, b.low), pick(a.high, b.high))
        small, large = sorted((a, b), key=lambda each: each.slopes)
        self._need_nonnegative(large.minus(small))
        return large if is_greatest else small

    def _is_below(self, a: Trend, b: Trend) -> bool | None:
        """Of integers. None if that differs among the zone's elements, which it then does alike in every tile."""
        if (gap := b.minus(a)).is_steady:
            return True if gap.low > 0 else False if gap.high <= 0 else None
        is_below = max(gap.slopes) > 0
        self._need_nonnegative(gap.shifted(-1) if is_below else gap.times(-1))
        return is_below

    def _need_nonnegative(self, trend: Trend) -> None:
        if min(trend.slopes) < 0 or not math.isfinite(trend.low):  # as for a comparison with the middle
            raise NotLocal(PLACE_OR_LENGTH)
        if not trend.per_end:
            self.from_start = max(self.from_start, -trend.low / trend.per_start)
        elif not trend.per_start:
            self.from_end = max(self.from_end, -trend.low / trend.per_end)
        else:
            self.least_length = max(self.least_length, -trend.low / min(trend.slopes))
            if trend.per_end > trend.per_start:  # padding lies beyond the end, at a negative distance
                self.from_end = max(self.from_end, 0)


def _any_value_of(expr: Expr) -> Trend:
    if expr.dtype is INDEX:
        return Trend.within(expr.low, expr.high)
    if isinstance(expr, Const) and math.isfinite(expr.value):
        return Trend.within(Fraction(expr.value), Fraction(expr.value))
    return _TRUTHS[None] if expr.dtype is BOOL else UNKNOWN


def _fraction(expr: Expr) -> Fraction | None:
    return Fraction(expr.value) if isinstance(expr, Const) and math.isfinite(expr.value) else None
