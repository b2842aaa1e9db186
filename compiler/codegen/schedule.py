"""A schedule is a kernel template with its sizes chosen."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import ClassVar, Self, TypeAlias

from vkplan.compiler.codegen.kernel import Kernel
from vkplan.compiler.codegen.registers import Registers
from vkplan.compiler.ir.evaluate import Evaluator
from vkplan.compiler.ir.expr import TRUE, Dim, Expr
from vkplan.compiler.ir.nodes import Primitive
from vkplan.runtime.format.target import Target
from vkplan.runtime.rounding import ceil_div


@dataclass(frozen=True)
class Schedule:
    kernel: ClassVar[str]

    def __str__(self) -> str:
        """Tuning records hold this. A field at its default is left out, so that adding one keeps them valid."""
        stated = (field.name for field in fields(self) if getattr(self, field.name) != field.default)
        return " ".join([self.kernel, *(f"{name}={getattr(self, name)}" for name in stated)])

    def changed(self, **fields: int) -> Self:
        """As `dataclasses.replace`, which is too slow for the tens of thousands that a compile prices."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **fields)
        return copy

    def registers(self, node: Primitive, target: Target) -> Registers | None:
        """Callers outside the family ask `estimated_registers`. A kernel that holds a few numbers has no estimate."""
        return None

    def generate(self, node: Primitive, target: Target) -> Kernel:
        raise NotImplementedError


# A predicted time in cycles, which only has to rank the schedules of one node.
Candidate = tuple[float, Schedule]


@dataclass(frozen=True)
class Variant:
    schedule: Schedule
    reason: str
    when: Expr = TRUE

    def __str__(self) -> str:
        return f"{self.schedule}{'' if self.when is TRUE else f' if {self.when}'} ({self.reason})"


# The variants of each primitive, of which a run takes one. The graph knows nothing of them.
Schedules: TypeAlias = Mapping[Primitive, tuple[Variant, ...]]


@dataclass(frozen=True)
class Sizes:
    """The values of the symbols that a choice is made for."""

    values: Mapping[str, int]

    def __call__(self, size: Dim) -> int:
        return size if isinstance(size, int) else Evaluator(sizes=self.values).size(size)


def powers_of_two(low: int, high: int) -> list[int]:
    return [1 << bits for bits in range(high.bit_length()) if 1 << bits >= low]


def even_part(count: int, most: int) -> int:
    """The length of each of the fewest parts, none longer than `most`, that share out a count about equally."""
    return ceil_div(count, ceil_div(count, most))


def unroll_hint(steps: Dim, limit: int, target: Target) -> str:
    """A software driver gains nothing from unrolling, and takes long over it."""
    return "[[unroll]]" if isinstance(steps, int) and steps <= limit and target.kind != "software" else ""
