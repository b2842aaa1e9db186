"""onnxruntime's attention operators."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from vkplan.compiler.frontend.ops.attention import (
    PerScore,
    Scores,
    join_heads,
    mask_reader,
    require_shape,
    split_heads,
    weighted_sum,
    with_past,
)
from vkplan.compiler.frontend.ops.linear import matmul
from vkplan.compiler.frontend.ops.movement import concat
from vkplan.compiler.frontend.ops.quantised_products import matmul_integer_to_float
from vkplan.compiler.frontend.ops.reduction import softmax
from vkplan.compiler.frontend.ops.shared_buffers import SharedBuffer
from vkplan.compiler.frontend.registry import lowers
from vkplan.compiler.frontend.tensor import Tensor, compute, require
from vkplan.compiler.ir.conditionals import where
from vkplan.compiler.ir.dtypes import INDEX
from vkplan.compiler.ir.expr import Dim, Expr, any_of, const, equal
from vkplan.compiler.ir.indexing import Index, Shape

MICROSOFT = "com.microsoft"


def refuse(**features: object) -> None:
    if used := [name for name, value in features.items() if value]:
        raise NotImplementedError(f"{' and '.join(used)} {'is' if len(used) == 1 else 'are'} not supported")


def split_columns(x: Tensor, widths: Sequence[Dim]) -> list[Tensor]:
    """Consecutive parts of the last axis."""
    require(equal(x.shape[-1], sum(widths)), f"cannot split {list(x.shape)} into parts of {list(widths)}")

    def part(start: Dim, width: Dim) -> Tensor:
        return compute([*x.shape[:-1], width], lambda i: x[(*i[:-1], start + i[-1])])

    return [part(sum(widths[:n]), width) for n, width in enumerate(widths)]


def _kept_keys(mask: Tensor, shape: Shape) -> PerScore:
    """A padding mask: flags for each key, or where each sequence ends and then, optionally, where it starts."""
    batch, _, queries, keys = shape
    if mask.rank in (2, 3):
        flags = mask_reader("the mask", mask, (batch, keys) if mask.rank == 2 else (batch, queries, keys))
        return lambda i: flags((i[0], i[3]) if mask.rank == 2 else (i[0], i[2], i[3])) > 0
    if mask.rank != 1:
        raise NotImplementedError(f"a mask of rank {mask.rank} is not supported")
    has_starts = equal(mask.size, 2 * batch)
    require(any_of([equal(mask.size, batch), has_starts]), "a mask of rank 1 must hold one or two numbers a sequence")
    return lambda i: (i[3] < mask[i[0]].cast(INDEX)) & (i[3] >= where(has_starts, mask[batch + i[0]].cast(INDEX), 0))


def _padded_logits(
    scores: Scores,
    mask: Tensor | None,
    bias: Tensor | None,
    *,
    causal_from: Dim | None,
    mask_filter_value: float,
    shared: SharedBuffer | None = None,
) -> Tensor:
    """Padding only lowers a score by a finite amount, so a sequence that is all padding still attends."""
    shape, dtype = scores.products.shape, scores.products.dtype
    kept = None if mask is None else _kept_keys(mask, shape)
    read_bias = None if bias is None else mask_reader("attention_bias", bias, shape)
    penalty = const(max(mask_filter_value, -65504.0) if dtype.bits < 32 else mask_filter_value, dtype)

    def offset(i: Index) -> Expr:
        added = read_bias(i) if read_bias else const(0, dtype)
        return added + where(kept(i), 0, penalty) if kept else added

    if shared:
        first, is_causal = shared.first, causal_from is not None
        scores = replace(scores, visible=lambda i: i[3] <= first + (i[2] if is_causal else shape[2] - 1))
    elif causal_from is not None:  # in onnxruntime the last query sees every key, even where there are more keys
        spare = shape[3] != causal_from + shape[2]
        scores = replace(scores, visible=lambda i: (i[3] <= causal_from + i[2]) | (equal(i[2] + 1, shape[2]) & spare))
    return replace(scores, bias=offset).logits()


def _self_attention(
    parts: Sequence[Tensor],
    mask: Tensor | None,
    past: Tensor | None,
    bias: Tensor | None,
    heads: int,
    causal: int,
    scale: float,
    mask_filter_value: float,
    output_count: int,
    shared: SharedBuffer | None = None,
) -> tuple[Tensor, ...]:
    q, k, v = (split_heads(part, heads) for part in parts)
    present = None if past is None and output_count < 2 else _stacked(k, v)
    if past is not None and present is not None:
        require(past.rank == 5 and equal(past.shape[0], 2), "past must hold a key and a value")
        present = shared.with_rows(past, present) if shared else concat(past, present, axis=3)
        k, v = _unstacked(shared.in_use(present) if shared else present)
    logits = _padded_logits(
        Scores.between(q, k, scale or None),
        mask,
        bias,
        causal_from=k.shape[2] - q.shape[2] if causal else None,
        mask_filter_value=mask_filter_value,
        shared=shared,
    )
    y = join_heads(weighted_sum(softmax(logits, 3), v))
    return (y,) if present is None else (y, present)


def _stacked(k: Tensor, v: Tensor) -> Tensor:
    require_shape("the present value", v, k.shape)
    return compute([2, *k.shape], lambda i: where(i[0] < 1, k[i[1:]], v[i[1:]]))


def _unstacked(both: Tensor) -> tuple[Tensor, Tensor]:
    return compute(both.shape[1:], lambda i: both[(0, *i)]), compute(both.shape[1:], lambda i: both[(1, *i)])


@lowers("Attention", domain=MICROSOFT)
def projected_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: tuple[int, ...] = (),
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
    output_count: int,
) -> tuple[Tensor, ...]:
    refuse(do_rotary=do_rotary)
    shared = None
    if past_present_share_buffer and past is not None:
        shared = SharedBuffer.of(past, past_sequence_length, x.shape[1], mask, attention_bias)
    projected = matmul(x, weights) if bias is None else matmul(x, weights) + bias
    parts = split_columns(projected, qkv_hidden_sizes or [weights.shape[1] // 3] * 3)
    return _self_attention(
        parts, mask, past, attention_bias, num_heads, unidirectional, scale, mask_filter_value, output_count, shared
    )


@lowers("QAttention", domain=MICROSOFT)
def quantised_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    output_count: int,
) -> tuple[Tensor, ...]:
    refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    projected = matmul_integer_to_float(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    parts = split_columns(projected, [weights.shape[1] // 3] * 3)
    return _self_attention(parts, mask, past, None, num_heads, unidirectional, scale, mask_filter_value, output_count)


def _unpacked(x: Tensor, count: int) -> list[Tensor]:
    """The parts of [batch, sequence, heads, count, width], each as [batch, sequence, heads * width]."""
    require(x.rank == 5 and equal(x.shape[3], count), f"expected {count} packed tensors, not shape {list(x.shape)}")
    batch, length, heads, _, width = x.shape

    def part(n: int) -> Tensor:
        return compute([batch, length, heads * width], lambda i: x[i[0], i[1], i[2] // width, n, i[2] % width])

    return [part(n) for n in range(count)]


@lowers("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    q: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    cache_indirection: Tensor | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
) -> tuple[Tensor, ...]:
    refuse(cache_indirection=cache_indirection)
    if (past_key is None) != (past_value is None):
        raise ValueError("past_key and past_value must be given together")
    if k is None:
        q, k, v = _unpacked(q, 3)
    elif v is None:
        k, v = _unpacked(k, 2)
    parts = [q, k, v]
    if bias is not None:  # a key and value that come split into heads are a cache, and have had their bias
        offsets = split_columns(bias, [q.shape[2], q.shape[2], bias.shape[0] - 2 * q.shape[2]])
        parts = [x if x.rank == 4 else x + offset for x, offset in zip(parts, offsets, strict=True)]
    q, k, v = (x if x.rank == 4 else split_heads(x, num_heads) for x in parts)
    shared = None
    if past_key is None or past_value is None or past_sequence_length is None:
        k, v = presents = with_past(past_key, k), with_past(past_value, v)
    else:
        require(equal(k.shape[2], q.shape[2]), "with a shared buffer, the key must have as many positions as the query")
        shared = SharedBuffer.of(past_key, past_sequence_length, k.shape[2], mask, attention_bias)
        presents = shared.with_rows(past_key, k), shared.with_rows(past_value, v)
        k, v = map(shared.in_use, presents)
    earlier = 0 if past_key is None else past_key.shape[2]
    logits = _padded_logits(
        Scores.between(q, k, scale or None),
        mask,
        attention_bias,
        causal_from=earlier if unidirectional else None,
        mask_filter_value=mask_filter_value,
        shared=shared,
    )
    return join_heads(weighted_sum(softmax(logits, 3), v)), *presents, logits
