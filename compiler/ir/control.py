"""Control flow: the nodes that run regions."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from vkplan.compiler.ir.expr import Dim, Expr, lift
from vkplan.compiler.ir.graph import Graph, RegionNode
from vkplan.compiler.ir.values import Value


@dataclass(frozen=True, eq=False, kw_only=True)
class If(RegionNode):
    """Run one of two regions. They have no inputs of their own, and their outputs have the results' shapes."""

    condition: Value | Expr  # one truth value on the device, or a fact about sizes
    then: Graph
    otherwise: Graph
    results: tuple[Value, ...]

    @property
    def regions(self) -> tuple[Graph, ...]:
        return (self.then, self.otherwise)

    @cached_property
    def inputs(self) -> tuple[Value, ...]:
        own = [self.condition] if isinstance(self.condition, Value) else []
        return tuple(dict.fromkeys([*own, *self.then.captures(), *self.otherwise.captures()]))

    @property
    def outputs(self) -> tuple[Value, ...]:
        return self.results

    def expressions(self) -> Iterator[Expr]:
        if isinstance(self.condition, Expr):
            yield self.condition


@dataclass(frozen=True, eq=False, kw_only=True)
class Loop(RegionNode):
    """Run a region from (int32 iteration, *state) to (*state, *slices). The results are (*state, *stacked slices).

    If `conditional`, the first state is one truth value, and the loop also ends once that is false; the rest of
    each stack is then garbage. Only such a loop, with no slices, can do without a count.
    """

    count: Dim | None
    conditional: bool
    initial: tuple[Value, ...]
    body: Graph
    results: tuple[Value, ...]

    @property
    def regions(self) -> tuple[Graph, ...]:
        return (self.body,)

    @cached_property
    def inputs(self) -> tuple[Value, ...]:
        return tuple(dict.fromkeys([*self.initial, *self.body.captures()]))

    @property
    def outputs(self) -> tuple[Value, ...]:
        return self.results

    def expressions(self) -> Iterator[Expr]:
        if self.count is not None:
            yield lift(self.count)
