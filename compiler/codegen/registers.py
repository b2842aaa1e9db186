"""Estimates of the 32-bit registers that an invocation keeps live. benchmarks/fit_registers.py checks them."""

from __future__ import annotations

from collections.abc import Iterable

from vkplan.compiler.ir.expr import Expr
from vkplan.compiler.ir.rewriting import find
from vkplan.compiler.ir.values import Load
from vkplan.runtime.format.target import Target

MAX_HELD_WORDS = 24
VECTOR_BYTES = 16  # the most that one instruction loads
VECTOR_BITS, VECTOR_REGISTERS = 8 * VECTOR_BYTES, VECTOR_BYTES // 4


class Registers(float):
    """A sum that remembers the names of its parts, so that each can be fitted to a driver's statistics."""

    parts: dict[str, float]

    def __new__(cls, **parts: float) -> Registers:
        total = super().__new__(cls, sum(parts.values()))
        total.parts = parts
        return total


def most_held_words(target: Target) -> int:
    """What an epilogue may read ahead of its store. It does so for several vectors at once."""
    return min(MAX_HELD_WORDS, target.registers // 10)


def words_read(bodies: Iterable[Expr], axis: Expr | None, width: int) -> float:
    """What the loads bring for a vector of so many lanes along the axis."""
    loads = find(Load, list(bodies))
    return sum(max(load.tensor.stored.bits * (width if axis in load.variables else 1) / 32, 1) for load in loads)
