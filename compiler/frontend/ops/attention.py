"""Scaled dot-product attention and rotary position embedding, over [batch, heads, sequence, width]."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

from onnx import TensorProto

from vkplan.compiler.frontend.builder import builder
from vkplan.compiler.frontend.ops.gather import checked_index
from vkplan.compiler.frontend.ops.movement import concat
from vkplan.compiler.frontend.ops.reduction import softmax
from vkplan.compiler.frontend.registry import lowers
from vkplan.compiler.frontend.tensor import Tensor, compute, contraction, elementwise, reduction, require
from vkplan.compiler.ir.conditionals import where
from vkplan.compiler.ir.dtypes import BOOL, INDEX
from vkplan.compiler.ir.expr import TRUE, Dim, Expr, any_of, apply, dim, equal, lift
from vkplan.compiler.ir.indexing import Index, Shape, axes_for
from vkplan.compiler.ir.opcodes import Op

PerScore: TypeAlias = Callable[[Index], Expr]  # of (batch, head, query, key)


def split_heads(x: Tensor, heads: int) -> Tensor:
    """[batch, sequence, heads * width] as [batch, heads, sequence, width]."""
    if x.rank != 3 or heads < 1:
        raise ValueError(f"cannot split a tensor of shape {list(x.shape)} into {heads} heads")
    batch, length, hidden = x.shape
    require(equal(hidden % heads, 0), f"a hidden size of {hidden} does not divide into {heads} heads")
    width = hidden // heads
    return compute([batch, heads, length, width], lambda i: x[i[0], i[2], i[1] * width + i[3]])


def join_heads(x: Tensor) -> Tensor:
    batch, heads, length, width = x.shape
    return x.transpose([0, 2, 1, 3]).reshape([batch, length, heads * width])


def require_shape(name: str, x: Tensor, shape: Shape) -> None:
    message = f"{name} has shape {list(x.shape)}, not {list(shape)}"
    require(x.rank == len(shape), message)
    for size, expected in zip(x.shape, shape, strict=True):
        require(equal(size, expected), message)


def mask_reader(name: str, mask: Tensor, shape: Shape) -> PerScore:
    """Read a tensor that broadcasts to `shape`, even along an axis whose size is 1 in some runs only."""
    message = f"{name} of shape {list(mask.shape)} does not broadcast to {list(shape)}"
    require(mask.rank <= len(shape), message)
    start = len(shape) - mask.rank
    for size, full in zip(mask.shape, shape[start:], strict=True):
        require(any_of([equal(size, 1), equal(size, full)]), message)
    return lambda i: mask[
        [
            at if size == full else where(equal(size, 1), 0, at)
            for at, size, full in zip(i[start:], mask.shape, shape[start:], strict=True)
        ]
    ]


def with_past(past: Tensor | None, new: Tensor) -> Tensor:
    return new if past is None else concat(past, new, axis=2)


@dataclass(frozen=True)
class Scores:
    """How strongly each query attends to each key. The chain stays plain, so that a pass can fuse it."""

    products: Tensor
    scale: float
    softcap: float = 0.0
    bias: PerScore | None = None
    visible: PerScore = lambda i: TRUE

    @staticmethod
    def between(q: Tensor, k: Tensor, scale: float | None) -> Scores:
        batch, heads, queries, width = q.shape
        require_shape("the key", k, (batch, k.shape[1], k.shape[2], width))
        require(equal(heads % k.shape[1], 0), f"{heads} query heads cannot share {k.shape[1]} key heads")
        group = heads // k.shape[1]
        scale = 1 / math.sqrt(int(width)) if scale is None else scale
        if q.dtype.bits < 32 and scale > 0:  # the unscaled product could overflow
            q, k, scale = q * math.sqrt(scale), k * math.sqrt(scale), 1.0
        products = contraction(
            [batch, heads, queries, k.shape[2]],
            [width],
            lambda i, d: (q[i[0], i[1], i[2], d[0]], k[i[0], i[1] // group, i[3], d[0]]),
        )
        return Scores(products, scale)

    def capped(self, i: Index) -> Expr:
        score = self.products[i] * self.scale
        return apply(Op.TANH, score / self.softcap) * self.softcap if self.softcap > 0 else score

    def logits(self) -> Tensor:
        def logit(i: Index) -> Expr:
            score = self.capped(i) + self.bias(i).cast(self.products.dtype) if self.bias else self.capped(i)
            return where(self.visible(i), score, -math.inf)

        return compute(self.products.shape, logit)

    def open_rows(self) -> Tensor:
        """Whether a query has any key left to attend to. It has only the axes that the masks vary along."""

        def is_open(i: Index) -> Expr:
            bias = self.bias(i).cast(self.products.dtype) if self.bias else None
            return self.visible(i) & (TRUE if bias is None else ~equal(bias, -math.inf))

        *rows, keys = self.products.shape
        probe = axes_for(self.products.shape)
        used = is_open(probe).variables
        shape = [size if axis in used else 1 for axis, size in zip(probe, rows, strict=False)]
        return builder().once(  # layers often share a mask
            (Tensor, is_open(probe), keys),
            lambda: reduction(Op.MAX, [*shape, 1], [keys], lambda i, key: is_open((*i[:3], *key))),
        )


def weighted_sum(weights: Tensor, v: Tensor) -> Tensor:
    batch, heads, queries, keys = weights.shape
    require_shape("the value", v, (batch, v.shape[1], keys, v.shape[3]))
    require(equal(heads % v.shape[1], 0), f"{heads} query heads cannot share {v.shape[1]} value heads")
    group = heads // v.shape[1]
    return contraction(
        [batch, heads, queries, v.shape[3]],
        [keys],
        lambda i, key: (weights[i[0], i[1], i[2], key[0]], v[i[0], i[1] // group, key[0], i[3]]),
    )


def within_window(distance: Expr, behind: int, ahead: int) -> Expr:
    """Whether a key this far before its query is in reach. A negative reach has no limit."""
    return (distance <= behind if behind >= 0 else TRUE) & (-distance <= ahead if ahead >= 0 else TRUE)


@lowers("Attention", since=23)
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    key_counts: Tensor | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = TensorProto.FLOAT,  # always fp32 or the inputs' own, since many devices have no fp64
    left_window_size: int = -1,
    right_window_size: int = -1,
    output_count: int,
) -> tuple[Tensor, ...]:
    if (past_key is None) != (past_value is None):
        raise ValueError("past_key and past_value must be given together")
    if past_key is not None and key_counts is not None:
        raise ValueError("nonpad_kv_seqlen cannot be combined with past_key")
    if qk_matmul_output_mode not in range(4):
        raise ValueError(f"qk_matmul_output_mode must be from 0 to 3, not {qk_matmul_output_mode}")
    joined = q.rank == 3
    if joined:
        q, k, v = split_heads(q, q_num_heads), split_heads(k, kv_num_heads), split_heads(v, kv_num_heads)
    require(q.rank == k.rank == v.rank == 4, "Q, K and V must all have rank 3 or all have rank 4")
    if key_counts is not None:
        require_shape("nonpad_kv_seqlen", key_counts, q.shape[:1])
    k, v = with_past(past_key, k), with_past(past_value, v)
    covered = k.shape[2] if mask is None or mask.rank == 0 else mask.shape[-1]  # a short mask hides the rest
    require(covered <= k.shape[2], f"attn_mask covers {covered} keys, but there are only {k.shape[2]}")
    read_mask = None if mask is None else mask_reader("attn_mask", mask, (*q.shape[:3], covered))
    allowed, bias = (read_mask, None) if mask is not None and mask.dtype is BOOL else (None, read_mask)

    def visible(i: Index) -> Expr:
        seen = (i[3] < covered) & (allowed(i) if allowed else TRUE)
        first: Dim = 0 if past_key is None else past_key.shape[2]
        if key_counts is not None:
            count = key_counts[i[0]].cast(INDEX)
            seen, first = seen & (i[3] < count), count - q.shape[2]
        return seen & within_window(first + i[2] - i[3], left_window_size, 0 if is_causal else right_window_size)

    plain = Scores.between(q, k, scale)
    scores = replace(plain, softcap=softcap, bias=bias, visible=visible)
    logits = scores.logits()
    weights = softmax(logits, 3).cast(q.dtype)
    y = weighted_sum(weights.cast(v.dtype), v).cast(q.dtype)
    if mask is not None or key_counts is not None or left_window_size >= 0:
        # A query with every key hidden gives zeros. Its NaNs stay in its own row, so they can be replaced last.
        rows = scores.open_rows()
        y, weights = (elementwise(where, rows, x, 0) for x in (y, weights))
    outputs = (join_heads(y) if joined else y, k, v)
    if output_count < 4:
        return outputs
    stages = (compute(logits.shape, plain.capped), compute(logits.shape, scores.capped), logits, weights)
    return (*outputs, stages[qk_matmul_output_mode])


def rotate(
    x: Tensor, cos: Tensor, sin: Tensor, row: Callable[[Expr, Expr], Index], span: Dim, interleaved: int
) -> Tensor:
    """Turn pairs among the first `span` of each head's features by the angles at `row(batch, position)`."""
    half = span // 2
    require(lift(span) <= x.shape[3], f"cannot rotate {span} features of a head that has {x.shape[3]}")
    require(equal(span % 2, 0), f"cannot rotate an odd number of features, {span}")
    require(lift(half) <= cos.shape[-1], f"cos_cache holds {cos.shape[-1]} angles a position, not {half}")
    require_shape("sin_cache", sin, cos.shape)

    def element(i: Index) -> Expr:
        pair, side = (i[3] // 2, i[3] % 2) if interleaved else (i[3] % half, i[3] // half % 2)
        partner = x[(*i[:3], pair * 2 + 1 - side if interleaved else pair + (1 - side) * half)]
        angle = (*row(i[0], i[2]), pair)
        turned = x[i] * cos[angle].cast(x.dtype) + where(side < 1, -partner, partner) * sin[angle].cast(x.dtype)
        return where(i[3] < span, turned, x[i])

    return compute(x.shape, element)


@lowers("RotaryEmbedding", since=23)
def rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = x if x.rank == 4 else split_heads(x, num_heads)
    batch, _, length, width = heads.shape
    if positions is None:
        require_shape("cos_cache", cos, (dim(where(equal(cos.shape[0], 1), 1, batch)), length, cos.shape[-1]))
        read = None
    else:
        require(cos.rank == 2, "with position_ids, cos_cache must have rank 2")
        read = mask_reader("position_ids", positions, (batch, length))

    def row(b: Expr, s: Expr) -> Index:
        if read is None:
            return (b if cos.shape[0] == batch else where(equal(cos.shape[0], 1), 0, b), s)
        return (checked_index(read((b, s)).cast(INDEX), cos.shape[0], "a position"),)

    y = rotate(heads, cos, sin, row, rotary_embedding_dim or width, interleaved)
    return y if x.rank == 4 else join_heads(y)
