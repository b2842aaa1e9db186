"""The language that lowerings are written in: tensors, and the primitives that make them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from vkplan.compiler.frontend.analysis.stretching import joint_size, may_stretch
from vkplan.compiler.frontend.builder import builder
from vkplan.compiler.ir.conditionals import minimum
from vkplan.compiler.ir.dtypes import BOOL, I32, Array, DType
from vkplan.compiler.ir.expr import FALSE, TRUE, Dim, Expr, Operand, Result, Var, all_of, apply, equal, lift
from vkplan.compiler.ir.indexing import Index, Shape, axes_for, flatten, size_of, unflatten, variables_in
from vkplan.compiler.ir.named_sizes import shortened
from vkplan.compiler.ir.nodes import Contract, Map, Prefix, Reduce, Require, Scatter, Sieve, Stage, Store
from vkplan.compiler.ir.opcodes import Combiner, Op
from vkplan.compiler.ir.values import Load, Value

TensorLike: TypeAlias = "Tensor | Operand"


@dataclass(frozen=True, eq=False)
class Tensor:
    """Indexing gives one element as an expression. Each operator adds a node; `elementwise` adds one for many."""

    value: Value

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return self.value.size

    def axis(self, number: int) -> int:
        """An axis, which may be counted from the end."""
        if not -self.rank <= number < self.rank:
            raise ValueError(f"axis {number} is out of range for a tensor of rank {self.rank}")
        return number % self.rank

    def __getitem__(self, index: Dim | Sequence[Dim]) -> Load:
        return self.value[index]

    def broadcast_at(self, index: Sequence[Dim]) -> Expr:
        """The element that NumPy's broadcasting pairs with coordinates of this rank or more."""
        trailing = index[len(index) - self.rank :]
        return self[[_stretched(lift(at), size) for at, size in zip(trailing, self.shape, strict=True)]]

    def item(self) -> Load:
        """The only element."""
        require(equal(self.size, 1), f"expected one value, not a tensor of shape {list(self.shape)}")
        return self[[0] * self.rank]

    def require_shape(self, shape: Sequence[Dim], name: str) -> None:
        same = self.rank == len(shape) and all_of(map(equal, self.shape, shape))
        require(same, f"{name} must have shape {list(shape)}, not {list(self.shape)}")

    def map(self, function: Callable[[Expr], Expr]) -> Tensor:
        return elementwise(function, self)

    def cast(self, dtype: DType) -> Tensor:
        return self if dtype is self.dtype else self.map(lambda x: x.cast(dtype))

    def reshape(self, shape: Sequence[Dim]) -> Tensor:
        require(equal(self.size, size_of(shape)), f"cannot reshape {list(self.shape)} to {list(shape)}")
        if tuple(shape) == self.shape:
            return self
        if self.size == 0:
            return compute(shape, lambda i: lift(0, self.dtype))
        return compute(shape, lambda i: self[_reshaped(i, tuple(shape), self.shape)])

    def transpose(self, order: Sequence[int]) -> Tensor:
        if sorted(order) != list(range(self.rank)):
            raise ValueError(f"{list(order)} is not a permutation of {self.rank} axes")
        source = [list(order).index(axis) for axis in range(self.rank)]
        return compute([self.shape[axis] for axis in order], lambda i: self[[i[axis] for axis in source]])

    def reduce(
        self, combiner: Combiner, axes: Sequence[int], keepdims: bool = True, term: Callable[[Expr], Expr] = lambda x: x
    ) -> Tensor:
        gone = sorted({self.axis(axis) for axis in axes})
        kept = [axis for axis in range(self.rank) if keepdims or axis not in gone]

        def element(i: Index, r: Index) -> Expr:
            places = dict(zip(kept, i, strict=True)) | dict(zip(gone, r, strict=True))
            return term(self[[places[axis] for axis in range(self.rank)]])

        shape = [1 if axis in gone else self.shape[axis] for axis in kept]
        return reduction(combiner, shape, [self.shape[axis] for axis in gone], element)

    def __add__(self, other: TensorLike) -> Tensor:
        return elementwise(partial(apply, Op.ADD), self, other)

    def __sub__(self, other: TensorLike) -> Tensor:
        return elementwise(partial(apply, Op.SUB), self, other)

    def __mul__(self, other: TensorLike) -> Tensor:
        return elementwise(partial(apply, Op.MUL), self, other)

    def __truediv__(self, other: TensorLike) -> Tensor:
        return elementwise(partial(apply, Op.DIV), self, other)


def _reshaped(index: Index, shape: Shape, source: Shape) -> Index:
    """Coordinates in `source`. Runs of axes with equal sizes convert apart, which keeps symbolic ones simple."""
    for taken in range(1, len(shape)):
        for given in range(1, len(source)):
            if size_of(shape[:taken]) == size_of(source[:given]):
                head = unflatten(flatten(index[:taken], shape[:taken]), source[:given])
                return head + _reshaped(index[taken:], shape[taken:], source[given:])
    return unflatten(flatten(index, shape), source)


def require(condition: Expr | bool, message: str) -> None:
    """Insist on a fact about sizes: now if it can be decided, and otherwise at the run."""
    fact = lift(condition, BOOL)
    if fact is FALSE:
        raise ValueError(message)
    if not is_known(fact):
        origin = builder().origin
        builder().facts.required.add(fact)
        builder().add(Require(condition=fact, message=": ".join([*origin[:1], message]), origin=origin))


def is_known(fact: Expr) -> bool:
    """Whether it is proved, or every run that gets here checks it."""
    return fact is TRUE or fact in builder().facts.required


def _stretched(at: Expr, size: Dim) -> Dim:
    """The coordinate along an axis of this size, which stays 0 in a run where that is 1."""
    if lift(size).high == 1:
        return 0
    if isinstance(size, int) or not (may_stretch(size, at.extent) if isinstance(at, Var) else size.low <= 1):
        return at
    return minimum(at, size - 1)


def broadcast_shape(*shapes: Sequence[Dim]) -> Shape:
    """NumPy's rule, also for a size that is 1 in some runs only."""
    joint: list[Dim] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, b in enumerate(shape, len(joint) - len(shape)):
            if (a := joint[axis]) == 1 or b == 1 or a == b:
                joint[axis] = b if a == 1 else a
                continue
            a_stretches, b_stretches = may_stretch(a, b), may_stretch(b, a)
            fits = equal(a, b) | (equal(a, 1) & a_stretches) | (equal(b, 1) & b_stretches)
            require(fits, f"cannot broadcast {' with '.join(str(list(s)) for s in shapes)}")
            if a_stretches and b_stretches:
                joint[axis] = joint_size(a, b)
            elif a_stretches or (isinstance(b, int) and not b_stretches):
                joint[axis] = b
    return tuple(joint)


def constant(data: ArrayLike, dtype: DType | None = None) -> Tensor:
    array: Array = np.asarray(data, dtype.numpy if dtype else None)
    return Tensor(Value.constant(builder().fresh_name(), array))


def compute(shape: Sequence[Dim], element: Callable[[Index], Expr]) -> Tensor:
    """The tensor whose element at `i` is `element(i)`."""
    index = axes_for(shape)
    body = element(index)
    output = builder().value(shape, body.dtype)
    builder().add(Map(axes=variables_in(index), stores=(Store(output, index, body),), origin=builder().origin))
    return Tensor(output)


def with_short_sizes(x: Tensor) -> Tensor:
    """The same tensor, with a name for each size whose formula has grown long."""
    shape = tuple(size if isinstance(size, int) else shortened(size) for size in x.shape)
    return x if shape == x.shape else compute(shape, x.__getitem__)


def elementwise(function: Callable[..., Expr], *operands: TensorLike) -> Tensor:
    """Apply a function of scalars, with broadcasting. Operands that are not tensors are passed as they are."""
    shape = broadcast_shape(*(operand.shape for operand in operands if isinstance(operand, Tensor)))
    return compute(shape, lambda i: function(*(x.broadcast_at(i) if isinstance(x, Tensor) else x for x in operands)))


def reduction(
    combiner: Combiner, shape: Sequence[Dim], row: Sequence[Dim], element: Callable[[Index, Index], Expr]
) -> Tensor:
    """At each `i` of `shape`, `element(i, r)` combined over every `r` of `row`."""
    index, along = axes_for(shape), axes_for(row, "r")
    body = element(index, along)
    output = builder().value(shape, body.dtype)
    node = Reduce(
        axes=variables_in(index),
        row=variables_in(along),
        stages=(Stage(combiner, body),),
        stores=(Store(output, index, Result(0, body.dtype)),),
        origin=builder().origin,
    )
    builder().add(node)
    return Tensor(output)


def contraction(
    shape: Sequence[Dim], depth: Sequence[Dim], factors: Callable[[Index, Index], tuple[Expr, Expr]]
) -> Tensor:
    """At each `i` of `shape`, the sum over every `k` of `depth` of the product of `factors(i, k)`.

    An axis that only the first factor uses is M, one that only the second uses is N, and the rest are batch.
    """
    index, along = axes_for(shape), axes_for(depth, "k")
    left, right = factors(index, along)
    if left.dtype is not right.dtype:
        raise TypeError(f"factors have different types: {left.dtype} and {right.dtype}")
    output, axes = builder().value(shape, left.dtype), variables_in(index)
    node = Contract(
        axes=axes,
        m=tuple(axis for axis in axes if axis not in right.variables),
        n=tuple(axis for axis in axes if axis in right.variables and axis not in left.variables),
        k=variables_in(along),
        left=left,
        right=right,
        stores=(Store(output, index, Result(0, left.dtype)),),
        origin=builder().origin,
    )
    builder().add(node)
    return Tensor(output)


def prefix(combiner: Combiner, x: Tensor, axis: int) -> Tensor:
    """The inclusive running sum, product, minimum or maximum along an axis."""
    index = axes_for(x.shape)
    if not isinstance(index[axis], Var):
        return x
    output = builder().value(x.shape, x.dtype)
    stage, store = Stage(combiner, x[index]), Store(output, index, Result(0, x.dtype))
    builder().add(
        Prefix(axes=variables_in(index), along=index[axis], stage=stage, stores=(store,), origin=builder().origin)
    )
    return Tensor(output)


def sieve(shape: Sequence[Dim], admits: Callable[[Index], Expr], excludes: Callable[[Index, Expr], Expr]) -> Tensor:
    """The int32 positions that are kept along the last axis, which has two or more, and then -1s.

    In order, each `i` is kept if `admits(i)`, unless `excludes(i, earlier)` for an earlier position that was kept.
    """
    index, earlier, output = axes_for(shape), Var("earlier", shape[-1]), builder().value(shape, I32)
    node = Sieve(
        axes=variables_in(index),
        along=index[-1],
        earlier=earlier,
        admits=admits(index),
        excludes=excludes(index, earlier),
        stores=(Store(output, index, Result(0, I32)),),
        origin=builder().origin,
    )
    builder().add(node)
    return Tensor(output)


def scatter(
    base: Tensor,
    space: Sequence[Dim],
    update: Callable[[Index], tuple[Sequence[Dim], Expr]],
    combiner: Combiner | None = None,
) -> Tensor:
    """`base`, with the (coordinates, value) of `update(i)` written at each `i` of `space`, in no set order.

    A write out of range is dropped.
    """
    index = axes_for(space)
    place, body = update(index)
    output = builder().value(base.shape, base.dtype)
    node = Scatter(
        axes=variables_in(index),
        stores=(Store(output, tuple(map(lift, place)), body),),
        initial=base[axes_for(base.shape, "j")],
        combiner=combiner,
        origin=builder().origin,
    )
    builder().add(node)
    return Tensor(output)
