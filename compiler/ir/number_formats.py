"""Between a number and the bits that store it, as expressions over 32-bit words.

Nothing here needs a device feature or depends on its rounding of conversions.
"""

from dataclasses import dataclass
from functools import cache

import ml_dtypes
import numpy as np

from vkplan.compiler.ir.conditionals import maximum, minimum, where
from vkplan.compiler.ir.dtypes import BF16, BOOL, F8_E8M0, F32, I32, U32, DType
from vkplan.compiler.ir.expr import Expr, apply, const, equal
from vkplan.compiler.ir.opcodes import Op

# Fields of a float32.
MANTISSA_BITS = 23
MAGNITUDE = 0x7FFFFFFF
INFINITY = 0x7F800000
QUIET_NAN = 0x7FC00000
_BIAS = 127
_LEAST_E8M0 = 1 << MANTISSA_BITS - 1  # 2 ** -127 is subnormal


@dataclass(frozen=True)
class _Minifloat:
    """A format of sign, exponent and mantissa. A code is the last two."""

    code_bits: int
    dropped_bits: int  # of a float32's mantissa
    bias: int
    largest: int  # the code of the largest finite number
    has_infinity: bool
    has_nan: bool

    @property
    def sign(self) -> int:
        return 1 << self.code_bits

    @property
    def nan_is_negative_zero(self) -> bool:
        return self.has_nan and self.largest + 1 == self.sign

    @property
    def rebias(self) -> int:
        return _BIAS - self.bias << MANTISSA_BITS

    @property
    def subnormal_step(self) -> float:
        return 2.0 ** (1 - self.bias - MANTISSA_BITS + self.dropped_bits)


@cache
def _minifloat(dtype: DType) -> _Minifloat:
    facts = ml_dtypes.finfo(dtype.numpy)  # type: ignore[no-untyped-call]
    overflow = float(np.array(np.inf, np.float32).astype(dtype.numpy))
    return _Minifloat(
        code_bits=facts.nexp + facts.nmant,
        dropped_bits=MANTISSA_BITS - facts.nmant,
        bias=1 - facts.minexp,
        largest=int(np.array(facts.max, dtype.numpy).view(f"u{dtype.numpy.itemsize}")),
        has_infinity=bool(np.isinf(overflow)),
        has_nan=not np.isfinite(overflow),
    )


def decode(bits: Expr, dtype: DType) -> Expr:
    """The number, in its register type, that is stored in the low bits of a word whose other bits are zero."""
    if dtype is BOOL:
        return ~equal(bits, 0)
    if dtype.kind == "uint":
        return bits
    if dtype.kind == "int":
        return (bits << 32 - dtype.bits).bitcast(I32) >> 32 - dtype.bits
    if dtype in (F32, BF16):
        return (bits << 32 - dtype.bits).bitcast(F32)
    if dtype is F8_E8M0:
        return where(equal(bits, 255), QUIET_NAN, maximum(bits << MANTISSA_BITS, _LEAST_E8M0)).bitcast(F32)
    return _decode_minifloat(bits, _minifloat(dtype)).bitcast(F32)


def _decode_minifloat(bits: Expr, form: _Minifloat) -> Expr:
    code = bits & form.sign - 1
    fields = code << form.dropped_bits
    subnormal = (code.cast(F32) * form.subnormal_step).bitcast(U32)
    magnitude = where(fields < 1 << MANTISSA_BITS, subnormal, fields + form.rebias)
    if form.nan_is_negative_zero:
        magnitude = where(equal(bits, form.sign), QUIET_NAN, magnitude)
    elif form.has_nan:
        magnitude = where(code > form.largest, fields | INFINITY, magnitude)
    return magnitude | (bits & form.sign) << 31 - form.code_bits


def encode(x: Expr, dtype: DType) -> Expr:
    """A word with `x` in its low bits. Integers wrap; floats round to even and do not saturate."""
    x = x.cast(dtype.register)
    if dtype is BOOL:
        return where(x, const(1, U32), 0)
    word = x.bitcast(U32)
    if dtype.bits == 32:
        return word
    if not dtype.is_float:
        return word & (1 << dtype.bits) - 1
    if dtype is F8_E8M0:
        return where(equal(word, 0) | (word >= INFINITY), 255, nearest_exponent(word))
    return _encode_minifloat(x, _minifloat(dtype))


def nearest_exponent(magnitude: Expr) -> Expr:
    """The biased exponent of the power of two nearest to a float32's bits. Ties go up."""
    return where(magnitude < _LEAST_E8M0 * 3 // 2, 0, magnitude + _LEAST_E8M0 >> MANTISSA_BITS)


def _encode_minifloat(x: Expr, form: _Minifloat) -> Expr:
    word = x.bitcast(U32)
    magnitude = word & MAGNITUDE
    truncated = magnitude >> form.dropped_bits
    under_half = (1 << form.dropped_bits - 1) - 1
    code = magnitude - form.rebias + under_half + (truncated & 1) >> form.dropped_bits
    if form.rebias:
        subnormal = apply(Op.ROUND, abs(x) * (1 / form.subnormal_step)).cast(U32)
        code = where(magnitude < form.rebias + (1 << MANTISSA_BITS), subnormal, code)
    code = minimum(code, form.largest + form.has_nan)  # the next code is infinity or else NaN
    if form.has_infinity:  # a NaN keeps its payload, so that BitCast loses nothing
        code = where(magnitude > INFINITY, maximum(truncated & form.sign - 1, form.largest + 2), code)
    elif not form.has_nan:
        code = where(magnitude > INFINITY, 0, code)
    signed = code | word >> 31 - form.code_bits & form.sign
    return where(equal(code, 0), 0, signed) if form.nan_is_negative_zero else signed


def round_to(x: Expr, dtype: DType) -> Expr:
    """The float32 that a cast to a narrower float type leaves."""
    return decode(encode(x, dtype), dtype)
