"""One model, one set of inputs, and the means to run variations of it against the right answers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import networkx as nx

from vkplan.compiler.api import Model, NodeOutline
from vkplan.request.compilation import Request
from vkplan.runtime.loader import load
from vkplan.runtime.memory import Array
from vkplan.runtime.plan import Plan
from vkplan.samples import with_state_set
from vkplan.verification.difference import TOLERANCES, error_of, is_float
from vkplan.verification.reference import reference


@dataclass(frozen=True)
class Experiment:
    model: Model
    request: Request
    device: int | str | None
    inputs: Mapping[str, Array]  # the plan's
    reference_inputs: Mapping[str, Any]  # the model's, the pinned ones too
    tolerance: float | None

    @property
    def nodes(self) -> list[NodeOutline]:
        """In order of execution. Elsewhere a node goes by its place here."""
        return self.model.outline.nodes

    @cached_property
    def writers(self) -> dict[str, int]:
        return {name: at for at, node in enumerate(self.nodes) for name in node.writes}

    @cached_property
    def flow(self) -> nx.DiGraph[int | str]:
        """Edges from each computed tensor to the nodes that read it, and from each node to its tensors."""
        flow: nx.DiGraph[int | str] = nx.DiGraph((at, name) for name, at in self.writers.items())
        for at, node in enumerate(self.nodes):
            flow.add_edges_from((name, at) for name in node.reads if self.writers.get(name, at) < at)
        return flow

    @cached_property
    def expected_outputs(self) -> dict[str, Array]:
        return reference(self.model, self.reference_inputs)

    @cached_property
    def expected(self) -> dict[str, Array]:
        """Every tensor, which takes memory that a passing model is spared."""
        return reference(self.model, self.reference_inputs, self.writers) | self.expected_outputs

    def tolerance_for(self, expected: Array) -> float:
        half = self.request.options.precision == "fp16" or (is_float(expected) and expected.itemsize < 4)
        return self.tolerance or TOLERANCES["fp16" if half else "fp32"]

    def errors(self, plan: Plan) -> dict[str, float]:
        """Run a plan, and measure each of its outputs that has a right answer."""
        with load(plan, self.device) as session:
            given = {port.name: self.inputs[port.name] for port in plan.inputs_and_pasts}
            results = session.run(with_state_set(session, given))
            kept = session.get_state()
        for state in plan.states:
            past, present = state.past.name, state.present.name
            is_left = state.optional and not self.expected_outputs[present].size
            stayed = is_left and error_of(kept[past], self.inputs[past]) <= self.tolerance_for(kept[past])
            results[present] = self.expected_outputs[present] if stayed else kept[past]
        expected = self.expected_outputs if results.keys() <= self.expected_outputs.keys() else self.expected
        return {name: error_of(array, expected[name]) for name, array in results.items() if name in expected}

    def diverging(self, errors: Mapping[str, float], among: Collection[str] | None = None) -> list[str]:
        expected = self.expected_outputs if errors.keys() <= self.expected_outputs.keys() else self.expected
        names = errors if among is None else among
        return [name for name in names if name in errors and errors[name] > self.tolerance_for(expected[name])]

    def probed(self, request: Request, plan: Plan) -> dict[str, float]:
        """The errors of the outputs, and of each ONNX tensor that the request's plan puts in memory."""
        held = Counter(tensor.name for tensor in plan.tensors)
        arena = (tensor.name for tensor in plan.tensors if tensor.role == "arena")
        probes = [name for name in arena if held[name] == 1 and name in self.writers and name in self.expected]
        return self.errors(request.compile(self.model, probes=probes))

    def group_of(self, tensor: str, seen: Collection[str]) -> tuple[list[int], list[str]]:
        """The nodes that compute a tensor from others that can be seen, and those others."""
        group, sources, pending = set(), set(), [self.writers[tensor]]
        while pending:
            if (at := pending.pop()) not in group:
                group.add(at)
                for name in map(str, self.flow.predecessors(at)):
                    if name in seen:
                        sources.add(name)
                    else:
                        pending.append(self.writers[name])
        return sorted(group), sorted(sources)
