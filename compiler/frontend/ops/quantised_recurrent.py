"""onnxruntime's LSTM with weights of eight bits, which quantises its input and each state as it goes."""

from typing import Any

from vkplan.compiler.frontend.ops.attention import require_shape
from vkplan.compiler.frontend.ops.quantisation import MICROSOFT, covering, quantise, quantise_dynamically
from vkplan.compiler.frontend.ops.quantised_products import centred
from vkplan.compiler.frontend.ops.recurrent import LSTM_ACTIVATIONS, Layer, input_product, run_lstm, state_product
from vkplan.compiler.frontend.ops.shapes import unsqueeze
from vkplan.compiler.frontend.registry import lowers
from vkplan.compiler.frontend.tensor import Tensor, compute, require
from vkplan.compiler.ir.dtypes import F32
from vkplan.compiler.ir.expr import Dim, Expr


class _Weights:
    """Codes of [directions, features, units], with a scale and a zero point for each direction or each unit."""

    def __init__(self, name: str, codes: Tensor, scale: Tensor, zero_point: Tensor) -> None:
        require(codes.rank == 3, f"{name} must have rank 3")
        directions, _, units = codes.shape
        for what, values in (("scale", scale), ("zero_point", zero_point)):
            require_shape(f"{name}_{what}", values, (directions,) if values.rank == 1 else (directions, units))
        self._codes, self._scale, self._zero_point = codes, scale, zero_point

    def scale(self, direction: Expr, unit: Expr) -> Expr:
        return self._scale[(direction, unit)[: self._scale.rank]]

    def integers(self) -> Tensor:
        """As a plain layer has them. Made where it is read, it fuses into the product and is never stored."""
        zeros = self._zero_point if self._zero_point.rank == 1 else unsqueeze(self._zero_point, 2)
        return centred(self._codes.transpose([0, 2, 1]), zeros, trailing=2)


class _QuantisedLayer(Layer):
    def __init__(
        self, x: Tensor, w: _Weights, r: _Weights, bias: Tensor | None, lengths: Tensor | None, **attributes: Any
    ) -> None:
        self._w, self._r = w, r
        super().__init__(x, w.integers(), r.integers(), bias, lengths, 4, LSTM_ACTIVATIONS, **attributes)

    def _times_input(self, x: Tensor, w: Tensor) -> Tensor:
        codes, scale, zero = quantise_dynamically(x)
        sums = input_product(centred(codes, zero, trailing=0), w)
        return compute(sums.shape, lambda i: sums[i].cast(F32) * (scale.item() * self._w.scale(i[2], i[3])))

    def _times_state(self, h: Tensor, first: Dim, units: Dim) -> Tensor:
        scales, zeros = covering(h, range(1, 3))  # each direction has its own
        codes = quantise(h, scales, zeros, axis=0)
        sums = state_product(centred(codes, zeros, trailing=2), self._r.integers(), first, units)
        return compute(sums.shape, lambda i: sums[i].cast(F32) * (scales[i[0]] * self._r.scale(i[0], first + i[2])))


@lowers("DynamicQuantizeLSTM", domain=MICROSOFT)
def dynamically_quantised_lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    initial_h: Tensor | None,
    initial_c: Tensor | None,
    peepholes: Tensor | None,
    w_scale: Tensor,
    w_zero: Tensor,
    r_scale: Tensor,
    r_zero: Tensor,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    weights = _Weights("W", w, w_scale, w_zero), _Weights("R", r, r_scale, r_zero)
    return run_lstm(
        _QuantisedLayer(x, *weights, bias, lengths, **attributes), initial_h, initial_c, peepholes, input_forget
    )
