"""Names for long sizes. Without them, each slice of a slice would repeat all the formulas before it."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from typing import Self

from vkplan.compiler.ir.algebra import divisor_of
from vkplan.compiler.ir.conditionals import where
from vkplan.compiler.ir.dtypes import BOOL, INDEX
from vkplan.compiler.ir.expr import Expr, Names, equal
from vkplan.compiler.ir.rewriting import find
from vkplan.compiler.ir.spans import CHOICES

MOST_PARTS = 48  # of a size, written out in full
MOST_CHOICES = 3  # among those parts; few enough for `spans` to try every case


class NamedSize(Expr):
    """A formula that the host works out. The algebra and the shaders see only an atom with its range."""

    __slots__ = fields = ("definition", "name")
    tag = "size"
    definition: Expr
    name: str

    def __new__(cls, definition: Expr) -> Self:
        name = "size_" + hashlib.sha256(repr(definition).encode()).hexdigest()[:12]
        return cls._intern(INDEX, (), (definition, name), (definition.low, definition.high))

    def _own_variables(self) -> frozenset[Expr]:
        return self.definition.variables

    def _payload_rank(self) -> int:
        return self.definition.rank

    def format(self, named: Names) -> str:
        return self.name


def named(size: Expr) -> Expr:
    """The same size, or fact about sizes, by a name. What divides it stays in sight."""
    if size.dtype is BOOL:
        return equal(NamedSize(where(size, 1, 0)), 1)
    divisor = divisor_of(size)
    return NamedSize(size // divisor) * divisor


def shortened(size: Expr) -> Expr:
    """A size, or a fact about sizes, by a name if it is long."""
    if not size.is_size or size.depth < 1:
        return size
    parts = [size]
    for part in parts:
        parts += part.args
        if len(parts) > MOST_PARTS:
            return named(size)
    return named(size) if len({part for part in parts if part.op in CHOICES}) > MOST_CHOICES else size


def unsettled_names(size: NamedSize, settled: Callable[[NamedSize], bool]) -> Iterator[NamedSize]:
    """The names that this one rests on, and then itself. The caller settles each before asking for the next."""
    pending = [size]
    while pending:
        if settled(pending[-1]):
            pending.pop()
        elif needed := [each for each in find(NamedSize, [pending[-1].definition]) if not settled(each)]:
            pending += needed
        else:
            yield pending.pop()
