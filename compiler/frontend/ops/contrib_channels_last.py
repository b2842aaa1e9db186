"""The channels-last layers that onnxruntime's optimiser writes into diffusion models.

Moving an axis is only a view, so each is its standard operator between two moves.
"""

from typing import Any

from vkplan.compiler.frontend.ops.activations import swish
from vkplan.compiler.frontend.ops.attention import mask_reader
from vkplan.compiler.frontend.ops.contrib_layers import MICROSOFT
from vkplan.compiler.frontend.ops.convolution import add_bias, conv
from vkplan.compiler.frontend.ops.movement import move_axis
from vkplan.compiler.frontend.ops.normalisation import group_normalization
from vkplan.compiler.frontend.ops.reduction import widened
from vkplan.compiler.frontend.registry import lowers
from vkplan.compiler.frontend.tensor import Tensor, compute


@lowers("NhwcConv", domain=MICROSOFT)
def channels_last_conv(x: Tensor, w: Tensor, bias: Tensor | None = None, **attributes: Any) -> Tensor:
    """The weights too have their input channels last, whatever the operator's description says."""
    return move_axis(conv(move_axis(x, -1, 1), move_axis(w, -1, 1), bias, **attributes), 1, -1)


@lowers("GroupNorm", domain=MICROSOFT)
def group_norm(
    x: Tensor,
    gain: Tensor,
    shift: Tensor,
    *,
    groups: int,
    activation: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Tensor:
    if activation not in (0, 1):
        raise ValueError(f"activation must be 0, for none, or 1, for SiLU, not {activation}")
    channels = -1 if channels_last else 1
    y = group_normalization(
        move_axis(widened(x), channels, 1), gain, shift, num_groups=groups, epsilon=epsilon, opset=21
    )
    return move_axis(y.map(swish) if activation else y, 1, channels).cast(x.dtype)


@lowers("SkipGroupNorm", domain=MICROSOFT)
def skip_group_norm(
    x: Tensor,
    gain: Tensor,
    shift: Tensor,
    skip: Tensor,
    bias: Tensor | None = None,
    *,
    channels_last: int = 1,
    **attributes: Any,
) -> tuple[Tensor, Tensor]:
    channels = -1 if channels_last else 1
    if skip.rank not in (2, x.rank):
        raise ValueError(f"skip must have rank 2 or {x.rank}, not shape {list(skip.shape)}")
    first, skip = (move_axis(widened(each), channels, 1) for each in (x, skip))
    read_skip = mask_reader("skip, with its channels first,", skip, first.shape[: skip.rank])
    summed = compute(first.shape, lambda i: first[i] + read_skip(i[: skip.rank]))
    summed = move_axis(add_bias(summed, None if bias is None else widened(bias)), 1, channels)
    y = group_norm(summed, gain, shift, channels_last=channels_last, **attributes)
    return y.cast(x.dtype), summed.cast(x.dtype)
