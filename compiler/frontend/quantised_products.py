"""Matrix products and convolutions of quantised operands. Integer sums are exact, in 32 bits."""

from typing import Any

from vkplan.compiler.frontend.convolution import convolve
from vkplan.compiler.frontend.linear import gemm, matmul
from vkplan.compiler.frontend.quantisation import MICROSOFT, exact_div, quantise_dynamically, saturated
from vkplan.compiler.frontend.registry import lowers
from vkplan.compiler.frontend.tensor import Tensor, compute, elementwise, require
from vkplan.compiler.ir.dtypes import F32, I32, INDEX, U8, U32
from vkplan.compiler.ir.expr import Expr, checked, clamp, const, equal
from vkplan.compiler.ir.indexing import Index, ceil_div


def _along(values: Tensor, trailing: int) -> Tensor:
    """Scales or zero points, shaped to broadcast: a vector runs along the axis that has this many after it."""
    if values.size == 1:
        return values.reshape(())
    return values.reshape(values.shape + (1,) * trailing) if values.rank == 1 else values


def _centred(x: Tensor, zero_point: Tensor | None, trailing: int) -> Tensor:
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
    return matmul(_centred(a, a_zero, 1), _centred(b, b_zero, 0))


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
    return convolve(_centred(x, x_zero, 0), _centred(w, w_zero, w.rank - 1), **geometry)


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
    sums = gemm(_centred(a, a_zero, 0), _centred(b, b_zero, 1 if transB else 0), c, transA=transA, transB=transB)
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


def _field(packed: Tensor, row: Expr, position: Expr, bits: int) -> Expr:
    """From rows of bytes that are filled from their low bits."""
    per_byte = 8 // bits
    return (packed[row, position // per_byte].cast(U32) >> (position % per_byte * bits).cast(U32)) & (1 << bits) - 1


@lowers("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    block_of: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Tensor:
    """`accuracy_level` only permits a rougher answer, and so is not used."""
    if bits not in (2, 4, 8) or weight_prepacked:
        raise NotImplementedError("only weights of 2, 4 or 8 bits, not prepacked for another engine, are supported")
    blocks = ceil_div(K, block_size)
    codes, steps = b.reshape((N, blocks * block_size * bits // 8)), scales.reshape((N, blocks))
    if zero_points is not None:
        zero_points = zero_points.reshape((N, ceil_div(blocks * bits, 8) if zero_points.dtype is U8 else blocks))

    def block(k: Expr) -> Expr:
        if block_of is None:
            return k // block_size
        require(block_of.size >= K, f"g_idx must have {K} elements")
        given = block_of[k].cast(INDEX)
        inside = clamp(given, 0, blocks - 1)
        return checked(equal(given, inside), inside, "MatMulNBits: g_idx names a block that does not exist")

    def zero(n: Expr, k: Expr) -> Expr:
        if zero_points is None:
            return const(1 << bits - 1, a.dtype)
        if zero_points.dtype is U8:
            return _field(zero_points, n, block(k), bits).cast(U8).cast(a.dtype)
        return zero_points[n, block(k)].cast(a.dtype)

    def weight(i: Index) -> Expr:
        k, n = i
        return (_field(codes, n, k, bits).cast(U8).cast(a.dtype) - zero(n, k)) * steps[n, block(k)].cast(a.dtype)

    product = matmul(a, compute((K, N), weight))
    return product if bias is None else product + bias
