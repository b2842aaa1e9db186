"""Control flow: the nodes that run regions."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from vkplan.compiler.ir.expr import Dim, Expr, SymbolRef, lift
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
class When(RegionNode):
    """Run a region only if a fact about sizes holds.

    Unlike an If, it shares the region's own tensors and symbols with the graph around it. Where the fact does not
    hold, the tensors are garbage, and the symbols have some value within their ranges.
    """

    condition: Expr
    body: Graph
    results: tuple[Value, ...]

    @staticmethod
    def around(condition: Expr, body: Graph, origin: tuple[str, ...]) -> When:
        body.outputs = [value for node in body for value in node.outputs]
        return When(condition=condition, body=body, results=tuple(body.outputs), origin=origin)

    @property
    def regions(self) -> tuple[Graph, ...]:
        return (self.body,)

    @cached_property
    def inputs(self) -> tuple[Value, ...]:
        return tuple(self.body.captures())

    @property
    def outputs(self) -> tuple[Value, ...]:
        return self.results

    @cached_property
    def binds(self) -> tuple[SymbolRef, ...]:
        return tuple(symbol for node in self.body for symbol in node.binds)

    def expressions(self) -> Iterator[Expr]:
        yield self.condition

    def renewed(self, is_needed: Callable[[Value], bool]) -> Self:
        self.body.outputs = [value for value in self.results if is_needed(value) and value.data is None]
        self.body.prune()
        return replace(self, results=tuple(self.body.outputs))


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

    def renewed(self, is_needed: Callable[[Value], bool]) -> Self:
        kept = [n for n, value in enumerate(self.results) if n < len(self.initial) or is_needed(value)]
        if len(kept) < len(self.results):
            self.body.outputs = [self.body.outputs[n] for n in kept]
            self.body.prune()
        return replace(self, results=tuple(self.results[n] for n in kept))
