"""Quantising and dequantising as expressions: how each is written, and how a pass knows one again."""

from typing import NamedTuple

from vkplan.compiler.ir.conditionals import where, within_choices
from vkplan.compiler.ir.dtypes import BF16, F16, F32, I8, I32, U8, DType
from vkplan.compiler.ir.expr import Const, Expr, apply, const
from vkplan.compiler.ir.opcodes import Op

BYTES = (I8, U8)
ZERO: Expr = const(0, I32)
ONE: Expr = const(1, F32)


class Quantiser(NamedTuple):
    """The code that is nearest to so many float32 `steps` from the int32 `zero`."""

    steps: Expr
    zero: Expr
    dtype: DType

    @property
    def centred(self) -> Expr:
        low, high = ((end - self.zero).cast(F32) for end in self.dtype.limits)
        return apply(Op.SATURATE, self.steps, low, high)

    @property
    def code(self) -> Expr:
        return (self.centred + self.zero).cast(self.dtype)

    @staticmethod
    def of(x: Expr) -> "Quantiser | None":
        """The one to a byte whose code this is."""
        if x.op is not Op.CAST or x.dtype not in BYTES:
            return None
        centred, zero = x.args[0].args if x.args[0].op is Op.ADD else (x.args[0], ZERO)
        if centred.op is not Op.SATURATE:
            return None
        found = Quantiser(centred.args[0], zero, x.dtype)
        return found if found.code is x else None


class Dequantised(NamedTuple):
    """The number `(codes - zero) * scale`. The first two are int32, and the codes lie in the range of `dtype`."""

    codes: Expr
    zero: Expr
    scale: Expr
    dtype: DType

    @property
    def signed(self) -> "Dequantised":
        shift = 128 * (self.dtype is U8)
        return Dequantised(within_choices(self.codes, lambda code: code - shift), self.zero - shift, self.scale, I8)

    def as_type(self, dtype: DType) -> Expr:
        if not dtype.is_float:
            return self.codes - self.zero
        return ((self.codes.cast(F32) - self.zero.cast(F32)) * self.scale).cast(dtype)

    @staticmethod
    def of(x: Expr) -> "Dequantised | None":
        """A float or an int32, if it is made from bytes of one scale and zero point. Zeros may pad them."""
        if x.op is Op.WHERE:
            return _chosen(x)
        if x.op is Op.CAST and x.dtype.is_float and x.args[0].dtype.is_float and x.dtype.bits >= 16:
            return Dequantised.of(x.args[0])
        centred, scale = x.args if x.op is Op.MUL and x.dtype.is_float else (x, ONE)
        codes, zero = centred.args if centred.op is Op.SUB else (centred, ZERO)
        if (stored := _widened(codes)) is None or (whole := _zero_point(zero, stored.dtype)) is None:
            return None
        return Dequantised(within_choices(stored, lambda code: code.cast(I32)), whole, scale.cast(F32), stored.dtype)


def _chosen(x: Expr) -> Dequantised | None:
    test, *sides = x.args
    found = [Dequantised.of(side) for side in sides]
    if (known := found[0] or found[1]) is None:
        return None
    codes = []
    for side, each in zip(sides, found, strict=True):
        if each and each[1:] == known[1:]:
            codes.append(each.codes)
        elif side is const(0, side.dtype):
            codes.append(known.zero)
        else:
            return None
    return known._replace(codes=where(test, *codes))


def _widened(x: Expr) -> Expr | None:
    """The byte that this is a copy of, in a type that holds it exactly."""
    if x.op is not Op.CAST or x.dtype not in (I32, F32, F16, BF16):
        return None
    return x.args[0] if x.args[0].dtype in BYTES else _widened(x.args[0])


def _zero_point(x: Expr, dtype: DType) -> Expr | None:
    """As an int32, if it is plainly a code of this type."""
    if isinstance(x, Const):
        return const(x.value, I32) if dtype.limits[0] <= x.value <= dtype.limits[1] and x.value % 1 == 0 else None
    shifted = x.args[0] if x.op is Op.CAST and x.dtype is F32 else x
    if shifted.op is Op.SUB and shifted.dtype is I32 and shifted.args[1] == 128:  # as `signed` leaves it
        return shifted if dtype is I8 and _zero_point(shifted.args[0], U8) is not None else None
    return stored.cast(I32) if (stored := _widened(x)) is not None and stored.dtype is dtype else None


def without_round_trip(x: Expr) -> Expr | None:
    """A rule for `rewriting`: a code less its zero point needs neither the zero point nor the byte."""
    codes, zero = x.args if x.op is Op.SUB else (x, ZERO)
    if (stored := _widened(codes)) is None or (quantiser := Quantiser.of(stored)) is None:
        return None
    return quantiser.centred.cast(x.dtype) if _zero_point(zero, stored.dtype) is quantiser.zero else None


def is_unchanged(quantiser: Quantiser, source: Dequantised) -> bool:
    """Whether it gives back the very codes of the source, which is what its steps divide."""
    step = quantiser.steps.args[1] if quantiser.steps.op is Op.EXACT_DIV else ONE
    is_ordinary = isinstance(step, Const) and 2.0**-100 < step.value < 2.0**100
    return is_ordinary and (source.zero, source.scale, source.dtype) == (quantiser.zero, step, quantiser.dtype)


def dividend_of(quantiser: Quantiser) -> Expr:
    return quantiser.steps.args[0] if quantiser.steps.op is Op.EXACT_DIV else quantiser.steps
