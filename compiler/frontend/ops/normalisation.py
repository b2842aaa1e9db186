"""Normalisations. Statistics have at least 32 bits, and a variance takes a second pass so that it cannot cancel."""

from collections.abc import Sequence
from functools import partial

from onnx.helper import tensor_dtype_to_np_dtype

from vkplan.compiler.frontend.ops.interpolation import real
from vkplan.compiler.frontend.ops.reduction import average, distinct_axes, total, widened
from vkplan.compiler.frontend.registry import lowers
from vkplan.compiler.frontend.tensor import Tensor, compute, elementwise, reduction, require
from vkplan.compiler.ir.conditionals import where
from vkplan.compiler.ir.dtypes import from_numpy
from vkplan.compiler.ir.expr import Expr, all_of, apply, equal
from vkplan.compiler.ir.indexing import Index, inside
from vkplan.compiler.ir.opcodes import Op


def _square(x: Expr) -> Expr:
    return x * x


def _moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The mean and the variance."""
    mean = average(axes, real, x)
    return mean, average(axes, lambda x, mean: _square(real(x) - mean), x, mean)


def _inverse_deviation(variance: Tensor, epsilon: float) -> Tensor:
    return variance.map(lambda variance: apply(Op.RSQRT, variance + epsilon))


def _standardise(
    x: Tensor, axes: Sequence[int], scale: Tensor, bias: Tensor | None, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The result, the mean and the inverse of the standard deviation."""
    mean, variance = _moments(x, axes)
    inverse = _inverse_deviation(variance, epsilon)

    def element(i: Index) -> Expr:
        y = (real(x[i]) - mean.broadcast_at(i)) * inverse.broadcast_at(i) * scale.broadcast_at(i).cast(mean.dtype)
        return (y if bias is None else y + bias.broadcast_at(i).cast(mean.dtype)).cast(x.dtype)

    for parameter in (scale, bias or scale):
        sizes = zip(reversed(parameter.shape), reversed(x.shape), strict=False)
        fits = parameter.rank <= x.rank and all_of(equal(size, 1) | equal(size, full) for size, full in sizes)
        require(fits, f"a scale or bias of shape {list(parameter.shape)} does not broadcast to {list(x.shape)}")
    return compute(x.shape, element), mean, inverse


def layer_norm(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5
) -> Tensor:
    """Normalise over the axes from `axis` on."""
    return _standardise(x, range(x.axis(axis), x.rank), scale, bias, epsilon)[0]


@lowers("LayerNormalization")
def layer_normalization(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Tensor, Tensor, Tensor]:
    y, mean, inverse = _standardise(x, range(x.axis(axis), x.rank), scale, bias, epsilon)
    stash = from_numpy(tensor_dtype_to_np_dtype(stash_type))
    return y, mean.cast(stash), inverse.cast(stash)


@lowers("RMSNormalization")
def rms_norm(x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Tensor:
    inverse = _inverse_deviation(average(range(x.axis(axis), x.rank), lambda x: _square(real(x)), x), epsilon)
    return elementwise(lambda x, by, gain: (real(x) * by * gain.cast(by.dtype)).cast(gain.dtype), x, inverse, scale)


def _require_channels(x: Tensor) -> None:
    if x.rank < 2:
        raise ValueError(f"a tensor of shape {list(x.shape)} has no channel axis")


@lowers("InstanceNormalization")
def instance_normalization(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    _require_channels(x)
    shape = (x.shape[1], *[1] * (x.rank - 2))
    return _standardise(x, range(2, x.rank), scale.reshape(shape), bias.reshape(shape), epsilon)[0]


@lowers("GroupNormalization")
def group_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1, opset: int
) -> Tensor:
    _require_channels(x)
    images, channels, *space = x.shape
    require(num_groups > 0 and equal(channels % num_groups, 0), f"{channels} channels do not form {num_groups} groups")
    grouped = x.reshape((images, num_groups, channels // num_groups, *space))
    mean, variance = _moments(grouped, range(2, grouped.rank))
    y = elementwise(lambda x, mean, by: (real(x) - mean) * by, grouped, mean, _inverse_deviation(variance, epsilon))
    y, served = y.reshape(x.shape), 1 if opset >= 21 else grouped.shape[2]  # once, a scale served a group
    scale, bias = (each.reshape([channels if opset >= 21 else num_groups]).cast(y.dtype) for each in (scale, bias))
    return compute(x.shape, lambda i: (y[i] * scale[i[1] // served] + bias[i[1] // served]).cast(x.dtype))


@lowers("BatchNormalization")
def batch_normalization(
    x: Tensor,
    gain: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    is_test: int = 1,
    training_mode: int = 0,
    output_count: int,
) -> tuple[Tensor, ...]:
    features = range(1, min(2, x.rank) if spatial else x.rank)
    shape, dtype = [x.shape[axis] for axis in features], x.dtype.register
    statistics: list[Tensor] = []
    if training_mode or output_count > 1:
        running = mean, variance
        axes = [axis for axis in range(x.rank) if axis not in features]
        mean, variance = (moment.reshape(mean.shape) for moment in _moments(x, axes))
        for old, new in zip(running, (mean, variance), strict=True):
            statistics.append((old.cast(dtype) * momentum + new * (1 - momentum)).cast(old.dtype))
        statistics += [mean.cast(x.dtype), variance.cast(x.dtype)]
    gain, bias, mean, variance = (each.cast(dtype).reshape(shape) for each in (gain, bias, mean, variance))
    scale = gain * _inverse_deviation(variance, epsilon)
    shift = bias - mean * scale

    def element(i: Index) -> Expr:
        feature = [i[axis] for axis in features]
        if statistics:  # a batch's mean may dwarf its spread, and nothing here folds
            return ((real(x[i]) - mean[feature]) * scale[feature] + bias[feature]).cast(x.dtype)
        return (real(x[i]) * scale[feature] + shift[feature]).cast(x.dtype)

    return compute(x.shape, element), *statistics


@lowers("MeanVarianceNormalization")
def mean_variance_normalization_1(x: Tensor, *, across_channels: int = 0, normalize_variance: int = 1) -> Tensor:
    """The retired form. As in onnxruntime, its statistics span the batch, and it has no epsilon."""
    axes = [axis for axis in range(min(x.rank, 4)) if across_channels or axis != 1]
    if normalize_variance:
        return mean_variance_normalization(x, axes=axes, epsilon=0.0)
    return (widened(x) - average(axes, real, x)).cast(x.dtype)


@lowers("MeanVarianceNormalization", since=9)
def mean_variance_normalization(x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9) -> Tensor:
    mean, variance = _moments(x, distinct_axes(x, axes or range(x.rank)))
    deviation = variance.map(lambda variance: apply(Op.SQRT, variance) + epsilon)
    return ((widened(x) - mean) / deviation).cast(x.dtype)


@lowers("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    if p not in (1, 2):
        raise ValueError(f"p is {p}; it must be 1 or 2")
    axes, wide = [x.axis(axis)], widened(x)
    # Measured in units of the largest element, no square overflows or vanishes.
    unit = wide.map(abs).reduce(Op.MAX, axes).map(lambda peak: where(equal(peak, 0) | apply(Op.IS_INF, peak), 1, peak))
    norm = total(axes, lambda x, unit: abs(x / unit) if p == 1 else _square(x / unit), wide, unit)
    if p == 2:
        norm = norm.map(partial(apply, Op.SQRT))
    return elementwise(lambda x, unit, norm: where(equal(norm, 0), 0, x / unit / norm), wide, unit, norm).cast(x.dtype)


@lowers("LRN")
def lrn(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    _require_channels(x)
    require(size > 0, f"size is {size}; it must be positive")

    def neighbour(i: Index, r: Index) -> Expr:
        channel = i[1] + r[0] - (size - 1) // 2
        return _square(real(where(inside([channel], x.shape[1:2]), x[i[0], channel, *i[2:]], 0)))

    energy = reduction(Op.ADD, x.shape, [size], neighbour)
    return elementwise(lambda v, e: (real(v) * apply(Op.POW, bias + alpha / size * e, -beta)).cast(x.dtype), x, energy)
