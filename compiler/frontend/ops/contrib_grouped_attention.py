"""onnxruntime's GroupQueryAttention, which also keeps the key-value cache."""

from dataclasses import replace

from vkplan.compiler.frontend.ops.attention import (
    Scores,
    join_heads,
    mask_reader,
    require_shape,
    rotate,
    split_heads,
    weighted_sum,
    within_window,
)
from vkplan.compiler.frontend.ops.cached_rows import cached_rows
from vkplan.compiler.frontend.ops.contrib_attention import MICROSOFT, refuse, split_columns
from vkplan.compiler.frontend.ops.gather import checked_index
from vkplan.compiler.frontend.ops.normalisation import rms_norm
from vkplan.compiler.frontend.ops.reduction import softmax
from vkplan.compiler.frontend.registry import lowers
from vkplan.compiler.frontend.tensor import Tensor, compute, elementwise, require
from vkplan.compiler.ir.conditionals import where
from vkplan.compiler.ir.dtypes import F32, INDEX
from vkplan.compiler.ir.expr import Expr, apply, equal, lift
from vkplan.compiler.ir.indexing import Index
from vkplan.compiler.ir.opcodes import Op


def _normalised(name: str, heads: Tensor, gain: Tensor, epsilon: float) -> Tensor:
    require_shape(name, gain, heads.shape[3:])
    return rms_norm(heads, gain, epsilon=epsilon)


def _share_beside_sink(logits: Tensor, sink: Tensor | None) -> Tensor:
    """The part of each row's weight that is left when one more logit, with no value, joins the softmax."""
    wide = logits.cast(F32)
    top = wide.reduce(Op.MAX, [3])
    total = elementwise(lambda x, m: apply(Op.EXP, x - m), wide, top).reduce(Op.ADD, [3])

    def share(i: Index) -> Expr:
        extra = apply(Op.EXP, (0 if sink is None else sink[i[1]].cast(F32)) - top[i])
        return (total[i] / (total[i] + extra)).cast(logits.dtype)

    return compute(top.shape, share)


@lowers("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    q: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_keys: Tensor,
    total: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    positions: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    q_norm_weight: Tensor | None = None,
    k_norm_weight: Tensor | None = None,
    query_seqlens: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float | None = None,
    k_norm_epsilon: float | None = None,
) -> tuple[Tensor, ...]:
    refuse(k_scale=k_scale, v_scale=v_scale, k_quant_type=k_quant_type != "NONE", v_quant_type=v_quant_type != "NONE")
    refuse(query_seqlens=query_seqlens, sliding_window_cache=sliding_window_cache, qk_output=qk_output)
    if k is None or v is None:
        width = q.shape[2] // (num_heads + 2 * kv_num_heads)
        q, k, v = split_columns(q, [heads * width for heads in (num_heads, kv_num_heads, kv_num_heads)])
    q, k, v = split_heads(q, num_heads), split_heads(k, kv_num_heads), split_heads(v, kv_num_heads)
    if (q_norm_weight is None) != (k_norm_weight is None):
        raise ValueError("q_norm_weight and k_norm_weight must be given together")
    if q_norm_weight is not None and k_norm_weight is not None:
        q = _normalised("q_norm_weight", q, q_norm_weight, q_norm_epsilon or qk_norm_epsilon)
        k = _normalised("k_norm_weight", k, k_norm_weight, k_norm_epsilon or qk_norm_epsilon)
    batch, _, queries, _ = q.shape
    # A layer that shares another's cache brings no keys: those of its queries are already the cache's last rows.
    shares = equal(k.shape[2], 0) & (past_key is not None)
    require(equal(k.shape[2], queries) | shares, "the key must have as many positions as the query, or none and a past")
    require_shape("the value", v, (batch, kv_num_heads, k.shape[2], v.shape[3]))
    rows = cached_rows(past_key, last_keys, total, batch, queries, k.shape[2])

    def row(b: Expr, s: Expr) -> Index:
        assert cos is not None
        position = rows.first_query(b) + s
        if positions is not None:  # a first prompt counts on from the first one
            position = where(rows.is_first_prompt(), positions[0, 0].cast(INDEX) + s, positions[b, s].cast(INDEX))
        elif rows.follows_sizes:
            require(lift(rows.reach) <= cos.shape[0], f"a position is out of range: cos_cache holds {cos.shape[0]}")
            return (position,)
        return (checked_index(position, cos.shape[0], "a position"),)

    if do_rotary:
        if cos is None or sin is None:
            raise ValueError("do_rotary needs cos_cache and sin_cache")
        q, k = (rotate(x, cos, sin, row, 2 * cos.shape[1], rotary_interleaved) for x in (q, k))
    presents = rows.appended(past_key, k), rows.appended(past_value, v)
    k, v = map(rows.in_use, presents)

    def visible(i: Index) -> Expr:
        distance = rows.first_query(i[0]) + i[2] - i[3]
        behind = local_window_size - 1 if local_window_size > 0 else -1
        return (i[3] < rows.end(i[0])) & within_window(distance, behind, 0 if causal else -1)

    scores = replace(Scores.between(q, k, scale or None), softcap=softcap, visible=visible)
    if attention_bias is not None:
        rows.require_at_most(attention_bias.shape[3], "attention_bias must cover the total sequence length")
        shape = (*q.shape[:3], attention_bias.shape[3])
        scores = replace(scores, bias=mask_reader("attention_bias", attention_bias, shape))
    logits = scores.logits()
    y = weighted_sum(softmax(logits, 3), v)
    if head_sink is not None or smooth_softmax > 0:
        y = y * _share_beside_sink(logits, head_sink)
    if local_window_size > 0 and not rows.follows_sizes:  # a padded query can lie a whole window past the last key
        in_reach = compute([batch, 1, queries, 1], lambda i: i[2] + 1 - local_window_size < rows.end(i[0]))
        y = elementwise(where, in_reach, y, 0)
    return join_heads(y), *presents
