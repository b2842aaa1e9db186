"""Conversions between number types."""

import ml_dtypes
import numpy as np
import onnx

from vkplan.compiler.frontend.analysis.folding import Dependence, dependence
from vkplan.compiler.frontend.analysis.static_values import static_value
from vkplan.compiler.frontend.ops.pointwise import for_rounding
from vkplan.compiler.frontend.registry import lowers
from vkplan.compiler.frontend.tensor import Tensor
from vkplan.compiler.ir import dtypes
from vkplan.compiler.ir.conditionals import clamp, minimum, where
from vkplan.compiler.ir.dtypes import F8_E8M0, F32, U32, DType, from_numpy
from vkplan.compiler.ir.expr import Expr, equal
from vkplan.compiler.ir.number_formats import (
    INFINITY,
    MAGNITUDE,
    MANTISSA_BITS,
    decode,
    encode,
    nearest_exponent,
)

_SATURATING = (dtypes.F8_E4M3FN, dtypes.F8_E4M3FNUZ, dtypes.F8_E5M2, dtypes.F8_E5M2FNUZ)


def element_type(code: int | str) -> DType:
    """The type that an attribute gives by its number in TensorProto or, in the first opsets, by its name."""
    number = onnx.TensorProto.DataType.Value(code) if isinstance(code, str) else code
    if number == onnx.TensorProto.STRING:
        raise NotImplementedError("tensors of strings are not supported")
    if number not in onnx.helper.get_all_tensor_dtypes():
        raise ValueError(f"{code} is not an element type")
    return from_numpy(onnx.helper.tensor_dtype_to_np_dtype(number))


def convert(x: Expr, dtype: DType, saturate: int = 1, round_mode: str = "up") -> Expr:
    """One element of a Cast."""
    if dtype is F8_E8M0:
        return _power_of_two(x.cast(F32), saturate, round_mode).cast(dtype)
    if saturate and dtype in _SATURATING:
        largest = float(ml_dtypes.finfo(dtype.numpy).max)  # type: ignore[no-untyped-call]
        x = clamp(x.cast(F32), -largest, largest)
    if x.dtype.is_float and dtype.bits < 8 and not dtype.is_float:
        return _to_few_bits(x, dtype)
    return x.cast(dtype)


def _to_few_bits(x: Expr, dtype: DType) -> Expr:
    """ONNX leaves a float out of range undefined, so this gives what its reference does.

    That is a cast by the installed ml_dtypes, which wraps before release 0.7 and gives zero from then on.
    """
    low, high = dtype.limits
    with np.errstate(invalid="ignore"):
        wraps = np.float32(low - 1).astype(dtype.numpy) != 0
    return (x if wraps else where((x > low - 1) & (x < high + 1), x, 0)).cast(dtype)


def _power_of_two(x: Expr, saturate: int, round_mode: str) -> Expr:
    magnitude = x.bitcast(U32) & MAGNITUDE
    fraction = (1 << MANTISSA_BITS) - 1
    exponents = {
        "up": where(magnitude <= 1 << MANTISSA_BITS - 1, 0, magnitude + fraction >> MANTISSA_BITS),
        "down": magnitude >> MANTISSA_BITS,
        "nearest": nearest_exponent(magnitude),
    }
    if round_mode not in exponents:
        raise ValueError(f"round_mode must be up, down or nearest, not '{round_mode}'")
    exponent = exponents[round_mode]
    if saturate:
        return decode(where(magnitude > INFINITY, 255, minimum(exponent, 254)), F8_E8M0)
    return decode(where(equal(magnitude, 0) | (magnitude > INFINITY), 255, exponent), F8_E8M0)


def _cast_to(x: Tensor, dtype: DType, saturate: int, round_mode: str) -> Tensor:
    if dtype is x.dtype:
        return x
    if dtype.is_float and dependence(x.value) is Dependence.SIZES:
        static_value(x)  # a fixed size from a shape that varies elsewhere, as in an attention's scale, is a constant
    source = x if dtype.is_float else for_rounding(x)
    return source.map(lambda value: convert(value, dtype, saturate, round_mode))


@lowers("Cast")
def cast(x: Tensor, *, to: int | str, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return _cast_to(x, element_type(to), saturate, round_mode)


@lowers("CastLike")
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return _cast_to(x, like.dtype, saturate, round_mode)


def _width(dtype: DType) -> int:
    return 6 if dtype in (dtypes.F6_E2M3, dtypes.F6_E3M2) else dtype.bits


@lowers("BitCast")
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    dtype = element_type(to)
    if _width(dtype) != _width(x.dtype):
        raise ValueError(f"{x.dtype} and {dtype} differ in width; use Cast to convert values")
    if dtype.bits >= 32:
        return x.map(lambda value: value.bitcast(dtype))
    return x.map(lambda value: decode(encode(value, x.dtype), dtype).cast(dtype))
