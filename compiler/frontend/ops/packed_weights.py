"""onnxruntime's operators on weights of a few bits, with a scale for each block. They are unpacked as they are read."""

import numpy as np

from vkplan.compiler.frontend.ops.attention import require_shape
from vkplan.compiler.frontend.ops.gather import gather
from vkplan.compiler.frontend.ops.linear import matmul
from vkplan.compiler.frontend.ops.quantisation import MICROSOFT, dequantise
from vkplan.compiler.frontend.ops.shapes import filled, replaced
from vkplan.compiler.frontend.registry import lowers
from vkplan.compiler.frontend.tensor import Tensor, broadcast_shape, compute, constant, require
from vkplan.compiler.ir.conditionals import checked, clamp
from vkplan.compiler.ir.dtypes import INDEX, U8
from vkplan.compiler.ir.expr import Dim, Expr, const, equal
from vkplan.compiler.ir.indexing import Index, ceil_div
from vkplan.compiler.ir.quantised import Field

# What the sixteen codes of bitsandbytes stand for. NF4's are quantiles of a normal distribution.
_FP4 = np.outer([1, -1], [0, 1 / 16, 8, 12, 4, 6, 2, 3]).ravel() / 12
_NF4 = np.concatenate(
    [
        [-1, -0.69619280, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.091050036, 0],
        [0.079580300, 0.16093020, 0.24611230, 0.33791524, 0.44070983, 0.56261700, 0.72295684, 1],
    ]
)


def _field(packed: Tensor, index: Index, bits: int) -> Expr:
    """From bytes along the last axis that are filled from their low bits."""
    per_byte, (*row, position) = 8 // bits, index
    return Field.at(packed[(*row, position // per_byte)], position % per_byte, bits).code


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
            return _field(zero_points, (n, block(k)), bits).cast(a.dtype)
        return zero_points[n, block(k)].cast(a.dtype)

    def weight(i: Index) -> Expr:
        k, n = i
        return (_field(codes, (n, k), bits).cast(a.dtype) - zero(n, k)) * steps[n, block(k)].cast(a.dtype)

    product = matmul(a, compute((K, N), weight))
    return product if bias is None else product + bias


@lowers("MatMulBnb4", domain=MICROSOFT)
def matmul_bitsandbytes(
    a: Tensor,
    b: Tensor,
    peaks: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
    training_mode: int = 0,
) -> Tensor:
    """Blocks run on across the rows, and a byte is filled from its high bits."""
    if quant_type not in (0, 1) or block_size < 1:
        raise ValueError("quant_type must be 0 (FP4) or 1 (NF4), and block_size positive")
    levels = constant(_NF4 if quant_type else _FP4, a.dtype)
    codes, steps = b.reshape((ceil_div(N * K, 2),)), peaks.reshape((ceil_div(N * K, block_size),))

    def weight(i: Index) -> Expr:
        position = i[0] * K + i[1]
        code = _field(codes, (position // 2 * 2 + 1 - position % 2,), 4).cast(INDEX)
        return levels[clamp(code, 0, 15)] * steps[position // block_size].cast(a.dtype)

    weights = compute((N, K), weight)
    return matmul(a, weights.transpose([1, 0]) if transB else weights)


def _unpacked(name: str, packed: Tensor, shape: tuple[Dim, ...], bits: int) -> Tensor:
    require_shape(name, packed, (*shape[:-1], ceil_div(shape[-1] * bits, 8)))
    return compute(shape, lambda i: _field(packed, i, bits))


@lowers("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantised(
    table: Tensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
) -> Tensor:
    axis = table.axis(quantize_axis)
    if table.dtype is U8:
        if bits not in (2, 4, 8):
            raise ValueError(f"bits must be 2, 4 or 8, not {bits}")
        table = _unpacked("data", table, (*table.shape[:-1], table.shape[-1] * 8 // bits), bits)
        if zero_points is None:
            zero_points = filled((), const(1 << bits - 1, U8))
        else:
            zero_points = _unpacked("zero_points", zero_points, scales.shape, bits)
    block_size = block_size or int(table.shape[axis])
    if table.dtype.is_float:  # their scales may be shared along the other axes
        blocks = replaced(table.shape, axis, ceil_div(table.shape[axis], block_size))
        scales = compute(broadcast_shape(blocks, scales.shape), scales.broadcast_at)
    return gather(dequantise(table, scales, zero_points, axis=axis, block_size=block_size), indices, axis=gather_axis)
