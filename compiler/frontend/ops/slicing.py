"""Slice, Split and Range: arithmetic progressions whose ends may be fixed, symbolic or data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate

from vkplan.compiler.frontend.analysis.elements import element, loads_of
from vkplan.compiler.frontend.analysis.intervals import users_range
from vkplan.compiler.frontend.analysis.size_arithmetic import as_formula
from vkplan.compiler.frontend.analysis.static_values import bind, dims, integers
from vkplan.compiler.frontend.builder import builder
from vkplan.compiler.frontend.ops.gather import failure
from vkplan.compiler.frontend.ops.movement import scalar_of
from vkplan.compiler.frontend.ops.shapes import distinct_axes, filled, replaced, require_sizes
from vkplan.compiler.frontend.registry import lowers
from vkplan.compiler.frontend.tensor import Tensor, compute, require
from vkplan.compiler.ir.conditionals import checked, clamp, maximum, minimum, where
from vkplan.compiler.ir.dtypes import I32, INDEX
from vkplan.compiler.ir.expr import Const, Dim, Expr, apply, dim, equal, lift
from vkplan.compiler.ir.faults import Assumption
from vkplan.compiler.ir.indexing import capacity, ceil_div
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.rewriting import find, walk
from vkplan.compiler.ir.scalar import INDEX_LIMIT
from vkplan.compiler.ir.values import Load


def slice_axis(x: Tensor, axis: int, start: Dim, length: Dim, step: int = 1) -> Tensor:
    """`length` elements from `start`. Nothing is wrapped or clamped."""
    axis = x.axis(axis)
    if start == 0 and length == x.shape[axis] and step == 1:
        return x
    return compute(replaced(x.shape, axis, length), lambda i: x[replaced(i, axis, start + i[axis] * step)])


def _exact(number: Expr) -> Expr | None:
    """An integer as index arithmetic over sizes and the data. This shows that `i + 1` lies one past `i`."""
    found = element(number) if isinstance(number, Load) else number
    data: dict[Expr, Expr] = {part: part.cast(INDEX) for part in find(Load, [found]) if not part.dtype.is_float}
    return as_formula(found, {**data, **builder().facts.bound})


def _index(number: Expr) -> Expr:
    """An integer as an index. One from the data saturates, unless it is known to fit."""
    exact = _exact(number)
    fits = exact is not None and (exact.is_size or (not _may_be_saturated(exact) and _bears_saturation(exact)))
    return exact if exact is not None and fits else number.cast(INDEX)


def _may_be_saturated(x: Expr) -> bool:
    return not x.is_size and max(-x.low, x.high) >= INDEX_LIMIT // 2


def _bears_saturation(x: Expr) -> bool:
    """A clamp gives the same from a number that has saturated. A remainder, or the difference of two, does not."""
    for part in walk([x]):
        saturated = sum(map(_may_be_saturated, part.args))
        if saturated > (0 if part.op in (Op.FLOORDIV, Op.MOD) else 1):
            return False
    return True


def _distance(start: Expr, end: Expr) -> Expr | None:
    """`end - start`, if it does not depend on the data."""
    low, high = _exact(start), _exact(end)
    return high - low if low is not None and high is not None and (high - low).is_size else None


def _progression(start: Expr, end: Expr, step: int, size: Dim) -> tuple[Expr, Expr]:
    """The first coordinate that a slice takes, and how many it takes."""
    reach = capacity(size) + 1  # no further than this matters, which keeps 64-bit sentinels out of the arithmetic
    start, end = (clamp(bound, -reach, reach) if isinstance(bound, Const) else bound for bound in (start, end))
    start, end = (where(bound < 0, bound + size, bound) for bound in (start, end))
    if step > 0:
        first = maximum(start, 0)
        # With both ends clamped alike, the lengths of the pieces of an axis add up to its own.
        span = clamp(end, 0, size) - (minimum(first, size) if first.is_size else first)
    else:
        first = minimum(maximum(start, 0), size - 1)
        span = first - maximum(end, -1)
    return first, lift(ceil_div(maximum(span, 0), abs(step)))


def _slice(x: Tensor, axis: int, start: Expr, end: Expr, step: int) -> Tensor:
    """Slice between two integer elements."""
    if step == 0:
        raise ValueError("a step cannot be zero")
    size = x.shape[axis]
    step = max(min(step, capacity(size) + 1), -capacity(size) - 1)
    first, length = _progression(_index(start), _index(end), step, size)
    if length.is_size:
        return slice_axis(x, axis, first, dim(length), step)
    if (window := _window(start, end, step, size)) is not None:
        message = f"'{builder().stem}', a slice of length {window}, runs past an end of axis {axis}"
        fault = Assumption(failure(message), builder().stem, capacity(window))
        builder().assumptions.append(fault)
        return slice_axis(x, axis, checked(equal(length, window), first, fault), window, step)
    return slice_axis(x, axis, first, bind(filled([], length.cast(I32)), ceil_div(size, abs(step))), step)


def _window(start: Expr, end: Expr, step: int, size: Dim) -> Dim | None:
    """The length of a slice that the data moves but does not resize, so that the host need not wait to learn it."""
    distance = _distance(start, end)
    if distance is None or (distance * step).low <= 0 or abs(distance).high > capacity(size):
        return None
    # As in a loop over chunks whose last is short.
    overruns = abs(distance) != 1 and isinstance(size, int) and size < _index(end).high < INDEX_LIMIT
    return None if overruns or users_range(builder().stem) else ceil_div(abs(distance), abs(step))


def _slice_axes(
    x: Tensor, starts: Sequence[Expr], ends: Sequence[Expr], axes: Sequence[int], steps: Sequence[int]
) -> Tensor:
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise ValueError("starts, ends, axes and steps differ in length")
    for along in zip(distinct_axes(axes, x.rank), starts, ends, steps, strict=True):
        x = _slice(x, *along)
    return x


@lowers("Slice")
def slice_1(x: Tensor, *, starts: tuple[int, ...], ends: tuple[int, ...], axes: tuple[int, ...] = ()) -> Tensor:
    count = len(starts)
    return _slice_axes(x, list(map(lift, starts)), list(map(lift, ends)), axes or range(count), [1] * count)


@lowers("Slice", since=10)
def slice_10(
    x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None
) -> Tensor:
    count = int(starts.size)
    return _slice_axes(
        x,
        list(loads_of(starts.value)),
        list(loads_of(ends.value)),
        range(count) if axes is None else integers(axes),
        [1] * count if steps is None else integers(steps),
    )


def split(x: Tensor, sizes: Sequence[Dim], axis: int) -> tuple[Tensor, ...]:
    require_sizes(sizes)
    edges: list[Dim] = [0, *accumulate(sizes)]
    require(equal(edges[-1], x.shape[x.axis(axis)]), f"cannot split axis {axis} of {list(x.shape)} into {list(sizes)}")
    return tuple(slice_axis(x, axis, start, size) for start, size in zip(edges, sizes, strict=False))


def _split_into(x: Tensor, sizes: Sequence[Dim], axis: int, count: int) -> tuple[Tensor, ...]:
    if sizes and len(sizes) != count:
        raise ValueError(f"{list(sizes)} does not give one size for each of {count} outputs")
    return split(x, sizes or [x.shape[x.axis(axis)] // count] * count, axis)


@lowers("Split", since=2)
def split_2(x: Tensor, *, split: tuple[int, ...] = (), axis: int = 0, output_count: int) -> tuple[Tensor, ...]:
    return _split_into(x, split, axis, output_count)


@lowers("Split", since=13)
def split_13(
    x: Tensor, sizes: Tensor | None = None, *, axis: int = 0, num_outputs: int | None = None, output_count: int
) -> tuple[Tensor, ...]:
    if num_outputs is None:
        return _split_into(x, () if sizes is None else dims(sizes), axis, output_count)
    if num_outputs != output_count:
        raise ValueError(f"num_outputs is {num_outputs}, but the node has {output_count} outputs")
    total = x.shape[x.axis(axis)]
    chunk = ceil_div(total, num_outputs)
    return split(x, [*[chunk] * (num_outputs - 1), total - chunk * (num_outputs - 1)], axis)


@lowers("Range")
def arange(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    first, step = scalar_of(start), scalar_of(delta)
    count = _range_length(first, scalar_of(limit), step)
    if not start.dtype.is_float:
        base, stride = _index(first), _index(step)
        if (abs(base) + abs(stride) * count).high < INDEX_LIMIT:
            return compute([count], lambda i: (base + i[0] * stride).cast(start.dtype))
    wide = start.dtype.register
    return compute([count], lambda i: (first.cast(wide) + i[0].cast(wide) * step.cast(wide)).cast(start.dtype))


def _range_length(first: Expr, limit: Expr, step: Expr) -> Dim:
    if step == 0:
        raise ValueError("the step cannot be zero")
    if not step.dtype.is_float and isinstance(step, Const) and (distance := _distance(first, limit)) is not None:
        return ceil_div(maximum(distance if step.value > 0 else -distance, 0), abs(int(step)))
    first, limit, step = (number.cast(number.dtype.register) for number in (first, limit, step))
    span = limit - first
    if not step.dtype.is_float:
        count = (span + step - apply(Op.SIGN, step)) / step
    elif isinstance(span, Const) and isinstance(step, Const):
        return max(math.ceil(span.value / step.value), 0)
    else:
        count = apply(Op.CEIL, apply(Op.EXACT_DIV, span, step))
    return bind(filled([], checked(~equal(step, 0), maximum(count, 0), failure("the step cannot be zero"))), None)
