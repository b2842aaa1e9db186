"""Matrix products and convolutions of quantised operands. Integer sums are exact, in 32 bits."""

from typing import Any

from vkplan.compiler.frontend.ops.convolution import convolve
from vkplan.compiler.frontend.ops.linear import gemm, matmul
from vkplan.compiler.frontend.ops.quantisation import MICROSOFT, exact_div, quantise_dynamically, saturated
from vkplan.compiler.frontend.registry import lowers
from vkplan.compiler.frontend.tensor import Tensor, elementwise
from vkplan.compiler.ir.dtypes import F32, I32
from vkplan.compiler.ir.expr import Expr


def _along(values: Tensor, trailing: int) -> Tensor:
    """Scales or zero points, shaped to broadcast: a vector runs along the axis that has this many after it."""
    if values.size == 1:
        return values.reshape(())
    return values.reshape(values.shape + (1,) * trailing) if values.rank == 1 else values


def centred(x: Tensor, zero_point: Tensor | None, trailing: int) -> Tensor:
    """Float8 operands are summed as float32."""
    dtype = F32 if x.dtype.is_float else I32
    if zero_point is None:
        return x.cast(dtype)
    return elementwise(lambda value, zero: value.cast(dtype) - zero.cast(dtype), x, _along(zero_point, trailing))


def _joint(a_scale: Tensor, b_scale: Tensor) -> Tensor:
    return elementwise(lambda a, b: a.cast(F32) * b.cast(F32), a_scale, b_scale)


def _requantised(sums: Tensor, scale: Tensor, y_scale: Tensor, y_zero_point: Tensor) -> Tensor:
    def element(total: Expr, factor: Expr, zero: Expr) -> Expr:
        return saturated(total.cast(F32) * factor, zero, zero.dtype)

    factors = elementwise(lambda step, y_step: exact_div(step, y_step.cast(F32)), scale, _along(y_scale, 1))
    return elementwise(element, sums, factors, _along(y_zero_point, 1))


@lowers("MatMulInteger")
def matmul_integer(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    return matmul(centred(a, a_zero, 1), centred(b, b_zero, 0))


@lowers("QLinearMatMul")
def quantised_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    scale = _joint(_along(a_scale, 1), _along(b_scale, 0))
    return _requantised(matmul_integer(a, b, a_zero, b_zero), scale, y_scale, y_zero)


@lowers("ConvInteger")
def conv_integer(
    x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None, **geometry: Any
) -> Tensor:
    return convolve(centred(x, x_zero, 0), centred(w, w_zero, w.rank - 1), **geometry)


@lowers("QLinearConv")
def quantised_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    **geometry: Any,
) -> Tensor:
    sums, spatial = conv_integer(x, w, x_zero, w_zero, **geometry), x.rank - 2
    if bias is not None:
        sums += _along(bias, spatial)
    return _requantised(sums, _joint(_along(x_scale, 0), _along(w_scale, spatial)), y_scale, y_zero)


@lowers("QGemm", domain=MICROSOFT)
def quantised_gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    sums = gemm(centred(a, a_zero, 0), centred(b, b_zero, 1 if transB else 0), c, transA=transA, transB=transB)
    scale = _joint(_along(a_scale, 0) * alpha, _along(b_scale, 0))
    if y_scale is None or y_zero is None:
        return sums.cast(F32) * scale
    return _requantised(sums, scale, y_scale, y_zero)


@lowers("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    product = matmul_integer(a, b, a_zero, b_zero).cast(F32) * _joint(_along(a_scale, 0), _along(b_scale, 0))
    return (product if bias is None else product + bias.cast(F32)).cast(a_scale.dtype)


@lowers("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamically_quantised_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    quantised, a_scale, a_zero = quantise_dynamically(a)
    return matmul_integer_to_float(quantised, b, a_scale, b_scale, a_zero, b_zero, bias)
