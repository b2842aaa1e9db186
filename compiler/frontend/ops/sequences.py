"""Sequences and optionals. A sequence is a list of tensors while its structure is known, and otherwise a stack."""

from __future__ import annotations

from collections.abc import Sequence

from vkplan.compiler.frontend.analysis.static_values import dims, from_dims, required, static_value
from vkplan.compiler.frontend.cases import usual
from vkplan.compiler.frontend.limits import MAX_SEQUENCE
from vkplan.compiler.frontend.ops.collecting import Collector
from vkplan.compiler.frontend.ops.gather import checked_index
from vkplan.compiler.frontend.ops.loops import Results, loop
from vkplan.compiler.frontend.ops.movement import concat, move_axis, pad_to, scalar_of
from vkplan.compiler.frontend.ops.shapes import distinct_axes, replaced, squeeze
from vkplan.compiler.frontend.ops.slicing import split
from vkplan.compiler.frontend.ops.stacks import as_stack, concatenated, even_rows, reordered, row_of, stack
from vkplan.compiler.frontend.ops.unrolling import MODEST
from vkplan.compiler.frontend.registry import lowers
from vkplan.compiler.frontend.scope import Subgraph
from vkplan.compiler.frontend.structures import Absent, Item, TensorList, TensorStack
from vkplan.compiler.frontend.tensor import Tensor, compute, constant, require
from vkplan.compiler.ir.conditionals import minimum, where
from vkplan.compiler.ir.dtypes import I32, INDEX
from vkplan.compiler.ir.expr import Dim, Expr, dim, equal, lift
from vkplan.compiler.ir.indexing import ceil_div


def _length(sequence: Item) -> Dim:
    if not isinstance(sequence, TensorList | TensorStack):
        raise ValueError("its input must be a sequence")
    return sequence.length if isinstance(sequence, TensorStack) else len(sequence.items)


def _place(position: Tensor | None, length: Dim, spare: int = 0) -> Dim:
    """A position that may count from the end, and is the last by default. Inserting has one to `spare`."""
    if position is None or (known := static_value(position)) is not None:
        place = spare - 1 if position is None or known is None else int(known.item())
        problem = f"position {place} is out of range for a sequence of {length} tensors"
        require((lift(place) >= -length) & (lift(place) < length + spare), problem)
        return dim(place + length if place < 0 or position is None else place)
    require(length + spare > 0, "the sequence is empty")
    at = scalar_of(position).cast(INDEX)
    return checked_index(where(at < 0, at + length, at), length + spare, "a position in the sequence")


def _stacked(sequence: Item, position: Tensor | None) -> TensorStack:
    """A list whose tensors differ in rank cannot be stacked, so a position in it has to be known."""
    if position is not None and isinstance(sequence, TensorList) and len({x.rank for x in sequence.items}) > 1:
        required(position)
    return as_stack(sequence)


@lowers("SequenceEmpty")
def sequence_empty(*, dtype: int = 1) -> TensorList:
    return TensorList(())


@lowers("SequenceConstruct")
def sequence_construct(*tensors: Tensor) -> TensorList:
    return TensorList(tensors)


@lowers("SequenceLength")
def sequence_length(sequence: Item) -> Tensor:
    return from_dims([_length(sequence)], ())


@lowers("SequenceAt")
def sequence_at(sequence: Item, position: Tensor) -> Tensor:
    place = _place(position, _length(sequence))
    if isinstance(sequence, TensorList) and isinstance(place, int):
        return sequence.items[place]
    return row_of(_stacked(sequence, position), lift(place))


@lowers("SequenceInsert")
def sequence_insert(sequence: Item, tensor: Tensor, position: Tensor | None = None) -> Item:
    length = _length(sequence)
    place = _place(position, length, spare=1)
    if isinstance(sequence, TensorList) and isinstance(place, int):
        return TensorList((*sequence.items[:place], tensor, *sequence.items[place:]))
    longer = as_stack(_stacked(sequence, position) if length != 0 else TensorList(()), tensor)
    if place == length:
        return longer
    return reordered(longer, length + 1, lambda at: where(at < place, at, where(equal(at, place), length, at - 1)))


@lowers("SequenceErase")
def sequence_erase(sequence: Item, position: Tensor | None = None) -> Item:
    length = _length(sequence)
    place = _place(position, length)
    if isinstance(sequence, TensorList) and isinstance(place, int):
        return TensorList(replaced(sequence.items, place))
    return reordered(_stacked(sequence, position), length - 1, lambda at: where(at < place, at, at + 1))


@lowers("SplitToSequence")
def split_to_sequence(x: Tensor, sizes: Tensor | None = None, *, axis: int = 0, keepdims: int = 1) -> Item:
    if sizes is not None and sizes.rank > 0:
        return TensorList(split(x, dims(sizes), axis))
    axis = x.axis(axis)
    chunk, total = 1 if sizes is None else int(required(sizes).item()), x.shape[axis]
    if chunk < 1:
        raise ValueError(f"cannot split {total} into pieces of {chunk}")
    keeps_axis, count = bool(keepdims) or sizes is not None, ceil_div(total, chunk)
    # A list keeps the exact size of a short last piece.
    if isinstance(total, int) and int(count) <= (MAX_SEQUENCE if total % chunk else MODEST):
        pieces = split(x, [min(chunk, total - start) for start in range(0, total, chunk)], axis)
        return TensorList(pieces if keeps_axis else tuple(squeeze(piece, axis) for piece in pieces))
    if not keeps_axis:
        return TensorStack(move_axis(x, axis, 0))
    whole = pad_to(x, replaced(x.shape, axis, count * chunk))
    rows = move_axis(whole.reshape(replaced(x.shape, axis, count, chunk)), axis, 0)
    if total % chunk == 0:
        return TensorStack(rows)
    shape = from_dims(x.shape, dtype=I32)
    lengths = compute(
        [count, x.rank], lambda i: where(equal(i[1], axis), minimum(total - i[0] * chunk, chunk).cast(I32), shape[i[1]])
    )
    return TensorStack(rows, lengths, frozenset([axis]))


@lowers("ConcatFromSequence")
def concat_from_sequence(sequence: Item, *, axis: int, new_axis: int = 0) -> Tensor:
    if _length(sequence) == 0:
        raise ValueError("the sequence is empty")
    if isinstance(sequence, TensorList):
        return stack(sequence.items, axis) if new_axis else concat(*sequence.items, axis=axis)
    rows = as_stack(sequence)
    (axis,) = distinct_axes([axis], len(rows.room) + bool(new_axis))
    return move_axis(even_rows(rows), 0, axis) if new_axis else concatenated(rows, axis)


@lowers("SequenceMap")
def sequence_map(first: Item, *others: Item, body: Subgraph) -> list[Item]:
    inputs, length = (first, *others), _length(first)
    for each in inputs:
        require(isinstance(each, Tensor) or equal(_length(each), length), "its sequences differ in length")
    if not any(isinstance(each, TensorStack) for each in inputs):
        columns = [each.items if isinstance(each, TensorList) else (each,) * int(length) for each in inputs]
        rows = [body(*arguments) for arguments in zip(*columns, strict=True)]
        return [TensorList(tuple(only_tensors([row[n] for row in rows]))) for n in range(len(body.proto.output))]
    sources = [each if isinstance(each, Tensor) else as_stack(each) for each in inputs]
    collectors: list[Collector] = []

    def step(position: Expr, _: Sequence[Tensor]) -> Results:
        results = body(*(each if isinstance(each, Tensor) else row_of(each, position) for each in sources))
        collectors.extend(map(Collector, only_tensors(results)))
        return [], [tensor for collector in collectors for tensor in collector.slices]

    stacks = iter(loop(length, [], step)[1])
    return [collector.collected(stacks) for collector in collectors]


def only_tensors(items: Sequence[Item | None]) -> list[Tensor]:
    tensors = [each for item in items if item and isinstance(each := usual(item), Tensor)]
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
