"""Between real numbers and their quantised form.

A dequantised weight is never asked for its value here: it stays an expression, so that the plan holds the small form.
"""

from functools import partial

from vkplan.compiler.frontend.ops.casts import convert, element_type
from vkplan.compiler.frontend.registry import lowers
from vkplan.compiler.frontend.tensor import Tensor, compute, elementwise, require
from vkplan.compiler.ir.byte_codes import Quantiser
from vkplan.compiler.ir.conditionals import maximum, where
from vkplan.compiler.ir.dtypes import F32, I32, U8, DType
from vkplan.compiler.ir.expr import Expr, apply, const, equal
from vkplan.compiler.ir.indexing import Index, ceil_div
from vkplan.compiler.ir.opcodes import Op

MICROSOFT = "com.microsoft"

exact_div = partial(apply, Op.EXACT_DIV)


def saturated(steps: Expr, zero_point: Expr, dtype: DType, saturate: int = 1) -> Expr:
    """A float32 count of steps from the zero point, as the nearest value of a quantised type."""
    if dtype.is_float:
        return convert(steps + zero_point.cast(F32), dtype, saturate)
    if dtype.bits > 16:
        raise NotImplementedError(f"quantising to {dtype} is not supported")
    return Quantiser(steps, zero_point.cast(I32), dtype).code


def _parameter(values: Tensor | None, x: Tensor, index: Index, axis: int, block_size: int) -> Expr:
    """The scale or zero point of an element of `x`, whether there is one for the tensor, a slice or a block."""
    if values is None:
        return const(0, F32)
    if values.size == 1:
        return values.item()
    axis = x.axis(axis) if x.rank > 1 or block_size else 0
    if block_size:
        shape = (*x.shape[:axis], ceil_div(x.shape[axis], block_size), *x.shape[axis + 1 :])
        place = (*index[:axis], index[axis] // block_size, *index[axis + 1 :])
    else:
        shape, place = x.shape[axis : axis + 1], index[axis : axis + 1]
    problem = f"scales and zero points must have the shape {list(shape)}, not {list(values.shape)}"
    require(values.rank == len(shape), problem)
    for size, expected in zip(values.shape, shape, strict=True):
        require(equal(size, expected), problem)
    return values[place]


@lowers("QuantizeLinear", domain=MICROSOFT)
@lowers("QuantizeLinear")
def quantise(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    dtype = element_type(output_dtype) if output_dtype else U8 if zero_point is None else zero_point.dtype
    if zero_point is not None and zero_point.dtype is not dtype:
        raise ValueError(f"output_dtype is {dtype}, but the zero point is {zero_point.dtype}")
    working = element_type(precision) if precision else F32

    def element(i: Index) -> Expr:
        step, zero = (_parameter(values, x, i, axis, block_size) for values in (scale, zero_point))
        quotient = exact_div(*(value.cast(working).cast(working.register) for value in (x[i], step)))
        return saturated(quotient.cast(working).cast(F32), zero, dtype, saturate)

    return compute(x.shape, element)


@lowers("DequantizeLinear", domain=MICROSOFT)
@lowers("DequantizeLinear")
def dequantise(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    dtype = element_type(output_dtype) if output_dtype else scale.dtype
    # Any float of 16 bits holds a byte's values, so that nothing is rounded on the way into a contraction.
    working = dtype if dtype is scale.dtype and x.dtype.bits <= 8 < dtype.bits else F32

    def element(i: Index) -> Expr:
        step, zero = (_parameter(values, x, i, axis, block_size).cast(working) for values in (scale, zero_point))
        return ((x[i].cast(working) - zero) * step).cast(dtype)

    return compute(x.shape, element)


def covering(x: Tensor, axes: range) -> tuple[Tensor, Tensor]:
    """The scales and zero points with which a byte spans both zero and the values along these axes."""

    def peak(sign: int) -> Tensor:
        """Of the magnitudes with this sign bit. As integers, their bits are in order, and above those of the rest."""
        bits = x.reduce(Op.MAX, axes, keepdims=False, term=lambda value: value.cast(F32).bitcast(I32) ^ sign)
        return bits.map(lambda greatest: maximum(greatest, 0))

    def step(below: Expr, above: Expr) -> Expr:
        span = above.bitcast(F32) + below.bitcast(F32)
        return where(equal(span, 0), 1, exact_div(span, 255))

    def zero(below: Expr, step: Expr) -> Expr:
        return saturated(exact_div(below.bitcast(F32), step), const(0, U8), U8)

    below, above = peak(-1 << 31), peak(0)
    scale = elementwise(step, below, above)
    return scale, elementwise(zero, below, scale)


@lowers("DynamicQuantizeLinear")
def quantise_dynamically(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    scale, zero_point = covering(x, range(x.rank))
    return quantise(x, scale, zero_point), scale, zero_point
