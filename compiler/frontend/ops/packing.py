"""How items of several forms cross the edge of a branch or a loop as one list of tensors."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

from vkplan.compiler.frontend.analysis.static_values import bind, from_dims
from vkplan.compiler.frontend.builder import builder
from vkplan.compiler.frontend.cases import Way, either, flattened, in_each_way
from vkplan.compiler.frontend.ops.shapes import filled
from vkplan.compiler.frontend.ops.stacks import as_stack, made_ragged
from vkplan.compiler.frontend.structures import (
    Alternatives,
    Case,
    Item,
    TensorList,
    TensorStack,
    form_of,
    tensors_in,
    with_each_tensor,
)
from vkplan.compiler.frontend.tensor import Tensor, compute
from vkplan.compiler.ir.conditionals import where
from vkplan.compiler.ir.dtypes import I32, DType
from vkplan.compiler.ir.expr import TRUE, Dim, Expr, const, dim, equal, lift

ABSENT = -1  # as a rank


@dataclass(frozen=True)
class AsItIs:
    """For items of one form."""

    form: Hashable
    like: Item = field(compare=False)

    def pack(self, item: Item) -> list[Tensor]:
        return list(tensors_in(item))

    def unpack(self, tensors: Iterator[Tensor]) -> Item:
        return with_each_tensor(self.like, lambda _: next(tensors))


@dataclass(frozen=True)
class AsStack:
    """For sequences of any length."""

    dtype: DType
    ragged: frozenset[int]
    empty_room: tuple[Dim, ...] = field(compare=False)  # what a sequence with no tensors is given

    def pack(self, item: Item) -> list[Tensor]:
        if not tensors_in(item):
            item = TensorStack(filled([0, *self.empty_room], const(0, self.dtype)))
        return list(tensors_in(made_ragged(as_stack(item), self.ragged)))

    def unpack(self, tensors: Iterator[Tensor]) -> Item:
        return TensorStack(next(tensors), next(tensors) if self.ragged else None, self.ragged)


@dataclass(frozen=True)
class WithRank:
    """For tensors of several ranks: one tensor with leading axes of size 1, and the true rank."""

    ranks: tuple[int, ...]

    def pack(self, item: Item) -> list[Tensor]:
        tensor, rank = of_any_rank([(case.condition, tensors_in(case.item)[0]) for case in flattened(Case(TRUE, item))])
        return [tensor.reshape((1,) * (self.ranks[-1] - tensor.rank) + tensor.shape), from_dims([rank], (), I32)]

    def unpack(self, tensors: Iterator[Tensor]) -> Item:
        whole, rank = next(tensors), bind(next(tensors), self.ranks[-1], f"{builder().stem}.rank")

        def view(count: int) -> list[Tensor]:
            spare = [0] * (whole.rank - count)
            return [compute(whole.shape[len(spare) :], lambda i: whole[*spare, *i])]

        (item,) = in_each_way([Way(equal(rank, n), partial(view, n), n == self.ranks[-1]) for n in self.ranks])
        assert item is not None
        return item


Packing: TypeAlias = AsItIs | AsStack | WithRank


def of_any_rank(cases: Sequence[tuple[Expr, Tensor]]) -> tuple[Tensor, Dim]:
    """The tensor whose condition holds, with as many leading axes of size 1 as any needs; and its own rank."""
    tensor, rank = cases[-1][1], lift(cases[-1][1].rank)
    for condition, each in cases[:-1]:
        tensor, rank = either(condition, each, tensor), where(condition, each.rank, rank)
    return tensor, dim(rank)


def packing_for(items: Sequence[Item], hidden: Set[Expr]) -> Packing | None:
    """One that holds all the items, if there is any. The `hidden` symbols have no value beyond the edge."""
    if len(set(map(form_of, items))) == 1 and not isinstance(items[0], Alternatives):
        return AsItIs(form_of(items[0]), items[0])
    if all(isinstance(item, TensorList | TensorStack) for item in items):
        return _for_sequences(items, hidden)
    cases = [case.item for item in items for case in flattened(Case(TRUE, item))]
    tensors = [each for each in cases if isinstance(each, Tensor)]
    if len(tensors) == len(cases) and len({each.dtype for each in tensors}) == 1:
        return WithRank(tuple(sorted({each.rank for each in tensors})))
    return None


def _for_sequences(items: Sequence[Item], hidden: Set[Expr]) -> AsStack | None:
    rooms: list[tuple[DType, tuple[Dim, ...]]] = []
    ragged: set[int] = set()
    for item in items:
        if isinstance(item, TensorStack):
            rooms.append((item.rows.dtype, item.room))
            ragged |= item.ragged
        elif shapes := [(each.dtype, each.shape) for each in tensors_in(item)]:
            rooms += shapes
            along = zip(*(shape for _, shape in shapes), strict=False)
            ragged |= {axis for axis, sizes in enumerate(along) if len(set(sizes)) > 1}
    if len({(dtype, len(room)) for dtype, room in rooms}) != 1:
        return None
    dtype, room = rooms[0]
    unseen = {axis for axis, size in enumerate(room) if not hidden.isdisjoint(lift(size).variables)}
    return AsStack(dtype, frozenset(ragged | unseen), tuple(0 if axis in unseen else n for axis, n in enumerate(room)))
