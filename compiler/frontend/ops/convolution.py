"""Convolutions."""

from collections.abc import Sequence
from typing import Any

from vkplan.compiler.frontend.analysis.static_values import dims, integers
from vkplan.compiler.frontend.builder import builder
from vkplan.compiler.frontend.ops.interpolation import blend, linear_taps, real, split, zero_padded
from vkplan.compiler.frontend.ops.windows import Window, per_axis, places_of, steps_of, windows_over
from vkplan.compiler.frontend.registry import lowers
from vkplan.compiler.frontend.tensor import Tensor, compute, contraction, reduction, require
from vkplan.compiler.ir.conditionals import maximum, minimum, where
from vkplan.compiler.ir.convolution import leading_share
from vkplan.compiler.ir.expr import Dim, Expr, all_of, dim, equal, lift
from vkplan.compiler.ir.indexing import Index, Shape, flatten, inside, size_of
from vkplan.compiler.ir.nodes import AutoPad, Composite, Conv, ConvTranspose
from vkplan.compiler.ir.opcodes import Op

_SAME: dict[str, AutoPad] = {"SAME_UPPER": "SAME_UPPER", "SAME_LOWER": "SAME_LOWER"}


def _check_weights(x: Tensor, w: Tensor, group: int, kernel_shape: Sequence[int], transposed: bool = False) -> None:
    problem = f"weights of shape {list(w.shape)} with group={group} do not suit an input of shape {list(x.shape)}"
    if x.rank < 3 or w.rank != x.rank or group < 1:
        raise ValueError(problem)
    require(equal(x.shape[1], w.shape[0] if transposed else w.shape[1] * group) & equal(w.shape[0] % group, 0), problem)
    if kernel_shape and tuple(kernel_shape) != w.shape[2:]:
        raise ValueError(f"kernel_shape {list(kernel_shape)} does not match weights of shape {list(w.shape)}")


def _composite(
    kind: type[Composite],
    x: Tensor,
    w: Tensor,
    shape: Shape,
    windows: list[Window],
    group: int,
    padding: Shape | AutoPad,
) -> Tensor:
    node = kind(
        source=x.value,
        weights=w.value,
        output=builder().value(shape, x.dtype),
        strides=tuple(window.stride for window in windows),
        dilations=tuple(window.dilation for window in windows),
        groups=group,
        padding=padding,
        origin=builder().origin,
    )
    builder().add(node)
    return Tensor(node.output)


def add_bias(y: Tensor, bias: Tensor | None) -> Tensor:
    """Add one value to each channel."""
    if bias is None:
        return y
    require(bias.rank == 1 and equal(bias.size, y.shape[1]), f"the bias is {list(bias.shape)}, not [{y.shape[1]}]")
    return compute(y.shape, lambda i: y[i] + bias[i[1]])


def convolve(
    x: Tensor,
    w: Tensor,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    """Conv without its bias."""
    _check_weights(x, w, group, kernel_shape)
    windows = windows_over(x.shape[2:], w.shape[2:], strides, dilations, pads, auto_pad)
    shape = (x.shape[0], w.shape[0], *steps_of(windows, auto_pad))
    return _composite(Conv, x, w, shape, windows, group, _SAME.get(auto_pad) or tuple(each.before for each in windows))


@lowers("Conv")
def conv(x: Tensor, w: Tensor, bias: Tensor | None = None, **attributes: Any) -> Tensor:
    return add_bias(convolve(x, w, **attributes), bias)


@lowers("ConvTranspose")
def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    _check_weights(x, w, group, kernel_shape, transposed=True)
    rank = x.rank - 2
    windows = windows_over(x.shape[2:], w.shape[2:], strides, dilations, pads, auto_pad)
    extras = per_axis("output_padding", output_padding, rank, 0)
    uncropped = [
        (each.size - 1) * each.stride + each.reach + extra for each, extra in zip(windows, extras, strict=True)
    ]
    space: Sequence[Dim]
    padding: Shape | AutoPad
    if output_shape or auto_pad in _SAME:
        given: Sequence[int] = output_shape[2:] if len(output_shape) == x.rank else output_shape
        same = [minimum(each.size * each.stride, full) for each, full in zip(windows, uncropped, strict=True)]
        space = per_axis("output_shape", given, rank, 1) if given else tuple(same)
        padding = mode = _SAME.get(auto_pad, "SAME_LOWER")
        if any(extras):  # they count towards the total, which the composite would work out without them
            totals = [maximum(full - size, 0) for full, size in zip(uncropped, space, strict=True)]
            padding = tuple(leading_share(total, mode) for total in totals)
    else:
        space = [full - each.before - each.after for each, full in zip(windows, uncropped, strict=True)]
        padding = tuple(each.before for each in windows)
    require(all_of(lift(size) > 0 for size in space), f"the pads leave nothing of an output of size {uncropped}")
    shape = (x.shape[0], w.shape[1] * group, *space)
    return add_bias(_composite(ConvTranspose, x, w, shape, windows, group, padding), bias)


@lowers("Col2Im")
def col2im(
    columns: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    """Each pixel gathers from the blocks that cover it."""
    space, block = dims(image_shape), integers(block_shape)
    windows = windows_over(space, block, strides, dilations, pads)
    steps, taps = [window.count() for window in windows], size_of(block)
    fits = columns.rank == 3 and equal(columns.shape[1] % taps, 0) & equal(columns.shape[2], size_of(steps))
    require(fits, f"columns of shape {list(columns.shape)} are not {steps} blocks of {list(block)}")

    def element(i: Index, tap: Index) -> Expr:
        starts = [at + each.before - t * each.dilation for at, t, each in zip(i[2:], tap, windows, strict=True)]
        step = [start // each.stride for start, each in zip(starts, windows, strict=True)]
        aligned = all_of(equal(start % each.stride, 0) for start, each in zip(starts, windows, strict=True))
        value = columns[i[0], i[1] * taps + flatten(tap, block), flatten(step, steps)]
        return where(aligned & inside(step, steps), value, 0)

    return reduction(Op.ADD, (columns.shape[0], columns.shape[1] // taps, *space), block, element)


@lowers("DeformConv")
def deform_conv(
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    offset_group: int = 1,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    _check_weights(x, w, group, kernel_shape)
    (images, channels), kernel, rank = x.shape[:2], w.shape[2:], x.rank - 2
    windows = windows_over(x.shape[2:], kernel, strides, dilations, pads)
    space = [window.count() for window in windows]
    require(offset_group > 0 and equal(channels % offset_group, 0), "offset_group does not divide the channels")
    offset.require_shape((images, dim(offset_group * size_of(kernel) * rank), *space), "offset")
    if mask is not None:
        mask.require_shape((images, dim(offset_group * size_of(kernel)), *space), "mask")

    def sample(i: Index) -> Expr:
        image, step, tap, channel = i[0], i[1 : 1 + rank], i[1 + rank : -1], i[-1]
        point = flatten((channel // (channels // offset_group), *tap), (offset_group, *kernel))
        shifts = [real(offset[image, point * rank + axis, *step]) for axis in range(rank)]
        place = [real(at, by.dtype) + by for at, by in zip(places_of(windows, step, tap), shifts, strict=True)]
        value = blend([linear_taps(*split(at)) for at in place], zero_padded(x, image, channel)).cast(x.dtype)
        return value if mask is None else value * mask[image, point, *step]

    columns = compute((images, *space, *kernel, channels), sample)
    fan_out, fan_in = w.shape[0] // group, w.shape[1]

    def factors(i: Index, k: Index) -> tuple[Expr, Expr]:
        (image, part, written, *step), (*tap, read) = i, k
        return columns[image, *step, *tap, part * fan_in + read], w[part * fan_out + written, read, *tap]

    grouped = contraction((images, group, fan_out, *space), (*kernel, fan_in), factors)
    return add_bias(grouped.reshape((images, w.shape[0], *space)), bias)
