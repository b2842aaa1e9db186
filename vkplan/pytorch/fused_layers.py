"""The kernels that torch.nn's transformer layers call in inference, in terms of operators that the exporter knows."""

import math

import torch
from torch.nn import functional

_PADDING_MASK = 1  # as [batch, keys]; the other kinds broadcast as they are


def unfuse(module: torch.fx.GraphModule) -> None:
    definitions = {torch._native_multi_head_attention: _attention, torch._transformer_encoder_layer_fwd: _encoder_layer}
    for kernel, definition in definitions.items():
        for node in module.graph.find_nodes(op="call_function", target=kernel):
            with module.graph.inserting_after(node):
                defined = module.graph.call_function(definition, node.args, node.kwargs)
            node.replace_all_uses_with(defined, propagate_meta=True)
            module.graph.erase_node(node)
    module.recompile()


def _attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    width: int,
    heads: int,
    in_weight: torch.Tensor,
    in_bias: torch.Tensor,
    out_weight: torch.Tensor,
    out_bias: torch.Tensor,
    mask: torch.Tensor | None = None,
    gives_weights: bool = True,
    averages_weights: bool = True,
    mask_kind: int | None = None,
) -> tuple[torch.Tensor, torch.Tensor | None]:
    q, k, v = (
        functional.linear(x, weight, bias).unflatten(-1, (heads, -1)).transpose(1, 2)
        for x, weight, bias in zip((query, key, value), in_weight.chunk(3), in_bias.chunk(3), strict=True)
    )
    scores = q @ k.transpose(2, 3) * (width // heads) ** -0.5
    if mask is not None:  # the kernel hides a key wherever the mask is not zero, whatever its type
        scores = scores.masked_fill((mask[:, None, None] if mask_kind == _PADDING_MASK else mask) != 0, -math.inf)
    weights = scores.softmax(-1)
    result = functional.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    return result, (weights.mean(1) if averages_weights else weights) if gives_weights else None


def _encoder_layer(
    x: torch.Tensor,
    width: int,
    heads: int,
    in_weight: torch.Tensor,
    in_bias: torch.Tensor,
    out_weight: torch.Tensor,
    out_bias: torch.Tensor,
    uses_gelu: bool,
    norms_first: bool,
    epsilon: float,
    first_scale: torch.Tensor,
    first_shift: torch.Tensor,
    second_scale: torch.Tensor,
    second_shift: torch.Tensor,
    up_weight: torch.Tensor,
    up_bias: torch.Tensor,
    down_weight: torch.Tensor,
    down_bias: torch.Tensor,
    mask: torch.Tensor | None = None,
    mask_kind: int | None = None,
) -> torch.Tensor:
    def attend(x: torch.Tensor) -> torch.Tensor:
        return _attention(
            x, x, x, width, heads, in_weight, in_bias, out_weight, out_bias, mask, False, False, mask_kind
        )[0]

    def feed_forward(x: torch.Tensor) -> torch.Tensor:
        activation = functional.gelu if uses_gelu else functional.relu
        return functional.linear(activation(functional.linear(x, up_weight, up_bias)), down_weight, down_bias)

    for block, scale, shift in (attend, first_scale, first_shift), (feed_forward, second_scale, second_shift):
        if norms_first:
            x = x + block(functional.layer_norm(x, [width], scale, shift, epsilon))
        else:
            x = functional.layer_norm(x + block(x), [width], scale, shift, epsilon)
    return x
