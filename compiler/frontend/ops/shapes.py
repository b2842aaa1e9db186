"""Operators that read a shape, change it without moving an element, or make a tensor from it."""

from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import TypeVar

import onnx

from vkplan.compiler.frontend.analysis.static_values import dims, from_dims, integers
from vkplan.compiler.frontend.cases import Way, in_each_way
from vkplan.compiler.frontend.registry import lowers
from vkplan.compiler.frontend.structures import Item
from vkplan.compiler.frontend.tensor import Tensor, broadcast_shape, compute, require
from vkplan.compiler.ir.conditionals import where
from vkplan.compiler.ir.dtypes import F32, INDEX, Array, from_numpy
from vkplan.compiler.ir.enumeration import may_hold
from vkplan.compiler.ir.expr import FALSE, TRUE, Dim, Expr, all_of, const, dim, equal
from vkplan.compiler.ir.indexing import Index, size_of

T = TypeVar("T")

_MOST_DOUBTS = 6  # sizes that may or may not be 1, for a Squeeze without axes; each doubles its cases


def replaced(items: Sequence[T], axis: int, *new: T) -> tuple[T, ...]:
    """A shape or an index with these in the place of one axis."""
    return (*items[:axis], *new, *items[axis + 1 :])


def distinct_axes(axes: Sequence[int], rank: int) -> list[int]:
    """The axes, in the order given, counted from the start."""
    if not all(-rank <= axis < rank for axis in axes):
        raise ValueError(f"axes {list(axes)} are out of range for a tensor of rank {rank}")
    counted = [axis % rank for axis in axes]
    if len(set(counted)) < len(counted):
        raise ValueError(f"axes {list(axes)} name an axis twice")
    return counted


def require_sizes(sizes: Sequence[Dim]) -> None:
    for size in sizes:
        require(size >= 0, f"a size is negative in {list(sizes)}")


def filled(shape: Sequence[Dim], value: Expr) -> Tensor:
    return compute(shape, lambda i: value)


def unsqueeze(x: Tensor, *axes: int) -> Tensor:
    """Add axes of size 1, at these places of the result."""
    rank = x.rank + len(axes)
    added = distinct_axes(axes, rank)
    kept = [axis for axis in range(rank) if axis not in added]
    shape = [1 if axis in added else x.shape[kept.index(axis)] for axis in range(rank)]
    return compute(shape, lambda i: x[[i[axis] for axis in kept]])


def squeeze(x: Tensor, *axes: int) -> Tensor:
    """Remove these axes, each of size 1."""
    gone = distinct_axes(axes, x.rank)
    for axis in gone:
        require(equal(x.shape[axis], 1), f"cannot squeeze axis {axis} of {list(x.shape)}")
    kept = [axis for axis in range(x.rank) if axis not in gone]
    shape = [x.shape[axis] for axis in kept]
    return compute(shape, lambda i: x[[0 if axis in gone else i[kept.index(axis)] for axis in range(x.rank)]])


def expand(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """Broadcast against a shape."""
    return compute(broadcast_shape(x.shape, shape), x.broadcast_at)


@lowers("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return from_dims(x.shape[start:end])


@lowers("Size")
def element_count(x: Tensor) -> Tensor:
    return from_dims([x.size], ())


@lowers("Reshape")
def reshape_1(x: Tensor, *, shape: tuple[int, ...] = (), consumed_inputs: object = None) -> Tensor:
    return _reshape(x, shape, allowzero=False)


@lowers("Reshape", since=5)
def reshape_5(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    return _reshape(x, dims(shape), bool(allowzero))


def _reshape(x: Tensor, asked: Sequence[Dim], allowzero: bool) -> Tensor:
    copied = [axis for axis, size in enumerate(asked) if size == 0 and not allowzero]
    free = [axis for axis, size in enumerate(asked) if size == -1]
    if len(free) > 1 or any(axis >= x.rank for axis in copied):
        raise ValueError(f"cannot reshape {list(x.shape)} to {list(asked)}")
    shape = [x.shape[axis] if axis in copied else size for axis, size in enumerate(asked)]
    if free:
        # Sizes on both sides cancel first: a sum such as past + seq then needs no division, and a zero does no harm.
        left, divisors = list(x.shape), []
        for size in replaced(shape, free[0]):
            if size in left:
                left.remove(size)
            else:
                divisors.append(size)
        require(size_of(divisors) > 0, f"cannot reshape {list(x.shape)} to {list(asked)}")
        shape[free[0]] = dim(size_of(left) // size_of(divisors))
    require_sizes(shape)
    return x.reshape(shape)


@lowers("Flatten")
def flatten_to_matrix(x: Tensor, *, axis: int = 1) -> Tensor:
    cut = axis if axis == x.rank else x.axis(axis)
    return x.reshape([size_of(x.shape[:cut]), size_of(x.shape[cut:])])


@lowers("Squeeze")
def squeeze_1(x: Tensor, *, axes: tuple[int, ...] = ()) -> Item:
    if axes:
        return squeeze(x, *axes)
    ones = [equal(size, 1) for size in x.shape]
    doubts = list(dict.fromkeys(one for one in ones if one is not TRUE and may_hold(one)))
    for doubt in doubts[_MOST_DOUBTS:]:
        require(~doubt, f"the result's rank depends on too many sizes, such as whether {doubt}; give the node its axes")
    ways = []
    for answers in product((True, False), repeat=min(len(doubts), _MOST_DOUBTS)):
        holds = {TRUE: True, **dict(zip(doubts, answers, strict=False))}
        if may_hold(condition := all_of(one if answer else ~one for one, answer in holds.items())):
            gone = [axis for axis, one in enumerate(ones) if holds.get(one)]
            ways.append(
                Way(condition, partial(lambda *axes: [squeeze(x, *axes)], *gone), is_essential=not any(answers))
            )
    (result,) = in_each_way(ways)
    assert result is not None
    return result


@lowers("Squeeze", since=13)
def squeeze_13(x: Tensor, axes: Tensor | None = None) -> Item:
    return squeeze_1(x, axes=() if axes is None else integers(axes))


@lowers("Unsqueeze")
def unsqueeze_1(x: Tensor, *, axes: tuple[int, ...]) -> Tensor:
    return unsqueeze(x, *axes)


@lowers("Unsqueeze", since=13)
def unsqueeze_13(x: Tensor, axes: Tensor) -> Tensor:
    return unsqueeze(x, *integers(axes))


@lowers("Expand")
def expand_8(x: Tensor, shape: Tensor) -> Tensor:
    sizes = dims(shape)
    require_sizes(sizes)
    return expand(x, sizes)


@lowers("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, value: Array | None = None) -> Tensor:
    sizes = dims(shape)
    require_sizes(sizes)
    return filled(sizes, const(0, F32) if value is None else const(value.item(), from_numpy(value.dtype)))


@lowers("EyeLike")
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    if x.rank != 2:
        raise ValueError(f"the input must be a matrix, not of shape {list(x.shape)}")
    element = x.dtype if dtype is None else from_numpy(onnx.helper.tensor_dtype_to_np_dtype(dtype))
    return compute(x.shape, lambda i: where(equal(i[1] - i[0], k), const(1, element), const(0, element)))


@lowers("OneHot")
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1, opset: int) -> Tensor:
    (size,) = dims(depth)
    require(size > 0, "the depth must be positive")
    require(equal(values.size, 2), "'values' must hold an off value and an on value")
    (axis,) = distinct_axes([axis], indices.rank + 1)
    choices = values.reshape([2])

    def element(i: Index) -> Expr:
        hot = indices[replaced(i, axis)].cast(INDEX)
        wrapped = equal(hot + size, i[axis]) if opset >= 11 else FALSE
        return where(equal(hot, i[axis]) | wrapped, choices[1], choices[0])

    return compute([*indices.shape[:axis], size, *indices.shape[axis:]], element)
