"""Turning tensor arithmetic on sizes into index arithmetic, which the host can do and the algebra can compare."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from vkplan.compiler.ir.conditionals import where
from vkplan.compiler.ir.dtypes import BOOL, INDEX
from vkplan.compiler.ir.enumeration import at_every_size
from vkplan.compiler.ir.expr import Const, Dim, Expr, Sum, SymbolRef, apply, equal, lift
from vkplan.compiler.ir.named_sizes import NamedSize, shortened
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.rewriting import rebuild, walk

_EXACT = 2**23  # float32 holds every integer up to here, and a quotient of two never rounds across a third


@dataclass(frozen=True)
class _Ratio:
    """A number as a quotient of indices. Truth values keep their own type, over 1."""

    top: Expr
    bottom: Expr  # positive
    proved: bool = True  # that the float arithmetic so far gave just this, or this rounded by its last division

    @property
    def exact(self) -> bool:
        return self.proved and isinstance(self.bottom, Const) and int(self.bottom).bit_count() == 1

    def floor(self) -> Expr:
        return self.top // self.bottom

    def ceil(self) -> Expr:
        return (self.top + self.bottom - 1) // self.bottom

    def trunc(self) -> Expr:
        return where(self.top < 0, self.ceil(), self.floor())


_ONE = lift(1)


def as_formula(expr: Expr, bound: Mapping[Expr, Dim] | None = None) -> Expr | None:
    """An integer as an index, or a truth value as a fact about indices, in only the operations that a plan has.

    `bound` gives the parts that have already become sizes.
    """
    done: dict[Expr, _Ratio | None] = {}
    for part in walk([expr]):
        args = [ratio for arg in part.args if (ratio := done[arg]) is not None]
        if bound and part in bound:
            done[part] = _Ratio(lift(bound[part]), _ONE)
        else:
            done[part] = _fitting(part, _convert(part, args)) if len(args) == len(part.args) else None
    ratio = done[expr]
    if ratio is None or ratio.bottom != 1:
        return None
    return ratio.top if ratio.proved or _agree(expr, ratio.top) else None


def _fitting(part: Expr, ratio: _Ratio | None) -> _Ratio | None:
    """Refuse an integer that may wrap, and doubt a float that may round."""
    if ratio is None:
        return None
    ratio = _Ratio(shortened(ratio.top), shortened(ratio.bottom), ratio.proved)
    if part.dtype in (BOOL, INDEX):
        return ratio
    if part.dtype.is_float:
        small = max(-ratio.top.low, ratio.top.high, ratio.bottom.high) <= _EXACT and part.dtype.bits >= 32
        return _Ratio(ratio.top, ratio.bottom, ratio.proved and small)
    low, high = part.dtype.limits
    return ratio if low <= ratio.top.low and ratio.top.high <= high else None


def _convert(part: Expr, args: list[_Ratio]) -> _Ratio | None:
    if isinstance(part, Const) and part.dtype.is_float:
        if not math.isfinite(part.value):
            return None
        near = Fraction(part.value).limit_denominator(4096)
        return _Ratio(lift(near.numerator), lift(near.denominator), near == part.value)
    if isinstance(part, Const | SymbolRef | NamedSize):
        return _Ratio(part if part.dtype in (BOOL, INDEX) else lift(int(part)), _ONE)
    if any(each.dtype.is_float for each in (part, *part.args)):
        return _of_floats(part, args)
    top = _of_integers(part, [arg.top for arg in args])
    return None if top is None else _Ratio(top, _ONE, all(arg.proved for arg in args))


def _of_integers(part: Expr, args: list[Expr]) -> Expr | None:
    if isinstance(part, Sum):
        return rebuild(part, tuple(args))
    match part.op, args:
        case Op.CAST, [x] if x.dtype is BOOL:
            return where(x, 1, 0)
        case Op.CAST, [x]:
            return ~equal(x, 0) if part.dtype is BOOL else x
        case Op.EQ, [a, b] if a.dtype is BOOL:
            return (a & b) | (~a & ~b)
        case Op.MIN | Op.MAX, [a, b] if a.dtype is BOOL:
            return a & b if part.op is Op.MIN else a | b
        case Op.DIV | Op.FMOD | Op.FLOOR_MOD, [a, b] if b.low >= 0 or b.high < 0:
            quotient = _Ratio(a, b) if b.low >= 0 else _Ratio(-a, -b)
            if part.op is Op.DIV:
                return quotient.trunc()
            return a - b * quotient.trunc() if part.op is Op.FMOD else (a % b if b.low >= 0 else -(-a % -b))
        case Op.SIGN, [x]:
            return where(x < 0, -1, where(x > 0, 1, 0))
        case Op.PRODUCT | Op.FLOORDIV | Op.MOD | Op.AND | Op.OR | Op.NOT | Op.WHERE, _:
            return rebuild(part, tuple(args))
        case Op.ADD | Op.SUB | Op.MUL | Op.NEG | Op.ABS | Op.MIN | Op.MAX | Op.LT | Op.LE | Op.EQ, _ if (
            args[0].dtype is INDEX
        ):
            return apply(part.op, *args)
    return None


def _of_floats(part: Expr, args: list[_Ratio]) -> _Ratio | None:
    exact = all(arg.exact for arg in args)
    match part.op, args:
        case Op.CAST, [x] if x.top.dtype is BOOL:
            return _Ratio(where(x.top, 1, 0), _ONE, x.proved)
        case Op.CAST, [x] if part.dtype is BOOL:
            return _Ratio(~equal(x.top, 0), _ONE, x.proved)
        case Op.CAST, [x]:
            return x if part.dtype.is_float else _Ratio(x.trunc(), _ONE, x.proved)
        case Op.FLOOR, [x]:
            return _Ratio(x.floor(), _ONE, x.proved)
        case Op.CEIL, [x]:
            return _Ratio(x.ceil(), _ONE, x.proved)
        case Op.TRUNC, [x]:
            return _Ratio(x.trunc(), _ONE, x.proved)
        case Op.NEG | Op.ABS, [x]:
            return _Ratio(apply(part.op, x.top), x.bottom, x.proved)
        case Op.MUL, [a, b]:
            return _reduced(a.top * b.top, a.bottom * b.bottom, exact)
        case Op.DIV | Op.EXACT_DIV, [a, b] if b.top.low > 0:
            return _reduced(a.top * b.bottom, a.bottom * b.top, exact)
        case Op.ADD | Op.SUB | Op.MIN | Op.MAX, [a, b]:
            return _reduced(apply(part.op, a.top * b.bottom, b.top * a.bottom), a.bottom * b.bottom, exact)
        case Op.LT | Op.LE | Op.EQ, [a, b]:
            return _Ratio(apply(part.op, a.top * b.bottom, b.top * a.bottom), _ONE, exact)
        case Op.WHERE, [test, a, b]:
            return _reduced(where(test.top, a.top * b.bottom, b.top * a.bottom), a.bottom * b.bottom, exact)
    return None


def _reduced(top: Expr, bottom: Expr, proved: bool) -> _Ratio:
    return _Ratio(top // bottom, _ONE, proved) if top % bottom == 0 else _Ratio(top, bottom, proved)


def _agree(expr: Expr, formula: Expr) -> bool:
    """Whether the two are equal at every size. Rounding often, but not always, leaves floor(n * 0.3) as 3n // 10."""
    tables = at_every_size([expr, formula])
    return tables is not None and np.array_equal(tables[0], tables[1])
