"""The layers that onnxruntime's optimiser fuses. They are taken apart again, for our own fusion to put together."""

from collections.abc import Callable
from typing import Any

from vkplan.compiler.frontend.ops.activations import gelu, swish
from vkplan.compiler.frontend.ops.attention import mask_reader, require_shape
from vkplan.compiler.frontend.ops.convolution import conv
from vkplan.compiler.frontend.ops.gather import checked_index
from vkplan.compiler.frontend.ops.linear import gemm, matmul
from vkplan.compiler.frontend.ops.named_activations import named_activation, parameters_of
from vkplan.compiler.frontend.ops.normalisation import layer_norm, layer_normalization, rms_norm
from vkplan.compiler.frontend.ops.reduction import average, widened
from vkplan.compiler.frontend.registry import lowers, pointwise
from vkplan.compiler.frontend.tensor import Tensor, compute, reduction, require
from vkplan.compiler.ir.dtypes import F32, I32, INDEX
from vkplan.compiler.ir.expr import Expr, apply, const, equal, lift
from vkplan.compiler.ir.indexing import Index
from vkplan.compiler.ir.opcodes import Op

MICROSOFT = "com.microsoft"


def _plus(x: Tensor, term: Tensor | None) -> Tensor:
    return x if term is None else x + term.cast(x.dtype)


@lowers("Gelu", "BiasGelu", domain=MICROSOFT)
def bias_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return _plus(x, bias).map(gelu)


@lowers("FastGelu", domain=MICROSOFT)
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return _plus(x, bias).map(lambda x: gelu(x, approximate="tanh"))


@pointwise("QuickGelu", domain=MICROSOFT)
def quick_gelu(x: Expr, *, alpha: float = 1.702) -> Expr:
    return swish(x, alpha=alpha)


@lowers("BiasSplitGelu", domain=MICROSOFT)
def bias_split_gelu(x: Tensor, bias: Tensor) -> Tensor:
    require(equal(x.shape[-1] % 2, 0), f"cannot halve the last axis of {list(x.shape)}")
    both, half = x + bias, x.shape[-1] // 2
    return compute([*x.shape[:-1], half], lambda i: both[i] * gelu(both[(*i[:-1], half + i[-1])]))


@lowers("BiasAdd", domain=MICROSOFT)
def bias_add(x: Tensor, bias: Tensor, skip: Tensor) -> Tensor:
    return x + bias + skip


@lowers("SimplifiedLayerNormalization")
def simplified_layer_norm(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Tensor, Tensor]:
    power = average(range(x.axis(axis), x.rank), lambda x: x * x, widened(x))
    inverse = power.map(lambda power: apply(Op.RSQRT, power + epsilon).cast(F32))
    return rms_norm(x, scale, axis=axis, epsilon=epsilon), inverse


@lowers("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_norm(
    x: Tensor,
    skip: Tensor,
    gain: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, ...]:
    summed = _plus(_plus(widened(x), bias), skip)
    y, mean, inverse = layer_normalization(summed, gain, shift, epsilon=epsilon)
    return y.cast(x.dtype), mean, inverse, summed.cast(x.dtype)


@lowers("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_simplified_layer_norm(
    x: Tensor, skip: Tensor, gain: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor, ...]:
    summed = _plus(_plus(widened(x), bias), skip)
    y, inverse = simplified_layer_norm(summed, gain, epsilon=epsilon)
    return y.cast(x.dtype), compute(inverse.shape, lambda i: const(0, F32)), inverse, summed.cast(x.dtype)


@lowers("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_norm(
    tokens: Tensor,
    segments: Tensor | None,
    token_table: Tensor,
    position_table: Tensor,
    segment_table: Tensor | None,
    gain: Tensor,
    shift: Tensor,
    mask: Tensor | None = None,
    positions: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    batch, length = tokens.shape
    lookups: list[tuple[str, Tensor, Callable[[Index], Expr]]] = [("a token", token_table, tokens.__getitem__)]
    if positions is None:
        limit = position_table.shape[0]
        require(lift(length) <= limit, f"a sequence of {length} is longer than the {limit} position embeddings")
    position = (lambda i: i[1]) if positions is None else mask_reader("position_ids", positions, tokens.shape)
    lookups.append(("a position", position_table, position))
    if segments is not None and segment_table is not None:
        require_shape("segment_ids", segments, tokens.shape)
        lookups.append(("a segment", segment_table, segments.__getitem__))
    elif segments is not None or segment_table is not None:
        raise ValueError("segment_ids and segment_embedding must be given together")
    for name, table, _ in lookups:
        require_shape(f"the table for {name}", table, (table.shape[0], gain.size))

    def embedded(i: Index) -> Expr:
        rows = (
            table[checked_index(row(i[:2]).cast(INDEX), table.shape[0], name), i[2]] for name, table, row in lookups
        )
        return sum(rows, const(0, token_table.dtype))

    summed = compute([batch, length, gain.size], embedded)
    if mask is None:
        counts = compute([batch], lambda i: const(0, I32))
    else:
        require_shape("the mask", mask, tokens.shape)
        counts = reduction(Op.ADD, [batch], [length], lambda i, r: equal(mask[i + r], 1).cast(I32))
    return layer_norm(summed, gain, shift, epsilon=epsilon), counts, summed


@lowers("FusedConv", domain=MICROSOFT)
def fused_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: tuple[float, ...] = (),
    **attributes: Any,
) -> Tensor:
    y = _plus(conv(x, w, bias, **attributes), residual)
    return y.map(named_activation(activation, *activation_params)) if activation else y


@lowers("FusedGemm", domain=MICROSOFT)
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **attributes: Any,
) -> Tensor:
    y = gemm(a, b, c, **attributes)
    if not activation:
        return y
    values = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    return y.map(named_activation(activation, *map(values.get, parameters_of(activation))))


def _arranged(x: Tensor, transposed: int, batch_in_middle: int) -> Tensor:
    if x.rank < 2:
        return x
    *batch, row, column = [*range(1, x.rank - 1), 0, x.rank - 1] if batch_in_middle else range(x.rank)
    return x.transpose([*batch, column, row] if transposed else [*batch, row, column])


@lowers("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    return matmul(_arranged(a, transA, transBatchA), _arranged(b, transB, transBatchB)) * alpha
