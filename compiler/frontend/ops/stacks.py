"""Sequences that are held as one tensor, because their length, or a position in them, is known only at the run."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import reduce

from vkplan.compiler.frontend.analysis.static_values import add_bind, as_size, from_dims
from vkplan.compiler.frontend.builder import builder
from vkplan.compiler.frontend.ops.gather import failure, gather
from vkplan.compiler.frontend.ops.movement import concat, crop_to, move_axis, pad_to
from vkplan.compiler.frontend.ops.selection import nonzero_positions
from vkplan.compiler.frontend.ops.shapes import filled, replaced, unsqueeze
from vkplan.compiler.frontend.size_range import Range
from vkplan.compiler.frontend.structures import Item, TensorList, TensorStack, with_each_tensor
from vkplan.compiler.frontend.tensor import Tensor, compute
from vkplan.compiler.ir.conditionals import checked, maximum, where
from vkplan.compiler.ir.dtypes import I32, INDEX
from vkplan.compiler.ir.expr import TRUE, Dim, Expr, all_of, dim, equal, lift
from vkplan.compiler.ir.indexing import Index, capacity


def stack(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    return concat(*(unsqueeze(part, axis) for part in parts), axis=axis)


def take(x: Tensor, axis: int, position: Dim) -> Tensor:
    """One slice of a tensor, without that axis."""
    return compute(replaced(x.shape, axis), lambda i: x[*i[:axis], position, *i[axis:]])


def as_stack(*parts: Item) -> TensorStack:
    """Sequences and single tensors, one after another. There must be at least one tensor or stack among them."""
    stacks = [each for part in parts for each in _stacks_in(part)]
    if len({(each.rows.dtype, each.rows.rank) for each in stacks}) != 1:
        raise NotImplementedError("the tensors of a sequence differ in rank, so their places must be known")
    sizes = list(zip(*(each.room for each in stacks), strict=True))
    ragged = {axis for axis, along in enumerate(sizes) if len(set(along)) > 1}.union(*(each.ragged for each in stacks))
    room = [dim(reduce(maximum, dict.fromkeys(along))) for along in sizes]
    rows = concat(*(pad_to(each.rows, [each.length, *room]) for each in stacks), axis=0)
    return TensorStack(rows, concat(*map(_sizes_of, stacks), axis=0) if ragged else None, frozenset(ragged))


def _stacks_in(item: Item) -> Iterable[TensorStack]:
    if isinstance(item, TensorStack):
        return [item]
    if not isinstance(item, Tensor | TensorList):
        raise ValueError("a sequence is needed, but it is given an empty optional")
    return [TensorStack(unsqueeze(each, 0)) for each in (item.items if isinstance(item, TensorList) else [item])]


def _sizes_of(sequence: TensorStack) -> Tensor:
    if sequence.sizes is not None:
        return crop_to(sequence.sizes, [sequence.length, len(sequence.room)])
    room = from_dims(sequence.room, dtype=I32)
    return compute([sequence.length, len(sequence.room)], lambda i: room[i[1]])


def made_ragged(sequence: TensorStack, axes: Collection[int]) -> TensorStack:
    ragged = sequence.ragged.union(axes)
    return sequence if ragged == sequence.ragged else TensorStack(sequence.rows, _sizes_of(sequence), ragged)


def reordered(sequence: TensorStack, length: Dim, source: Callable[[Expr], Expr]) -> Item:
    """The sequence whose tensor at each position is the one at `source(position)`."""
    return with_each_tensor(sequence, lambda x: compute([length, *x.shape[1:]], lambda i: x[source(i[0]), *i[1:]]))


def row_of(sequence: TensorStack, position: Expr, exists: Expr = TRUE) -> Tensor:
    """The tensor at a position. Unless it `exists`, it is garbage, but of a shape that is safe to use."""
    shape = _shape_at(sequence, position, exists, sequence.ragged)
    return compute(shape, lambda i: sequence.rows[position, *i])


def _shape_at(sequence: TensorStack, position: Expr, exists: Expr, axes: Collection[int]) -> list[Dim]:
    def size(axis: int, room: Dim) -> Dim:
        if sequence.sizes is None or axis not in axes:
            return dim(maximum(room, 0))
        number = filled([], where(exists, sequence.sizes[position, axis], 0))
        if (formula := as_size(number)) is not None:
            return dim(formula)
        return add_bind(number.item(), Range(0, capacity(room)).symbol(builder().stem), failure("a size is too large"))

    return [size(axis, room) for axis, room in enumerate(sequence.room)]


def even_rows(sequence: TensorStack, spared: int | None = None) -> Tensor:
    """The rows, cut to the one size that the tensors must have along each axis but `spared`."""
    axes, sizes = sorted(sequence.ragged - {spared}), sequence.sizes
    if sizes is None or not axes:
        return sequence.rows
    shape = _shape_at(sequence, lift(0), lift(sequence.length) > 0, axes)

    def element(i: Index) -> Expr:
        fits = all_of(equal(sizes[i[0], axis], sizes[0, axis]) for axis in axes)
        return sequence.rows[checked(fits, i[0], failure("the tensors to be joined differ in shape")), *i[1:]]

    return compute([sequence.length, *shape], element)


def concatenated(sequence: TensorStack, axis: int) -> Tensor:
    rows, length, room = move_axis(even_rows(sequence, axis), 0, axis), sequence.length, sequence.room[axis]
    whole = rows.reshape([*rows.shape[:axis], length * room, *rows.shape[axis + 2 :]])
    if (sizes := sequence.sizes) is None or axis not in sequence.ragged:
        return whole
    is_used = compute([length, room], lambda i: i[1] < sizes[i[0], axis].cast(INDEX))
    return gather(whole, nonzero_positions(is_used), axis=axis)
