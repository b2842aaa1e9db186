"""How the compiler arrived at the order of a constant's elements, so that it can tell the same weights in two forms."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Move:
    """Take flat elements as an array of `shape`, reverse the `flipped` axes, pad with zeros, and transpose."""

    shape: tuple[int, ...]
    padded: tuple[int, ...]
    order: tuple[int, ...]
    flipped: tuple[int, ...] = ()

    @property
    def result(self) -> tuple[int, ...]:
        return tuple(self.padded[axis] for axis in self.order)

    def in_parts(self, parts: int) -> "Move":
        """The same move, of elements that are each taken as so many smaller ones."""
        return Move((*self.shape, parts), (*self.padded, parts), (*self.order, len(self.order)), self.flipped)


@dataclass(frozen=True)
class Packing:
    """The moves that lead from a tensor's row-major order, which is the same for every target, to its bytes."""

    bits: int  # of an element that moves. Those narrower than a byte fill it from the low bits
    moves: tuple[Move, ...]

    @property
    def count(self) -> int:
        """The tensor's own elements, without padding."""
        return math.prod(self.moves[0].shape)

    @property
    def padded_count(self) -> int:
        return math.prod(self.moves[-1].padded)

    def narrowed(self, bits: int) -> "Packing":
        return Packing(bits, tuple(move.in_parts(self.bits // bits) for move in self.moves))
