"""Spectra, and the windows and filter banks that go with them."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import TensorProto
from onnx.helper import tensor_dtype_to_np_dtype

from vkplan.compiler.frontend.analysis.static_values import dims, integers, static_value
from vkplan.compiler.frontend.ops.fourier import fourier, on_circle
from vkplan.compiler.frontend.ops.movement import crop_to
from vkplan.compiler.frontend.registry import lowers
from vkplan.compiler.frontend.tensor import Tensor, compute, require
from vkplan.compiler.ir.conditionals import clamp, maximum, minimum, where
from vkplan.compiler.ir.dtypes import F32, F64, I32, INDEX, from_numpy
from vkplan.compiler.ir.expr import Dim, Expr, apply, const, dim, equal, lift
from vkplan.compiler.ir.indexing import Index
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.scalar import INDEX_LIMIT


def _size(scalar: Tensor) -> Dim:
    return dims(scalar.reshape([1]))[0]


def _require_parts(x: Tensor) -> None:
    if x.rank < 2 or x.shape[-1] not in (1, 2):
        raise ValueError(f"the last axis of {list(x.shape)} must have size 1 (real) or 2 (complex)")


def _real_inverse(x: Tensor, length: Dim) -> Tensor:
    """From half a spectrum. Each bin that has a mirror image counts twice."""
    *batch, given, parts = x.shape

    def doubled(i: Index) -> Expr:
        return where(equal(i[-2], 0) | equal(i[-2] * 2, length), x[i], x[i] * 2)

    y = fourier(compute([*batch, dim(minimum(given, length // 2 + 1)), parts], doubled), length, length, 1)
    return crop_to(y, [*batch, length, 1])


@lowers("DFT", since=17)
def dft_17(x: Tensor, length: Tensor | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0) -> Tensor:
    _require_parts(x)
    along = x.axis(axis)
    if along == x.rank - 1:
        raise ValueError("the last axis holds the real and imaginary parts, and cannot be transformed")
    usual = 2 * (x.shape[along] - 1) if inverse and onesided else x.shape[along]
    size = usual if length is None else _size(length)
    require(size > 0, "the length of a transform must be positive")
    order = [*range(along), *range(along + 1, x.rank - 1), along, x.rank - 1]
    signal = x.transpose(order).cast(x.dtype.register)
    if inverse:
        sums = _real_inverse(signal, size) if onesided else fourier(signal, size, size, 1)
        y = sums / lift(size).cast(signal.dtype)
    else:
        y = fourier(signal, size, size // 2 + 1 if onesided else size, -1)
    return y.cast(x.dtype).transpose([order.index(n) for n in range(x.rank)])


@lowers("DFT", since=20)
def dft(
    x: Tensor, length: Tensor | None = None, axis: Tensor | None = None, *, inverse: int = 0, onesided: int = 0
) -> Tensor:
    along = -2 if axis is None else integers(axis.reshape([1]))[0]
    return dft_17(x, length, axis=along, inverse=inverse, onesided=onesided)


@lowers("STFT", since=17)
def stft(
    x: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    signal = x.reshape([*x.shape, 1]) if x.rank == 2 else x
    _require_parts(signal)
    batch, samples, parts = signal.shape
    step, wide = _size(frame_step), x.dtype.register
    size = _size(frame_length) if frame_length is not None else samples if window is None else window.size
    require(step > 0, "frame_step must be positive")
    require((lift(size) > 0) & (lift(size) <= samples), f"cannot cut frames of {size} from a signal of {samples}")
    if window is not None:
        require(equal(window.size, size), f"the window has {window.size} values, but frame_length is {size}")

    def sample(i: Index) -> Expr:
        return signal[i[0], i[1] * step + i[2], i[3]].cast(wide) * (1 if window is None else window[i[2]].cast(wide))

    frames = compute([batch, (samples - size) // step + 1, size, parts], sample)
    return fourier(frames, size, size // 2 + 1 if onesided else size, -1).cast(x.dtype)


def _cosine_window(size: Tensor, weights: Sequence[float], periodic: int, output_datatype: int) -> Tensor:
    """The sum over n of weights[n] * cos(n * phase)."""
    count, dtype = _size(size), from_numpy(tensor_dtype_to_np_dtype(output_datatype))
    period, wide = maximum(count if periodic else count - 1, 1), F64 if dtype is F64 else F32

    def element(i: Index) -> Expr:
        terms = (on_circle(i[0] * n % period, period, 0, wide) * weight for n, weight in enumerate(weights))
        return sum(terms, const(0, wide)).cast(dtype)

    return compute([count], element)


@lowers("HannWindow", since=17)
def hann_window(size: Tensor, *, periodic: int = 1, output_datatype: int = TensorProto.FLOAT) -> Tensor:
    return _cosine_window(size, [0.5, -0.5], periodic, output_datatype)


@lowers("HammingWindow", since=17)
def hamming_window_17(size: Tensor, *, periodic: int = 1, output_datatype: int = TensorProto.FLOAT) -> Tensor:
    return _cosine_window(size, [25 / 46, -21 / 46], periodic, output_datatype)


@lowers("HammingWindow", since=29)
def hamming_window(
    size: Tensor,
    *,
    alpha: float = 0.54,
    beta: float = 0.46,
    periodic: int = 1,
    output_datatype: int = TensorProto.FLOAT,
) -> Tensor:
    return _cosine_window(size, [alpha, -beta], periodic, output_datatype)


@lowers("BlackmanWindow", since=17)
def blackman_window(size: Tensor, *, periodic: int = 1, output_datatype: int = TensorProto.FLOAT) -> Tensor:
    return _cosine_window(size, [0.42, -0.5, 0.08], periodic, output_datatype)


@lowers("MelWeightMatrix", since=17)
def mel_weight_matrix(
    mel_bins: Tensor,
    dft_length: Tensor,
    sample_rate: Tensor,
    lowest: Tensor,
    highest: Tensor,
    *,
    output_datatype: int = TensorProto.FLOAT,
) -> Tensor:
    bands, length = _size(mel_bins), _size(dft_length)
    dtype = from_numpy(tensor_dtype_to_np_dtype(output_datatype))
    # Corners are rounded down to whole bins, so they get all the precision that compile time has to offer.
    is_fixed = all(static_value(x) is not None for x in (mel_bins, dft_length, sample_rate, lowest, highest))
    precise, wide = F64 if is_fixed else F32, F64 if dtype is F64 else F32

    def corner(i: Index) -> Expr:
        low, high = (apply(Op.LOG1P, edge.item().cast(precise) / 700) for edge in (lowest, highest))
        hertz = apply(Op.EXPM1, low + (high - low) / lift(bands + 2).cast(precise) * i[0].cast(precise)) * 700
        return apply(Op.FLOOR, hertz * lift(length + 1).cast(precise) / sample_rate.item().cast(precise)).cast(I32)

    corners = compute([bands + 2], corner)

    def weight(i: Index) -> Expr:
        left, peak, right = (clamp(corners[i[1] + n].cast(INDEX), 0, INDEX_LIMIT) for n in range(3))
        foot = where(i[0] < peak, left, right)
        slope = where((left < i[0]) & (i[0] < right), (i[0] - foot).cast(wide) / (peak - foot).cast(wide), 0)
        return where(equal(i[0], peak), 1, slope).cast(dtype)

    return compute([length // 2 + 1, bands], weight)
