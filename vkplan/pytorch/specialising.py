"""A graph from torch.compile, with its weights and numbers bound, as a session."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from vkplan.compat.session import InferenceSession
from vkplan.pytorch.exporting import Export
from vkplan.pytorch.graphs import Graph
from vkplan.pytorch.structures import unused
from vkplan.pytorch.tensors import array_of, tensor_of
from vkplan.runtime.format.errors import ModelError

_NUMBER_TYPES = {int: torch.int64, float: torch.float64, bool: torch.bool}


@dataclass(frozen=True)
class Roles:
    """What is done with each argument, by its place. Other numbers are fixed in the export."""

    weights: tuple[int, ...]
    inputs: tuple[int, ...]
    lengths: tuple[int, ...]  # integers that go in as the length of an input, so that a plan can have a range for them
    written: tuple[int, ...]  # inputs that the graph changes, whose new values follow its results


class Writes(Exception):
    """The graph changes these arguments, and the roles do not allow for it."""

    def __init__(self, places: Sequence[int]) -> None:
        self.places = places


class Specialised:
    def __init__(self, graph: Graph, roles: Roles, arguments: Sequence[Any], options: Mapping[str, Any]) -> None:
        self._graph, self._roles = graph, roles
        self._axes = [*graph.axes(roles.inputs), *((graph.names[place], 0) for place in roles.lengths)]
        owner = torch.nn.Module()
        owner.graph = graph.module
        with torch.inference_mode(False):
            for place in roles.weights:  # copies, since the exporter would share their memory with NumPy
                owner.register_buffer(f"weight_{place}", arguments[place].detach().clone())
        numbers = {place: arguments[place] for place in graph.integers}
        numbers |= {place: np.float64(arguments[place].item()) for place in graph.floats}  # which has item() too

        def flat(*tensors: torch.Tensor) -> list[torch.Tensor]:
            bound = numbers | dict(zip((*roles.inputs, *roles.lengths), tensors, strict=True))
            bound |= {place: getattr(owner, f"weight_{place}") for place in roles.weights}
            bound |= {place: bound[place].clone() for place in roles.written}
            bound |= {place: bound[place].shape[0] for place in roles.lengths}
            bound |= {place: bound[of].shape[axis] for place, (of, axis) in graph.sizes.items()}
            with torch.no_grad():  # also to undo the graph's own switches
                results = graph.module(*map(bound.get, range(len(graph.names))))
            computed = [
                each if result.kind is torch.Tensor else torch.full((), each, dtype=_NUMBER_TYPES[result.kind])
                for each, result in zip(results, graph.results, strict=True)
                if result.kind
            ]
            return [*computed, *(bound[place] for place in roles.written)]

        inputs = self._inputs(arguments)
        export = Export("this graph of torch.compile's", owner, flat, inputs, self._axes)
        changed = [int(name.removeprefix("weight_")) for name in export.changed_weights]
        if changed := [*changed, *map(graph.names.index, export.changed_inputs)]:
            raise Writes(changed)
        self._assumptions = export.assumptions
        count = sum(bool(result.kind) for result in graph.results) + len(roles.written)
        self._session = None
        if count:
            names = [unused(f"output_{number}", inputs) for number in range(count)]
            with export.saved(names, self._assumptions.ties) as path:
                self._session = InferenceSession(path, **options)

    def holds(self, arguments: Sequence[Any]) -> bool:
        """Whether the export is right at these sizes. Dynamo has checked only its own assumptions."""
        if not self._axes:
            return True
        inputs = self._inputs(arguments)
        return not self._assumptions.broken({(name, axis): inputs[name].shape[axis] for name, axis in self._axes})

    def run(self, arguments: Sequence[Any]) -> list[torch.Tensor]:
        feeds = {name: array_of(tensor) for name, tensor in self._inputs(arguments).items()}
        return list(map(tensor_of, self._session.run(None, feeds))) if self._session else []

    def _inputs(self, arguments: Sequence[Any]) -> dict[str, torch.Tensor]:
        names = self._graph.names
        inputs = {names[place]: arguments[place] for place in self._roles.inputs}
        if odd := [name for name, each in inputs.items() if each.is_complex() or each.layout != torch.strided]:
            raise ModelError(f"'{odd[0]}' is complex or sparse, and a graph's inputs must be real and dense")
        return inputs | {
            names[place]: torch.zeros(arguments[place], dtype=torch.uint8) for place in self._roles.lengths
        }
