"""Rearranging a constant in ways that can be undone."""

from collections.abc import Iterator, Sequence

import numpy as np

from vkplan.compiler.ir.dense_copy import dense_copy
from vkplan.compiler.ir.dtypes import Array
from vkplan.compiler.ir.evaluate import Evaluator
from vkplan.compiler.ir.expr import lift
from vkplan.compiler.ir.indexing import Index, flatten, round_up
from vkplan.compiler.ir.rewriting import substitution
from vkplan.compiler.ir.values import Load
from vkplan.runtime.format.packing import Move


def padding(shape: Sequence[int], multiples: Sequence[int]) -> Move:
    padded = (round_up(size, multiple) for size, multiple in zip(shape, multiples, strict=True))
    return Move(tuple(shape), tuple(padded), tuple(range(len(shape))))


def transposing(shape: Sequence[int], order: Sequence[int]) -> Move:
    return Move(tuple(shape), tuple(shape), tuple(order))


def moved(data: Array, move: Move) -> Array:
    """A view, unless the move pads or the data is not dense."""
    data = np.flip(data.reshape(move.shape), move.flipped)
    if move.padded != move.shape:
        data = np.pad(data, [(0, padded - size) for size, padded in zip(move.shape, move.padded, strict=True)])
    return data.transpose(move.order)


def moved_back(data: Array, move: Move) -> Array:
    data = data.reshape(move.result).transpose(np.argsort(move.order))
    data = np.flip(data[tuple(map(slice, move.shape))], move.flipped)
    return data if data.flags.c_contiguous else dense_copy(data, data.dtype)


def moves_of_load(load: Load, axes: Index) -> tuple[Move, ...]:
    """What leads from the tensor's order to that of a table of the load over the axes, if that only transposes it."""
    address = flatten(load.args, load.tensor.shape)
    runs: list[tuple[int, int]] = []
    for axis in axes:
        alone = substitution({other: lift(0) for other in axes if other is not axis})
        runs += reversed([*_runs_in(Evaluator().tabulate(alone(address), (axis,)))])
    in_tensor = sorted(range(len(runs)), key=lambda number: -abs(runs[number][1]))
    shape = tuple(runs[number][0] for number in in_tensor)
    flipped = tuple(axis for axis, number in enumerate(in_tensor) if runs[number][1] < 0)
    return (Move(shape, shape, tuple(map(in_tensor.index, range(len(runs)))), flipped),) if runs else ()


def _runs_in(addresses: Array) -> Iterator[tuple[int, int]]:
    """The lengths and strides of nested loops that go through the addresses, innermost first."""
    while len(addresses) > 1:
        steps = np.diff(addresses)
        length = 1 + int(np.argmax(np.append(steps != steps[0], True)))
        length = len(addresses) if len(addresses) % length else length
        yield length, int(steps[0])
        addresses = addresses[::length]
