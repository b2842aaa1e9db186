"""Reading and writing at coordinates that a tensor supplies."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from vkplan.compiler.frontend.analysis.static_values import static_value
from vkplan.compiler.frontend.builder import builder
from vkplan.compiler.frontend.ops.shapes import filled, replaced
from vkplan.compiler.frontend.registry import lowers
from vkplan.compiler.frontend.tensor import Tensor, compute, constant, elementwise, require, scatter
from vkplan.compiler.ir.conditionals import checked, clamp, where
from vkplan.compiler.ir.dtypes import BOOL, I32, INDEX, Array
from vkplan.compiler.ir.expr import Dim, Expr, apply, const, equal, lift
from vkplan.compiler.ir.indexing import Index, inside
from vkplan.compiler.ir.opcodes import Combiner, Op
from vkplan.compiler.ir.scalar import INDEX_LIMIT

Place: TypeAlias = Callable[[Index], Index]

_COMBINERS: dict[str, Combiner | None] = {"none": None, "add": Op.ADD, "mul": Op.MUL, "min": Op.MIN, "max": Op.MAX}
_TRUTH_COMBINERS: dict[str, Combiner | None] = _COMBINERS | {"add": Op.MAX, "mul": Op.MIN}


def failure(problem: str) -> str:
    """The message of a check on the device, naming the node being lowered."""
    return ": ".join([*builder().origin[:1], problem])


def insist(condition: Expr, problem: str) -> None:
    """Fail the run unless the data agrees. No other work waits for the answer."""
    compute((), lambda _: checked(condition, lift(0, I32), failure(problem))).value.only_checks = True


def checked_index(index: Expr, size: Dim, what: str = "an index") -> Expr:
    """An index that is safe to use. The run fails unless it lay from 0 up to `size`."""
    return checked(inside([index], [size]), clamp(index, 0, size - 1), failure(f"{what} is out of range"))


def wrap_index(index: Expr, size: Dim) -> Expr:
    """The coordinate for an integer from the data, which may count from the end."""
    at = index.cast(INDEX)
    if lift(size).high >= INDEX_LIMIT:  # a larger index has saturated, and would still seem to be in range
        at = checked(abs(at) < INDEX_LIMIT, at, failure(f"an index passes the limit of {INDEX_LIMIT - 1:,}"))
    return checked_index(_wrapped(at, size), size, f"an index into an axis of size {size}")


def _wrapped(index: Expr, size: Dim) -> Expr:
    return where(index < 0, index + size, index)


def _coordinates(indices: Tensor, size: Dim) -> Callable[[Index], Expr]:
    """A function from a place in `indices` to the coordinate that it holds along an axis of this size."""
    table = static_value(indices)
    if table is None or table.size == 0:
        return lambda i: wrap_index(indices[i], size)
    low, high = int(table.min()), int(table.max())
    require((lift(high) < size) & (lift(-low) <= size), f"indices {low} to {high} do not fit an axis of size {size}")
    table = table.astype(np.int64)
    if isinstance(size, int):
        table = np.where(table < 0, table + size, table)
    steps = _steps(table)
    if steps is not None:
        return lambda i: _wrapped(sum(map(Expr.__mul__, i, steps), lift(int(table.flat[0]))), size)
    stored = constant(table, I32)
    return lambda i: _wrapped(stored[i].cast(INDEX), size) if table.min() < 0 else stored[i].cast(INDEX)


def _steps(table: Array) -> list[int] | None:
    """The step along each axis, if the table is an arithmetic progression along all of them."""
    steps = []
    for axis in range(table.ndim):
        differences = np.diff(table, axis=axis)
        steps.append(int(differences.flat[0]) if differences.size else 0)
        if (differences != steps[-1]).any():
            return None
    return steps


@lowers("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = x.axis(axis)
    coordinate, end = _coordinates(indices, x.shape[axis]), axis + indices.rank
    return compute(replaced(x.shape, axis, *indices.shape), lambda i: x[(*i[:axis], coordinate(i[axis:end]), *i[end:])])


def _element_place(x: Tensor, indices: Tensor, axis: int) -> Place:
    axis = x.axis(axis)
    message = f"indices of shape {list(indices.shape)} do not fit data of shape {list(x.shape)}"
    require(indices.rank == x.rank, message)
    for size, room in zip(replaced(indices.shape, axis), replaced(x.shape, axis), strict=True):
        require(size <= room, message)
    coordinate = _coordinates(indices, x.shape[axis])
    return lambda i: replaced(i, axis, coordinate(i))


@lowers("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    place = _element_place(x, indices, axis)
    return compute(indices.shape, lambda i: x[place(i)])


def _tuple_place(x: Tensor, indices: Tensor, batch_dims: int) -> tuple[Sequence[Dim], Place]:
    """The shape of the slices that the last axis of `indices` picks, and where in `x` each element lies."""
    message = f"indices of shape {list(indices.shape)} do not fit data of shape {list(x.shape)}"
    require(0 <= batch_dims < indices.rank, message)
    outer, depth = indices.rank - 1, int(indices.shape[-1])
    require(batch_dims + depth <= x.rank, message)
    for size, other in zip(indices.shape[:batch_dims], x.shape, strict=False):
        require(equal(size, other), message)

    def column(number: int) -> Tensor:
        return compute(indices.shape[:-1], lambda i: indices[(*i, number)])

    coordinates = [_coordinates(column(number), x.shape[batch_dims + number]) for number in range(depth)]
    shape = indices.shape[:-1] + x.shape[batch_dims + depth :]
    return shape, lambda i: (*i[:batch_dims], *(coordinate(i[:outer]) for coordinate in coordinates), *i[outer:])


@lowers("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    shape, place = _tuple_place(x, indices, batch_dims)
    return compute(shape, lambda i: x[place(i)])


@lowers("Scatter", "ScatterElements")
def scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none") -> Tensor:
    return _scatter(x, indices.shape, _element_place(x, indices, axis), updates, reduction)


@lowers("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    return _scatter(x, *_tuple_place(x, indices, 0), updates, reduction)


def _scatter(x: Tensor, shape: Sequence[Dim], place: Place, updates: Tensor, reduction: str) -> Tensor:
    message = f"the updates must have shape {list(shape)}, not {list(updates.shape)}"
    require(updates.rank == len(shape), message)
    for size, other in zip(updates.shape, shape, strict=True):
        require(equal(size, other), message)
    if reduction == "mean":
        return _scatter_mean(x, place, updates)
    if reduction not in _COMBINERS:
        raise ValueError(f"'{reduction}' is not a reduction")
    combiner = (_TRUTH_COMBINERS if x.dtype is BOOL else _COMBINERS)[reduction]
    return scatter(x, shape, lambda i: (place(i), updates[i]), combiner)


def _scatter_mean(x: Tensor, place: Place, updates: Tensor) -> Tensor:
    """Each value is divided before it is added, so that a mean in range never overflows on the way."""
    wide, one = x.dtype.register, const(1, I32)
    counts = scatter(filled(x.shape, one), updates.shape, lambda i: (place(i), one), Op.ADD).cast(wide)

    def total(share: Callable[[Expr, Expr], Expr]) -> Tensor:
        own = elementwise(share, x.cast(wide), counts)
        return scatter(own, updates.shape, lambda i: (place(i), share(updates[i].cast(wide), counts[place(i)])), Op.ADD)

    if wide.is_float:
        return total(Expr.__truediv__).cast(x.dtype)
    remainders = total(lambda value, count: apply(Op.FLOOR_MOD, value, count))
    return (total(_floor_divide) + remainders / counts).cast(x.dtype)


def _floor_divide(value: Expr, count: Expr) -> Expr:
    quotient = value / count
    return where(quotient * count > value, quotient - 1, quotient)
