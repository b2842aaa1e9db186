"""`torch.compile(module, backend="vkplan")`. PyTorch finds `compile_graph` through the package's entry point."""

import threading
from collections import deque
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch

from vkplan.pytorch.fused_layers import unfuse
from vkplan.pytorch.graphs import Graph
from vkplan.pytorch.results import deliver
from vkplan.pytorch.specialising import Roles, Specialised, Writes
from vkplan.pytorch.weights import fingerprint
from vkplan.request import checks
from vkplan.runtime.format.errors import Error

MAX_SESSIONS = 4  # of one graph, as when instances of a class take turns
_LENGTHS = range(2, 1 << 16)  # PyTorch treats sizes of 0 and 1 as special
_exporting = threading.RLock()  # the exporter changes PyTorch's global settings


def compile_graph(
    module: torch.fx.GraphModule,
    examples: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> "CompiledGraph":
    """`options` may have `precision`, `device` and `tune`, as for InferenceSession, and `frozen`."""
    if mode is not None:
        raise Error(f"the vkplan back end has no mode {mode!r}; for tuning, give options={{'tune': True}}")
    options = dict(options or {})
    checks.among(options, ("device", "frozen", "precision", "tune"), "option of the vkplan back end")
    is_frozen = checks.choice(options.pop("frozen", False), "frozen", (False, True))
    unfuse(module)
    return CompiledGraph(Graph(module, examples), is_frozen, options)


class CompiledGraph:
    """Dynamo gives one graph to every module of a class, whatever its weights. So each call looks up its own."""

    def __init__(self, graph: Graph, is_frozen: bool, options: Mapping[str, Any]) -> None:
        self._graph, self._is_frozen, self._options = graph, is_frozen, options
        self._weights: tuple[int, ...] = tuple(graph.weights)
        self._written: tuple[int, ...] = ()
        self._made: deque[tuple[Hashable, Specialised]] = deque(maxlen=MAX_SESSIONS)  # the last used is first
        self._last_weights: dict[int, Hashable] = {}
        self._lock = threading.Lock()

    def __call__(self, *arguments: Any) -> Any:
        with self._lock:
            outputs = (self._find(arguments) or self._specialise(arguments)).run(arguments)
            return deliver(self._graph, arguments, outputs, self._written)

    def _find(self, arguments: Sequence[Any]) -> Specialised | None:
        key = self._key(arguments)
        for entry in self._made:
            if entry[0] == key and entry[1].holds(arguments):
                self._made.remove(entry)
                self._made.appendleft(entry)
                return entry[1]
        return None

    def _key(self, arguments: Sequence[Any]) -> Hashable:
        """All that an export takes as fixed."""
        graph, lengths = self._graph, self._lengths(arguments)
        integers = [None if place in lengths or place in graph.sizes else arguments[place] for place in graph.integers]
        floats = [arguments[place].item().hex() for place in graph.floats]
        return (*self._fingerprints(arguments).items(), self._written, *integers, *floats)

    def _fingerprints(self, arguments: Sequence[Any]) -> dict[int, Hashable]:
        return {place: fingerprint(arguments[place], self._is_frozen) for place in self._weights}

    def _lengths(self, arguments: Sequence[Any]) -> tuple[int, ...]:
        free = (place for place in self._graph.integers if place not in self._graph.sizes)
        return tuple(place for place in free if type(arguments[place]) is int and arguments[place] in _LENGTHS)

    def _specialise(self, arguments: Sequence[Any]) -> Specialised:
        before, self._last_weights = self._last_weights, self._fingerprints(arguments)
        changed = [place for place, each in self._last_weights.items() if before.get(place, each) != each]
        if not any(isinstance(arguments[place], torch.nn.Parameter) for place in changed):
            self._feed(changed)  # buffers that change by themselves are state, and would cost a compile at each call
        while True:
            inputs = tuple(place for place in self._graph.tensors if place not in self._weights)
            roles = Roles(self._weights, inputs, self._lengths(arguments), self._written)
            try:
                with _exporting:
                    made = Specialised(self._graph, roles, arguments, self._options)
                break
            except Writes as writes:
                self._feed(writes.places)
                self._written += tuple(writes.places)
        self._made.appendleft((self._key(arguments), made))
        return made

    def _feed(self, places: Sequence[int]) -> None:
        """Have these be inputs from now on."""
        self._weights = tuple(place for place in self._weights if place not in places)
