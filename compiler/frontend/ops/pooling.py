"""Pools."""

from collections.abc import Callable, Sequence
from typing import Any

from vkplan.compiler.frontend.analysis.static_values import dims
from vkplan.compiler.frontend.builder import builder
from vkplan.compiler.frontend.ops.interpolation import real
from vkplan.compiler.frontend.ops.reduction import attains, average, total
from vkplan.compiler.frontend.ops.windows import places_of, steps_of, windows_over
from vkplan.compiler.frontend.registry import lowers
from vkplan.compiler.frontend.tensor import Tensor, compute, reduction, require, scatter
from vkplan.compiler.ir.conditionals import checked, clamp, where
from vkplan.compiler.ir.dtypes import I32, I64, INDEX
from vkplan.compiler.ir.expr import Expr, apply, lift
from vkplan.compiler.ir.indexing import Index, flatten, inside, size_of, unflatten
from vkplan.compiler.ir.nodes import identity_of
from vkplan.compiler.ir.opcodes import Combiner, Op


class _Pool:
    """The windows over a tensor of shape [batch, channels, *space]."""

    def __init__(
        self,
        x: Tensor,
        *,
        kernel_shape: Sequence[int],
        auto_pad: str = "NOTSET",
        ceil_mode: int = 0,
        dilations: Sequence[int] = (),
        pads: Sequence[int] = (),
        strides: Sequence[int] = (),
    ) -> None:
        self.x, self.kernel = x, kernel_shape
        self.windows = windows_over(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
        self.shape = (*x.shape[:2], *steps_of(self.windows, auto_pad, lambda each: each.pool_count(bool(ceil_mode))))

    def combine(self, combiner: Combiner, function: Callable[[Expr, Index, Index], Expr]) -> Tensor:
        """Combine `function(element, output's index, tap)` over each window, leaving out the padding."""

        def element(i: Index, tap: Index) -> Expr:
            place = places_of(self.windows, i[2:], tap)
            value = function(self.x[*i[:2], *place], i, tap)
            return where(inside(place, self.x.shape[2:]), value, identity_of(combiner, value.dtype))

        return reduction(combiner, self.shape, self.kernel, element)


@lowers("MaxPool")
def max_pool(
    x: Tensor, *, storage_order: int = 0, output_count: int, **geometry: Any
) -> Tensor | tuple[Tensor, Tensor]:
    pool = _Pool(x, **geometry)
    peak = pool.combine(Op.MAX, lambda value, i, tap: value)
    if output_count == 1:
        return peak
    last = size_of(pool.kernel) - 1
    winner = pool.combine(
        Op.MIN, lambda value, i, tap: where(attains(value, peak[i]), flatten(tap, pool.kernel), last).cast(I32)
    )

    def position(i: Index) -> Expr:
        place = places_of(pool.windows, i[2:], unflatten(clamp(winner[i].cast(INDEX), 0, last), pool.kernel))
        order = -1 if storage_order else 1
        return flatten(i[:2] + place[::order], x.shape[:2] + x.shape[2:][::order]).cast(I64)

    return peak, compute(pool.shape, position)


@lowers("AveragePool")
def average_pool(x: Tensor, *, count_include_pad: int = 0, **geometry: Any) -> Tensor:
    pool = _Pool(x, **geometry)
    sums = pool.combine(Op.ADD, lambda value, i, tap: real(value))

    def element(i: Index) -> Expr:
        counts = [  # what overhangs the padding under ceil_mode never counts
            window.taps_within(step, -window.before, window.size + window.after)
            if count_include_pad
            else window.taps_within(step, 0, window.size)
            for window, step in zip(pool.windows, i[2:], strict=True)
        ]
        return (sums[i] / real(size_of(counts), sums.dtype)).cast(x.dtype)

    return compute(pool.shape, element)


def _power(x: Expr, p: float) -> Expr:
    """Of the magnitude."""
    if p == 2:
        return x * x
    return abs(x) if p == 1 else apply(Op.SQRT, abs(x)) if p == 0.5 else apply(Op.POW, abs(x), p)


def _root(sums: Tensor, p: float) -> Tensor:
    require(p > 0, f"p is {p}; it must be positive")
    return sums.map(lambda value: _power(value, 1 / p))


@lowers("LpPool")
def lp_pool(x: Tensor, *, p: float = 2, **geometry: Any) -> Tensor:
    return _root(_Pool(x, **geometry).combine(Op.ADD, lambda value, i, tap: _power(real(value), p)), p).cast(x.dtype)


@lowers("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return x.reduce(Op.MAX, range(2, x.rank))


@lowers("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return average(range(2, x.rank), real, x).cast(x.dtype)


@lowers("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: float = 2) -> Tensor:
    return _root(total(range(2, x.rank), lambda value: _power(real(value), p), x), p).cast(x.dtype)


@lowers("MaxUnpool")
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    indices.require_shape(x.shape, "the indices")
    windows = windows_over(x.shape[2:], kernel_shape, strides, pads=pads)
    space = [(each.size - 1) * each.stride + each.reach - each.before - each.after for each in windows]
    shape = (*x.shape[:2], *space) if output_shape is None else dims(output_shape)
    size, message = size_of(shape), ": ".join([*builder().origin[:1], "an index is out of range"])

    def update(i: Index) -> tuple[Index, Expr]:
        position = indices[i].cast(INDEX)
        return (checked(inside([position], [size]), clamp(position, 0, size - 1), message),), x[i]

    return scatter(compute([size], lambda i: lift(0, x.dtype)), x.shape, update).reshape(shape)
