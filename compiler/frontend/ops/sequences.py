"""Sequences and optionals. Their structure is settled at compile time, so only their tensors reach the plan."""

from __future__ import annotations

from collections.abc import Sequence

from vkplan.compiler.frontend.analysis.static_values import dims, from_dims, required
from vkplan.compiler.frontend.limits import MAX_SEQUENCE
from vkplan.compiler.frontend.ops.movement import concat
from vkplan.compiler.frontend.ops.shapes import replaced, squeeze, unsqueeze
from vkplan.compiler.frontend.ops.slicing import split
from vkplan.compiler.frontend.registry import lowers
from vkplan.compiler.frontend.scope import Subgraph
from vkplan.compiler.frontend.structures import Absent, Item, TensorList
from vkplan.compiler.frontend.tensor import Tensor, compute, constant
from vkplan.compiler.ir.expr import Dim


def stack(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    return concat(*(unsqueeze(part, axis) for part in parts), axis=axis)


def take(x: Tensor, axis: int, position: Dim) -> Tensor:
    """One slice of a tensor, without that axis."""
    return compute(replaced(x.shape, axis), lambda i: x[*i[:axis], position, *i[axis:]])


def _items(sequence: Item) -> tuple[Tensor, ...]:
    if not isinstance(sequence, TensorList):
        raise ValueError("its input must be a sequence")
    return sequence.items


def _place(position: Tensor | None, length: int, last: int) -> int:
    """A position that may count from the end, and is `last` at the most and by default."""
    place = last if position is None else int(required(position).item())
    if not -length <= place <= last or last < 0:
        raise ValueError(f"position {place} is out of range for a sequence of {length} tensors")
    return place + length if place < 0 else place


@lowers("SequenceEmpty")
def sequence_empty(*, dtype: int = 1) -> TensorList:
    return TensorList(())


@lowers("SequenceConstruct")
def sequence_construct(*tensors: Tensor) -> TensorList:
    return TensorList(tensors)


@lowers("SequenceLength")
def sequence_length(sequence: Item) -> Tensor:
    return from_dims([len(_items(sequence))], ())


@lowers("SequenceAt")
def sequence_at(sequence: Item, position: Tensor) -> Tensor:
    items = _items(sequence)
    return items[_place(position, len(items), len(items) - 1)]


@lowers("SequenceInsert")
def sequence_insert(sequence: Item, tensor: Tensor, position: Tensor | None = None) -> TensorList:
    items = _items(sequence)
    place = _place(position, len(items), len(items))
    return TensorList((*items[:place], tensor, *items[place:]))


@lowers("SequenceErase")
def sequence_erase(sequence: Item, position: Tensor | None = None) -> TensorList:
    items = _items(sequence)
    return TensorList(replaced(items, _place(position, len(items), len(items) - 1)))


@lowers("SplitToSequence")
def split_to_sequence(x: Tensor, sizes: Tensor | None = None, *, axis: int = 0, keepdims: int = 1) -> TensorList:
    if sizes is not None and sizes.rank > 0:
        return TensorList(split(x, dims(sizes), axis))
    chunk, total = 1 if sizes is None else int(required(sizes).item()), int(x.shape[x.axis(axis)])
    if chunk < 1 or total > chunk * MAX_SEQUENCE:
        raise ValueError(f"cannot split {total:,} into pieces of {chunk}; a sequence holds up to {MAX_SEQUENCE:,}")
    pieces = split(x, [min(chunk, total - start) for start in range(0, total, chunk)], axis)
    return TensorList(pieces if keepdims or sizes is not None else tuple(squeeze(piece, axis) for piece in pieces))


@lowers("ConcatFromSequence")
def concat_from_sequence(sequence: Item, *, axis: int, new_axis: int = 0) -> Tensor:
    if not (items := _items(sequence)):
        raise ValueError("the sequence is empty")
    return stack(items, axis) if new_axis else concat(*items, axis=axis)


@lowers("SequenceMap")
def sequence_map(first: Item, *others: Item, body: Subgraph) -> tuple[TensorList, ...]:
    length = len(_items(first))
    columns = [each.items if isinstance(each, TensorList) else (each,) * length for each in (first, *others)]
    if any(len(column) != length for column in columns):
        raise ValueError("its sequences differ in length")
    rows = [body(*arguments) for arguments in zip(*columns, strict=True)]
    outputs = [[row[number] for row in rows] for number in range(len(body.proto.output))]
    return tuple(TensorList(tuple(only_tensors(output))) for output in outputs)


def only_tensors(items: Sequence[Item]) -> list[Tensor]:
    tensors = [item for item in items if isinstance(item, Tensor)]
    if len(tensors) < len(items):
        raise ValueError("its body gives a sequence or an optional where a tensor is needed")
    return tensors


@lowers("Optional")
def optional(item: Item | None = None, *, type: object = None) -> Item:
    return Absent() if item is None else item


@lowers("OptionalHasElement")
def optional_has_element(item: Item | None = None) -> Tensor:
    return constant(item is not None and not isinstance(item, Absent))


@lowers("OptionalGetElement")
def optional_get_element(item: Item) -> Item:
    if isinstance(item, Absent):
        raise ValueError("the optional is empty")
    return item
