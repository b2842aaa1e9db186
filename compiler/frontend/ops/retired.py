"""Operators that ONNX once had as experiments. Converters from Caffe and Core ML wrote them, and files remain."""

from vkplan.compiler.frontend.ops.convolution import add_bias
from vkplan.compiler.frontend.ops.slicing import slice_10, slice_axis
from vkplan.compiler.frontend.registry import lowers, pointwise
from vkplan.compiler.frontend.tensor import Tensor, constant, require
from vkplan.compiler.ir.conditionals import maximum
from vkplan.compiler.ir.expr import Expr, dim, lift


def _require_image(x: Tensor) -> None:
    require(x.rank == 4, f"the input must have the axes [N, C, H, W], not shape {list(x.shape)}")


@pointwise("Scale")
def scaled(x: Expr, *, scale: float = 1.0) -> Expr:
    return x * scale


@lowers("ImageScaler")
def image_scaler(x: Tensor, *, scale: float = 1.0, bias: tuple[float, ...] = ()) -> Tensor:
    _require_image(x)
    return add_bias(x * scale, constant(bias, x.dtype) if bias else None)


@lowers("Crop")
def crop(x: Tensor, *, border: tuple[int, ...] = (0, 0, 0, 0), scale: tuple[int, ...] = ()) -> Tensor:
    """`scale` is the height and width to keep, and replaces the borders at the bottom and on the right."""
    _require_image(x)
    if len(border) != 4 or len(scale) not in (0, 2) or min(*border, *scale) < 0:
        raise ValueError(f"border must be 4 sizes and scale 2, not {list(border)} and {list(scale)}")
    left, top, right, bottom = border
    height, width = scale or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    for axis, start, length in ((2, top, height), (3, left, width)):
        fits = (lift(length) >= 0) & (lift(start + length) <= x.shape[axis])
        require(fits, f"the crop does not fit within axis {axis}, of size {x.shape[axis]}")
        x = slice_axis(x, axis, start, dim(maximum(length, 0)))
    return x


@lowers("DynamicSlice")
def dynamic_slice(x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None) -> Tensor:
    return slice_10(x, starts, ends, axes)
