"""The digits by which repack.comp finds each element of one packing in another."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from vkplan.runtime.format.packing import Move, Packing


class Digit(NamedTuple):
    """One coordinate of a place. If it is below `limit`, it adds `start + stride * coordinate` to the next place."""

    radix: int
    limit: int
    stride: int
    start: int = 0


def digits_between(wanted: Packing, stored: Packing) -> list[Digit]:
    """From a place in `wanted` back to the tensor's own order, and on to `stored`. Their elements are of one width."""
    reshapings = [*map(_backwards, reversed(wanted.moves)), *map(_forwards, stored.moves)]
    return [digit for reshaping in reshapings for digit in _shortened(reshaping)]


def digit_count(packing: Packing) -> int:
    """How far it is from the tensor's own order."""
    return sum(len(_shortened(_forwards(move))) for move in packing.moves)


def _backwards(move: Move) -> list[Digit]:
    strides = _strides(move.shape)
    return [_digit(move, axis, move.padded[axis], strides[axis]) for axis in move.order]


def _forwards(move: Move) -> list[Digit]:
    strides = dict(zip(move.order, _strides(move.result), strict=True))
    return [_digit(move, axis, size, strides[axis]) for axis, size in enumerate(move.shape)]


def _digit(move: Move, axis: int, radix: int, stride: int) -> Digit:
    size = move.shape[axis]
    return Digit(radix, size, -stride, (size - 1) * stride) if axis in move.flipped else Digit(radix, size, stride)


def _strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _shortened(slowest_first: Iterable[Digit]) -> list[Digit]:
    """In the shader's order. Each digit costs it a division, so those that run on evenly become one."""
    digits: list[Digit] = []
    for digit in slowest_first:
        if digit.radix == 1:
            continue
        if digits and digit.limit == digit.radix and digits[-1].stride == digit.stride * digit.radix:
            outer = digits.pop()
            digit = Digit(outer.radix * digit.radix, outer.limit * digit.radix, digit.stride, outer.start + digit.start)
        digits.append(digit)
    if [digit.stride for digit in digits] in ([], [1]):  # nothing moves, and the next limit finds a place past the end
        return []
    return [*reversed(digits[1:]), digits[0]._replace(radix=0)]
