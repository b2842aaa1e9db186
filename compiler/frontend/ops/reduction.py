"""Reductions along axes, and the softmax family."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from vkplan.compiler.frontend.analysis.static_values import integers
from vkplan.compiler.frontend.ops.interpolation import real, real_type
from vkplan.compiler.frontend.registry import lowers
from vkplan.compiler.frontend.tensor import Tensor, compute, elementwise, reduction, require
from vkplan.compiler.ir.conditionals import maximum, where
from vkplan.compiler.ir.dtypes import I32, I64
from vkplan.compiler.ir.expr import Expr, apply, equal, lift
from vkplan.compiler.ir.indexing import Index, capacity, size_of
from vkplan.compiler.ir.opcodes import Combiner, Op

# It keeps the reduced axes, and may give a wider type than it was given.
Reducer: TypeAlias = Callable[[Tensor, Sequence[int]], Tensor]


def widened(x: Tensor) -> Tensor:
    """In a type of at least 32 bits, which can hold its sums."""
    return x.cast(x.dtype.register)


def total(axes: Sequence[int], function: Callable[..., Expr], x: Tensor, *others: Tensor) -> Tensor:
    """The sum along axes of a function of `x` and of tensors that broadcast to it. The axes stay, with size 1."""

    def element(i: Index, r: Index) -> Expr:
        along = dict(zip(axes, r, strict=True))
        place = [along.get(axis, at) for axis, at in enumerate(i)]
        return function(*(each.broadcast_at(place) for each in (x, *others)))

    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    return reduction(Op.ADD, shape, [x.shape[axis] for axis in axes], element)


def average(axes: Sequence[int], function: Callable[..., Expr], x: Tensor, *others: Tensor) -> Tensor:
    sums, count = total(axes, function, x, *others), lift(size_of(x.shape[axis] for axis in axes))
    return sums / (count if sums.dtype.is_float else maximum(count, 1)).cast(sums.dtype)


def distinct_axes(x: Tensor, axes: Sequence[int]) -> list[int]:
    return sorted({x.axis(axis) for axis in axes})


def _without(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Drop axes of size 1."""
    kept = [axis for axis in range(x.rank) if axis not in axes]
    shape = [x.shape[axis] for axis in kept]
    return compute(shape, lambda i: x[[i[kept.index(axis)] if axis in kept else 0 for axis in range(x.rank)]])


def _wide(x: Expr) -> Expr:
    return x.cast(x.dtype.register)


def _exp_above(x: Expr, peak: Expr) -> Expr:
    return apply(Op.EXP, x - peak)


def _log_sum_exp(x: Tensor, axes: Sequence[int]) -> Tensor:
    x = x.cast(real_type(x.dtype))
    peak = x.reduce(Op.MAX, axes).map(lambda peak: where(apply(Op.IS_INF, peak), 0, peak))  # inf - inf is NaN
    return total(axes, _exp_above, x, peak).map(partial(apply, Op.LOG)) + peak


_REDUCERS: dict[str, Reducer] = {
    "ReduceMax": lambda x, axes: x.reduce(Op.MAX, axes),
    "ReduceMin": lambda x, axes: x.reduce(Op.MIN, axes),
    "ReduceProd": lambda x, axes: widened(x).reduce(Op.MUL, axes),
    "ReduceSum": lambda x, axes: total(axes, _wide, x),
    "ReduceMean": lambda x, axes: average(axes, _wide, x),
    "ReduceSumSquare": lambda x, axes: total(axes, lambda v: _wide(v) * _wide(v), x),
    "ReduceL1": lambda x, axes: total(axes, lambda v: abs(_wide(v)), x),
    "ReduceL2": lambda x, axes: total(axes, lambda v: real(v) * real(v), x).map(partial(apply, Op.SQRT)),
    "ReduceLogSum": lambda x, axes: total(axes, real, x).map(partial(apply, Op.LOG)),
    "ReduceLogSumExp": _log_sum_exp,
}


def _register_reducer(operator: str, reducer: Reducer) -> None:
    @lowers(operator)
    def reduce(
        x: Tensor,
        axes_input: Tensor | None = None,
        *,
        axes: Sequence[int] = (),
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Tensor:
        if axes_input is not None and axes_input.size != 0:
            axes = integers(axes_input)
        axes = distinct_axes(x, axes if axes or noop_with_empty_axes else range(x.rank))
        reduced = reducer(x, axes).cast(x.dtype)
        return reduced if keepdims else _without(reduced, axes)


for _operator, _reducer in _REDUCERS.items():
    _register_reducer(_operator, _reducer)


def _log_add_exp(a: Expr, b: Expr) -> Expr:
    peak = maximum(a, b)
    return where(apply(Op.IS_INF, peak), peak, peak + apply(Op.LOG1P, apply(Op.EXP, -abs(a - b))))


@lowers("LogCumSumExp")
def log_cum_sum_exp(x: Tensor, *, axis: int = 0) -> Tensor:
    """Each step doubles the stretch that an element covers. No one shift would suit every prefix."""
    axis, y = x.axis(axis), widened(x)

    def doubled(y: Tensor, stretch: int, i: Index) -> Expr:
        earlier = y[*i[:axis], i[axis] - stretch, *i[axis + 1 :]]
        return where(i[axis] >= stretch, _log_add_exp(y[i], earlier), y[i])

    for step in range(max(capacity(x.shape[axis]) - 1, 0).bit_length()):
        y = compute(x.shape, partial(doubled, y, 1 << step))
    return y.cast(x.dtype)


def attains(value: Expr, extreme: Expr) -> Expr:
    """Whether an element is its row's extreme, as a NaN always is."""
    return equal(value, extreme) | (value.dtype.is_float and apply(Op.IS_NAN, value))


def position_of(combiner: Combiner, x: Tensor, axis: int, last: bool = False) -> Tensor:
    """Where along an axis, which stays, the minimum or maximum first or last occurs. As int32."""
    extreme, size = x.reduce(combiner, [axis]), x.shape[axis]

    def candidate(i: Index, r: Index) -> Expr:
        hit = attains(x[*i[:axis], *r, *i[axis + 1 :]], extreme[i])
        return where(hit, r[0], 0 if last else size - 1).cast(I32)

    return reduction(Op.MAX if last else Op.MIN, extreme.shape, [size], candidate)


def _register_search(operator: str, combiner: Combiner) -> None:
    @lowers(operator)
    def search(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        axis = x.axis(axis)
        require(lift(x.shape[axis]) > 0, f"axis {axis} is empty, so it has no {combiner.text}imum")
        found = position_of(combiner, x, axis, bool(select_last_index)).cast(I64)
        return found if keepdims else _without(found, [axis])


_register_search("ArgMax", Op.MAX)
_register_search("ArgMin", Op.MIN)


@lowers("Softmax", since=13)
def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """Attention is recognised from exactly this form."""
    axes, scores = [x.axis(axis)], widened(x)
    peak = scores.reduce(Op.MAX, axes)
    sums = total(axes, _exp_above, scores, peak)
    return elementwise(lambda score, peak, sums: _exp_above(score, peak) / sums, scores, peak, sums).cast(x.dtype)


@lowers("LogSoftmax", since=13)
def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    axes, scores = [x.axis(axis)], widened(x)
    peak = scores.reduce(Op.MAX, axes)
    # Summed apart from the peak's own 1, tiny shares still show in a confident row's logarithm.
    below = total(axes, lambda score, peak: where(equal(score, peak), 0, _exp_above(score, peak)), scores, peak)
    ties = total(axes, lambda score, peak: equal(score, peak).cast(score.dtype), scores, peak)
    logs = elementwise(lambda below, ties: apply(Op.LOG1P, below + (ties - 1)), below, ties)
    return elementwise(lambda score, peak, log: score - peak - log, scores, peak, logs).cast(x.dtype)


@lowers("Hardmax", since=13)
def hardmax(x: Tensor, axis: int = -1) -> Tensor:
    axis = x.axis(axis)
    winner = position_of(Op.MAX, x, axis)
    return compute(x.shape, lambda i: equal(i[axis].cast(I32), winner.broadcast_at(i)).cast(x.dtype))


def _register_flattening(operator: str, along_axis: Callable[[Tensor, int], Tensor]) -> None:
    """Before opset 13, a row was everything from `axis` on."""

    @lowers(operator)
    def flattened(x: Tensor, *, axis: int = 1) -> Tensor:
        axis = axis if axis == x.rank else x.axis(axis)
        return along_axis(x.reshape((*x.shape[:axis], size_of(x.shape[axis:]))), axis).reshape(x.shape)


_register_flattening("Softmax", softmax)
_register_flattening("LogSoftmax", log_softmax)
_register_flattening("Hardmax", hardmax)
