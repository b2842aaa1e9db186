"""onnxruntime's quantised operators that dequantise, do a real operator's work, and quantise again."""

from collections.abc import Callable
from typing import Any

from vkplan.compiler.frontend.ops.contrib_layers import embed_layer_norm
from vkplan.compiler.frontend.ops.quantisation import MICROSOFT, dequantise, quantise
from vkplan.compiler.frontend.registry import find_lowering, lowers
from vkplan.compiler.frontend.tensor import Tensor, constant

_OPSET = 13


def _real(operator: str, opset: int = _OPSET) -> Callable[..., Tensor]:
    lowering = find_lowering("", operator, opset)
    assert lowering is not None
    return lowering.function


def _quantised_like(like: Tensor, y: Tensor, scale: Tensor, zero_point: Tensor | None) -> Tensor:
    return quantise(y, scale, constant(0, like.dtype) if zero_point is None else zero_point)


def _register_unary(operator: str) -> None:
    @lowers(f"QLinear{operator}", domain=MICROSOFT)
    def unary(
        x: Tensor,
        x_scale: Tensor,
        x_zero: Tensor | None,
        y_scale: Tensor,
        y_zero: Tensor | None = None,
        *,
        channels_last: int = 0,
        **attributes: Any,
    ) -> Tensor:
        real, last = dequantise(x, x_scale, x_zero), x.rank - 1
        if channels_last:
            y = _real(operator)(real.transpose([0, last, *range(1, last)]), **attributes)
            y = y.transpose([0, *range(2, x.rank), 1])
        else:
            y = _real(operator)(real, **attributes)
        return _quantised_like(x, y, y_scale, y_zero)


def _register_binary(operator: str) -> None:
    @lowers(f"QLinear{operator}", domain=MICROSOFT)
    def binary(
        a: Tensor,
        a_scale: Tensor,
        a_zero: Tensor | None,
        b: Tensor,
        b_scale: Tensor,
        b_zero: Tensor | None,
        y_scale: Tensor,
        y_zero: Tensor | None = None,
    ) -> Tensor:
        y = _real(operator)(dequantise(a, a_scale, a_zero), dequantise(b, b_scale, b_zero))
        return _quantised_like(a, y, y_scale, y_zero)


for _operator in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid"):
    _register_unary(_operator)
for _operator in ("Add", "Mul"):
    _register_binary(_operator)


@lowers("QLinearSoftmax", domain=MICROSOFT)
def quantised_softmax(
    x: Tensor, x_scale: Tensor, x_zero: Tensor | None, y_scale: Tensor, y_zero: Tensor, *, opset: int, axis: int = -1
) -> Tensor:
    return quantise(_real("Softmax", opset)(dequantise(x, x_scale, x_zero), axis=axis), y_scale, y_zero)


@lowers("QEmbedLayerNormalization", domain=MICROSOFT)
def quantised_embed_layer_norm(
    tokens: Tensor, segments: Tensor | None, *rest: Tensor | None, **attributes: Any
) -> tuple[Tensor, Tensor]:
    """The rest are five tables (token, position, segment, gain and shift), the mask, five scales and five zeros."""
    tables, mask, scales, zeros = rest[:5], rest[5], rest[6:11], rest[11:]
    token, position, segment, gain, shift = (
        None if table is None or scale is None else dequantise(table, scale, zero)
        for table, scale, zero in zip(tables, scales, zeros, strict=True)
    )
    if token is None or position is None or gain is None or shift is None:
        raise ValueError("only the segment embedding may be left out")
    return embed_layer_norm(tokens, segments, token, position, segment, gain, shift, mask, **attributes)[:2]


def _each_dequantised(triples: tuple[Tensor, ...]) -> list[Tensor]:
    if len(triples) % 3:
        raise ValueError("each operand must come with a scale and a zero point")
    return [dequantise(*triples[start : start + 3]) for start in range(0, len(triples), 3)]


@lowers("QLinearConcat", domain=MICROSOFT)
def quantised_concat(y_scale: Tensor, y_zero: Tensor, *parts: Tensor, axis: int) -> Tensor:
    return quantise(_real("Concat")(*_each_dequantised(parts), axis=axis), y_scale, y_zero)


@lowers("QLinearWhere", domain=MICROSOFT)
def quantised_where(condition: Tensor, *rest: Tensor) -> Tensor:
    return quantise(_real("Where")(condition, *_each_dequantised(rest[:-2])), *rest[-2:])
