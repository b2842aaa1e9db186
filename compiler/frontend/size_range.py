"""A range of sizes, as the user gives it and as a symbol."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, count
from numbers import Integral
from typing import Any

from vkplan.compiler.frontend.builder import builder
from vkplan.compiler.frontend.limits import MAX_ELEMENTS
from vkplan.compiler.ir.expr import Dim
from vkplan.compiler.ir.indexing import round_up, symbolic
from vkplan.runtime.format.errors import ModelError
from vkplan.runtime.format.records import Symbol


@dataclass(frozen=True)
class Range:
    """The sizes that the user allows. Both ends are multiples."""

    low: int
    high: int
    multiple: int = 1

    @staticmethod
    def of(extent: object, what: str, least: int = 0) -> "Range":
        parts: Sequence[Any] = extent if isinstance(extent, tuple | list) else (extent, extent)
        if len(parts) not in (2, 3) or not all(isinstance(n, Integral) and not isinstance(n, bool) for n in parts):
            raise ModelError(f"{what} is given as {extent!r}; give a size, (low, high) or (low, high, multiple)")
        low, high, multiple = (*map(int, parts), 1)[:3]
        if low < least or high > MAX_ELEMENTS:
            raise ModelError(f"{what} is given as {extent!r}; it must be from {least:,} to {MAX_ELEMENTS:,}")
        if multiple < 1 or (first := round_up(low, multiple)) > high:
            raise ModelError(f"{what} is given the range {extent!r}, which holds no size")
        last = high // multiple * multiple
        return Range(first, last, multiple if first < last else 1)

    def __str__(self) -> str:
        return str(self.low) if self.low == self.high else f"{self.low}:{self.high}"

    @property
    def as_given(self) -> int | tuple[int, ...]:
        return self.low if self.low == self.high else (self.low, self.high, self.multiple)[: 2 + (self.multiple > 1)]

    def symbol(self, name: str) -> Symbol:
        """A new symbol, called `name` if that is free."""
        taken = builder().facts.symbols
        candidates = chain([name], (f"{name}#{number}" for number in count(len(taken))))
        unique = next(candidate for candidate in candidates if candidate not in taken)
        taken.add(unique)
        return Symbol(unique, self.low, self.high, self.multiple)

    def size(self, name: str) -> Dim:
        return self.low if self.low == self.high else symbolic(self.symbol(name))
