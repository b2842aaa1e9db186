"""Resize and Upsample."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial, reduce
from operator import add
from typing import TypeGuard

import numpy as np

from vkplan.compiler.frontend.analysis.static_values import bind, dims, required, static_value
from vkplan.compiler.frontend.builder import builder
from vkplan.compiler.frontend.ops.interpolation import (
    Tap,
    blend,
    cubic_far,
    cubic_near,
    cubic_taps,
    from_real,
    linear_taps,
    real,
    split,
)
from vkplan.compiler.frontend.registry import lowers
from vkplan.compiler.frontend.tensor import Tensor, compute, constant, reduction, require
from vkplan.compiler.ir.conditionals import clamp, maximum, minimum, where
from vkplan.compiler.ir.dtypes import F32, I32, INDEX
from vkplan.compiler.ir.expr import Const, Dim, Expr, all_of, apply, const, dim, equal, lift
from vkplan.compiler.ir.indexing import Index, capacity, ceil_div, inside
from vkplan.compiler.ir.opcodes import Op

_exact_div = partial(apply, Op.EXACT_DIV)
_fast_div = partial(apply, Op.DIV)

# Up to this numerator and denominator, float32 coordinates fall on the same side of every tie as exact ones.
_SIMPLE_RATIO = 64
_STUDIED_SIZES = 1 << 14  # of a length that is open, for which tiles take the exact ratio
_TIE = 1e-6  # onnxruntime takes a coordinate this near to a half for one


@dataclass(frozen=True)
class _Axis:
    """How one axis is resized. Coordinates are float32, worked out in the order that onnxruntime does."""

    size: Dim
    resized: Dim
    scale: Expr
    transform: str
    start: Expr  # of the region of interest
    end: Expr

    @property
    def is_unchanged(self) -> bool:
        return self.size == self.resized and self.scale == 1 and self.start == 0 and self.end == 1

    def source(self, at: Expr, divide: Callable[[Expr, Expr], Expr] = _exact_div) -> Expr:
        """The coordinate in the input of an output element."""
        x, last, steps = real(at), real(self.size - 1), real(maximum(self.resized - 1, 1))
        several = lift(self.resized) > 1
        match self.transform:
            case "asymmetric":
                return divide(x, self.scale)
            case "tf_half_pixel_for_nn":
                return divide(x + 0.5, self.scale)
            case "half_pixel":
                return divide(x + 0.5, self.scale) - 0.5
            case "pytorch_half_pixel":
                return where(several, divide(x + 0.5, self.scale) - 0.5, 0)
            case "half_pixel_symmetric":
                shortfall = 1 - divide(real(self.resized), self.scale * real(self.size))
                return real(self.size) * 0.5 * shortfall + divide(x + 0.5, self.scale) - 0.5
            case "align_corners":
                return divide(x * last, steps)
            case "tf_crop_and_resize":
                spread = self.start * last + divide(x * (self.end - self.start) * last, steps)
                return where(several, spread, 0.5 * (self.start + self.end) * last)
        raise ValueError(f"'{self.transform}' is not a coordinate_transformation_mode")

    @property
    def fraction(self) -> Fraction | None:
        """The simple one that the scale is, or is the nearest float32 to."""
        if not isinstance(self.scale, Const) or not 0 < self.scale.value <= _SIMPLE_RATIO:
            return None
        near = Fraction(self.scale.value).limit_denominator(_SIMPLE_RATIO)
        return near if near.numerator <= _SIMPLE_RATIO and np.float32(near) == self.scale.value else None

    def source_ratio(self, at: Expr) -> tuple[Expr, int] | None:
        """The coordinate by that fraction, as a numerator and a denominator."""
        if self.fraction is None:
            return None
        up, down = self.fraction.as_integer_ratio()
        if self.transform == "asymmetric":
            return at * down, up
        if self.transform == "tf_half_pixel_for_nn":
            return (2 * at + 1) * down, 2 * up
        if self.transform == "half_pixel":
            return (2 * at + 1) * down - up, 2 * up
        if self.transform == "pytorch_half_pixel":
            return where(lift(self.resized) > 1, (2 * at + 1) * down - up, 0), 2 * up
        return None

    def split_source(self, at: Expr, clamped: bool) -> tuple[Expr, Expr]:
        """The index at or below the coordinate, and the fraction beyond it, for a result that is continuous in it."""
        ratio = self.source_ratio(at)
        # Unless they are halves or the like, float coordinates lose digits along the axis, and so differ between tiles.
        if ratio and self.fraction and any(term.bit_count() > 1 for term in self.fraction.as_integer_ratio()):
            numerator, unit = ratio
            numerator = clamp(numerator, 0, (self.size - 1) * unit) if clamped else numerator
            return numerator // unit, real(numerator % unit) * (1 / unit)
        coordinate = self.source(at, _fast_div)
        return split(clamp(coordinate, 0, real(self.size - 1)) if clamped else coordinate)

    def clamped(self, place: Expr) -> Expr:
        return clamp(place, 0, self.size - 1)


def _scaled_size(size: Dim, scale: float) -> Dim:
    """The floor of a float32 product, as index arithmetic if that gives the same over the whole range."""
    least, most = max(lift(size).low, 0), capacity(size)
    sizes = np.arange(least, (min(most, least + _STUDIED_SIZES) if builder().bindings.opened else most) + 1)
    scaled = (sizes.astype(np.float32) * np.float32(scale)).astype(np.int64)
    if isinstance(size, int):
        return int(scaled[0])
    for ratio in (Fraction(scale).limit_denominator(limit) for limit in (100, 10_000)):
        if np.array_equal(sizes * ratio.numerator // ratio.denominator, scaled):
            return dim(size * ratio.numerator // ratio.denominator)
    return bind(compute((), lambda i: (real(size) * scale).cast(I32)), int(scaled[-1]))


def _ratio(resized: Dim, size: Dim) -> Expr:
    """A constant whenever the two sizes are in a fixed proportion."""
    up, down = capacity(resized), capacity(size)
    if resized == size:
        return const(1, F32)
    return _exact_div(real(up), real(down)) if resized * down == size * up else _exact_div(real(resized), real(size))


def _sized(old: Sequence[Dim], new: Sequence[Dim], policy: str) -> list[tuple[Dim, Expr]]:
    """The size and the scale of each axis."""
    scales = [_ratio(resized, size) for resized, size in zip(new, old, strict=True)]
    if policy == "stretch":
        return list(zip(new, scales, strict=True))
    if policy not in ("not_larger", "not_smaller"):
        raise ValueError(f"'{policy}' is not a keep_aspect_ratio_policy")
    pick = minimum if policy == "not_larger" else maximum

    def rounded(size: Dim) -> Dim:
        return dim(
            reduce(pick, [lift((2 * size * up + down) // (2 * down)) for up, down in zip(new, old, strict=True)])
        )

    return [(rounded(size), reduce(pick, scales)) for size in old]


def _scaled(old: Sequence[Dim], scales: Sequence[float]) -> list[tuple[Dim, Expr]]:
    if not all(0 < scale < np.inf for scale in scales):
        raise ValueError(f"the scales {list(scales)} are not all positive and finite")
    return [(_scaled_size(size, scale), const(scale, F32)) for size, scale in zip(old, scales, strict=True)]


def _nearest_place(axis: _Axis, rounding: str, at: Expr) -> Expr:
    if rounding == "simple":  # before opset 11
        rounding = "ceil" if axis.scale < 1 else "floor"
    if rounding not in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"):
        raise ValueError(f"'{rounding}' is not a nearest_mode")
    if (ratio := axis.source_ratio(at)) and axis.scale == float(axis.fraction or 0):  # or rounding could move a tie
        numerator, unit = ratio
        bias = {"floor": 0, "ceil": unit - 1, "round_prefer_floor": (unit - 1) // 2, "round_prefer_ceil": unit // 2}
        return axis.clamped((numerator + bias[rounding]) // unit)

    def place(i: Index) -> Expr:
        below, rest = split(axis.source(i[0]))
        goes_up = {"ceil": rest > 0, "round_prefer_floor": rest > 0.5 + _TIE, "round_prefer_ceil": rest >= 0.5 - _TIE}
        return where(goes_up.get(rounding, False), below + 1, below).cast(I32)

    return axis.clamped(compute([axis.resized], place)[at].cast(INDEX))  # a table, if the sizes are fixed


def _shape_after(x: Tensor, axes: Mapping[int, _Axis]) -> list[Dim]:
    return [axes[number].resized if number in axes else size for number, size in enumerate(x.shape)]


def _nearest(x: Tensor, axes: Mapping[int, _Axis], rounding: str) -> Tensor:
    return compute(
        _shape_after(x, axes),
        lambda i: x[[_nearest_place(axes[n], rounding, at) if n in axes else at for n, at in enumerate(i)]],
    )


@dataclass(frozen=True)
class _Filter:
    """Linear or cubic interpolation."""

    radius: int
    cubic_a: float
    exclude_outside: bool

    def taps(self, axis: _Axis, at: Expr) -> list[Tap]:
        below, rest = axis.split_source(at, clamped=self.radius == 1)
        if self.radius == 1:
            taps = linear_taps(below, rest)
        else:
            taps = cubic_taps(below, rest, self.cubic_a)
            if self.exclude_outside:
                weights = [where(inside([tap.place], [axis.size]), tap.weight, 0) for tap in taps]
                whole = reduce(add, weights)
                taps = [Tap(tap.place, weight / whole) for tap, weight in zip(taps, weights, strict=True)]
        return [Tap(axis.clamped(tap.place), tap.weight) for tap in taps]

    def weight(self, distance: Expr) -> Expr:
        if self.radius == 1:
            return maximum(1 - distance, 0)
        far = where(distance < 2, cubic_far(distance, self.cubic_a), 0)
        return where(distance <= 1, cubic_near(distance, self.cubic_a), far)

    def interpolate(self, x: Tensor, axes: Mapping[int, _Axis]) -> Tensor:
        def element(i: Index) -> Expr:
            one = const(1, F32)
            taps = [self.taps(axes[n], at) if n in axes else [Tap(at, one)] for n, at in enumerate(i)]
            return blend(taps, x.__getitem__)

        return compute(_shape_after(x, axes), element)

    def smooth(self, x: Tensor, number: int, axis: _Axis) -> Tensor:
        """Shrink one axis, with the filter stretched to cover all of the input."""
        if isinstance(axis.scale, Const):
            half: Dim = int(np.ceil(self.radius / min(axis.scale.value, 1)))
        else:  # the scale is within a rounding of the sizes' ratio
            half = ceil_div(2 * self.radius * axis.size, maximum(2 * axis.resized - 1, 1)) + self.radius
        first = compute([axis.resized], lambda i: (split(axis.source(i[0]))[0] - half + 1).cast(I32))

        def weight(i: Index) -> Expr:
            place = first[i[0]].cast(INDEX) + i[1]
            value = self.weight(abs(real(place) - axis.source(i[0])) * minimum(axis.scale, 1))
            return where(inside([place], [axis.size]), value, 0) if self.exclude_outside else value

        weights = compute([axis.resized, 2 * half], weight)
        shares = weights / weights.reduce(Op.ADD, [1])

        def term(i: Index, r: Index) -> Expr:
            value = real(x[*i[:number], axis.clamped(first[i[number]].cast(INDEX) + r[0]), *i[number + 1 :]])
            return value * shares[i[number], *r].cast(value.dtype)

        return reduction(Op.ADD, _shape_after(x, {number: axis}), [2 * half], term)

    def resize(self, x: Tensor, axes: Mapping[int, _Axis], antialias: bool) -> Tensor:
        y, plain = x, []
        for number, axis in axes.items():
            if antialias and not (isinstance(axis.scale, Const) and axis.scale.value >= 1):
                y = self.smooth(y, number, axis)
            else:
                plain.append((number, axis))
        together = 4 // self.radius  # at most 16 loads for an output
        for start in range(0, len(plain), together):
            y = self.interpolate(y, dict(plain[start : start + together]))
        if self.radius == 1 and not antialias:
            return y.cast(x.dtype)  # onnxruntime truncates integers here, and rounds them otherwise
        return y.map(lambda value: from_real(value, x.dtype))


def _extrapolate(y: Tensor, axes: Mapping[int, _Axis], fill: float) -> Tensor:
    def within(axis: _Axis) -> Tensor:
        last = real(axis.size - 1)
        return compute([axis.resized], lambda i: (axis.source(i[0]) >= 0) & (axis.source(i[0]) <= last))

    masks = {number: within(axis) for number, axis in axes.items()}
    return compute(y.shape, lambda i: where(all_of(mask[i[n]] for n, mask in masks.items()), y[i], fill))


def _region(roi: Tensor | None, count: int) -> list[Expr]:
    if roi is None:
        raise ValueError("tf_crop_and_resize needs the input roi")
    roi.require_shape([2 * count], "roi")
    values = static_value(roi)
    return [roi[n].cast(F32) if values is None else const(float(values[n]), F32) for n in range(2 * count)]


def _is_given(x: Tensor | None) -> TypeGuard[Tensor]:
    return x is not None and x.size != 0


@lowers("Resize", since=11)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    numbers = [x.axis(axis) for axis in axes or range(x.rank)]
    old, count = [x.shape[number] for number in numbers], len(numbers)
    require(len(set(numbers)) == count, f"axes {list(axes)} names an axis twice")
    if _is_given(sizes) and not _is_given(scales):
        sizes.require_shape([count], "sizes")
        targets = _sized(old, dims(sizes), keep_aspect_ratio_policy)
    elif _is_given(scales) and not _is_given(sizes):
        scales.require_shape([count], "scales")
        targets = _scaled(old, required(scales).tolist())
    else:
        raise ValueError("exactly one of scales and sizes must be given")

    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    region = _region(roi, count) if crops else [const(0, F32)] * count + [const(1, F32)] * count
    changed: dict[int, _Axis] = {}
    for n, (resized, scale) in enumerate(targets):
        axis = _Axis(old[n], resized, scale, coordinate_transformation_mode, region[n], region[count + n])
        require((lift(resized) >= 0) & (equal(resized, 0) | (axis.size > 0)), f"cannot resize {axis.size} to {resized}")
        if not axis.is_unchanged:
            changed[numbers[n]] = axis

    if 0 in _shape_after(x, changed):
        return compute(_shape_after(x, changed), lambda i: lift(0, x.dtype))
    if mode == "nearest":
        y = _nearest(x, changed, nearest_mode)
    elif mode in ("linear", "cubic"):
        y = _Filter(1 if mode == "linear" else 2, cubic_coeff_a, bool(exclude_outside)).resize(
            x, changed, bool(antialias)
        )
    else:
        raise ValueError(f"mode '{mode}' is not one of nearest, linear and cubic")
    return _extrapolate(y, changed, extrapolation_value) if crops else y


@lowers("Upsample", since=9)
@lowers("Resize", since=10)
def upsample(x: Tensor, scales: Tensor, *, mode: str = "nearest") -> Tensor:
    mode = "linear" if mode == "bilinear" else mode
    return resize(x, None, scales, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode="simple")


@lowers("Upsample", since=7)
def upsample_by_attribute(x: Tensor, *, scales: Sequence[float], mode: str = "nearest") -> Tensor:
    return upsample(x, constant(scales, F32), mode=mode)
