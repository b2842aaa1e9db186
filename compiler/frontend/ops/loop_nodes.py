"""An ONNX Loop as the file gives it, and one iteration of it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import onnx

from vkplan.compiler.frontend.analysis.static_values import as_size, from_dims, required
from vkplan.compiler.frontend.builder import Unrolling, builder
from vkplan.compiler.frontend.cases import in_each_case
from vkplan.compiler.frontend.ops.sequences import only_tensors
from vkplan.compiler.frontend.ops.shapes import filled
from vkplan.compiler.frontend.ops.stacks import stack, take
from vkplan.compiler.frontend.ops.unrolling import iterations
from vkplan.compiler.frontend.scope import Subgraph
from vkplan.compiler.frontend.structures import Alternatives, Item
from vkplan.compiler.frontend.tensor import Tensor, constant
from vkplan.compiler.ir.dtypes import INDEX
from vkplan.compiler.ir.expr import Const, const


@dataclass(frozen=True)
class LoopNode:
    trips: Tensor | None
    condition: Tensor
    initial: Mapping[int, Item]  # the states that change, by their places among all
    fixed: Mapping[int, Item]  # the others; read from outside, a constant stays one
    body: Subgraph
    tables: Mapping[int, Tensor] = field(default_factory=dict)  # what some of the states are in each iteration
    runs_to_its_count: bool = False  # although the body has a say

    @staticmethod
    def of(trips: Tensor | None, condition: Tensor | None, states: Sequence[Item], body: Subgraph) -> LoopNode:
        fixed = {n: states[n] for n in _handed_through(body.proto) if n < len(states)}
        changing = {n: item for n, item in enumerate(states) if n not in fixed}
        return LoopNode(trips, constant(True) if condition is None else condition, changing, fixed, body)

    @cached_property
    def count(self) -> int | None:
        """The most iterations, if that is a plain number."""
        most = None if self.trips is None else as_size(self.trips)
        return int(most) if isinstance(most, Const) else None

    @property
    def scans(self) -> bool:
        return len(self.body.proto.output) > 1 + len(self.initial) + len(self.fixed)

    @property
    def never_stops_early(self) -> bool:
        """Whether the condition that the body gives depends on nothing that changes."""
        changing = (info.name for n, info in enumerate(self.body.proto.input) if n == 0 or n - 2 in self.initial)
        return self.runs_to_its_count or self.body.sources_of(0).isdisjoint(changing)

    def name_of(self, state: int) -> str:
        """Within the body."""
        return next((info.name for info in self.body.proto.input[state + 2 :]), "")

    def with_fixed(self, items: Sequence[Item]) -> list[Item]:
        merged = list(items)
        for place, item in self.fixed.items():
            merged.insert(place, item)
        return merged

    def iterate(self, iteration: Tensor, state: Sequence[Item]) -> tuple[Tensor, list[Item], list[Tensor]]:
        whole = self.with_fixed(state)
        for place, table in self.tables.items():
            whole[place] = take(table, 0, iteration.item().cast(INDEX))
        # Whenever the body runs, the condition that it is given is true.
        verdict, *results = self.body(iteration, constant(True).reshape(self.condition.shape), *whole)
        if len(results) < len(whole):
            raise ValueError(f"its body gives {len(results)} values after the condition, but has {len(whole)} states")
        results = [item for place, item in enumerate(results) if place not in self.fixed]
        going_on = constant(True) if self.runs_to_its_count else _one_value(verdict)
        return going_on, results[: len(state)], only_tensors(results[len(state) :])

    def unrolled(self, unrolling: Unrolling) -> list[Item]:
        most = math.inf if self.trips is None else required(self.trips).item()
        numbers = iterations(unrolling, certain=(self.count or 0) if self.never_stops_early else 0)
        condition, state, rows = self.condition, list(self.initial.values()), list[list[Tensor]]()
        while len(rows) < most and required(condition).item():
            condition, state, slices = self.iterate(from_dims([next(numbers)], ()), state)
            rows.append(slices)
        if rows or not self.scans:
            return [*state, *map(stack, zip(*rows, strict=True))]
        with builder().region():  # only the body can say what it would have stacked
            slices = self.iterate(from_dims([0], ()), state)[2]
        return [*state, *(filled((0, *each.shape), const(0, each.dtype)) for each in slices)]


def _handed_through(body: onnx.GraphProto) -> list[int]:
    """The states that the body returns as it got them. Some exporters pass in weights and shapes this way."""
    sources: dict[str, str] = {}
    for node in body.node:
        if node.op_type == "Identity" and not node.domain:
            sources |= {new: sources.get(old, old) for old, new in zip(node.input, node.output, strict=False)}
    pairs = zip(body.input[2:], body.output[1:], strict=False)
    return [n for n, (before, after) in enumerate(pairs) if sources.get(after.name, after.name) == before.name]


def _one_value(verdict: Item) -> Tensor:
    if isinstance(verdict, Alternatives):
        (scalar,) = in_each_case([verdict], lambda each: [only_tensors(each)[0].reshape(())])
        return only_tensors([scalar])[0]
    return only_tensors([verdict])[0]
