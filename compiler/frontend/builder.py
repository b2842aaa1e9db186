"""The graph under construction, to which lowerings add."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from vkplan.compiler.ir.dtypes import DType
from vkplan.compiler.ir.expr import Dim
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.nodes import Map, Node
from vkplan.compiler.ir.values import Value
from vkplan.compiler.options import Bindings

_active: ContextVar[Builder] = ContextVar("builder")


def builder() -> Builder:
    """The builder of the model being imported. It is ambient so that `a + b` can add a node."""
    return _active.get()


class Builder:
    def __init__(self, bindings: Bindings) -> None:
        self.bindings = bindings
        self.graph = Graph()
        self.producers: dict[Value, Node] = {}  # across all regions
        self.origin: tuple[str, ...] = ()  # the ONNX node being lowered
        self.stem = "t"  # its first output, which names what it makes
        self._names: Counter[str] = Counter()

    @contextmanager
    def active(self) -> Iterator[Builder]:
        token = _active.set(self)
        try:
            yield self
        finally:
            _active.reset(token)

    @contextmanager
    def region(self, inputs: Sequence[Value] = ()) -> Iterator[Graph]:
        """Send new nodes to a fresh region, which the caller ends with `finish`."""
        outer, self.graph = self.graph, Graph(inputs)
        try:
            yield self.graph
        finally:
            self.graph = outer

    def fresh_name(self) -> str:
        self._names[self.stem] += 1
        return f"{self.stem}.{self._names[self.stem]}"

    def value(self, shape: Sequence[Dim], dtype: DType) -> Value:
        return Value(self.fresh_name(), tuple(shape), dtype)

    def add(self, node: Node) -> None:
        self.graph.append(node)
        self.producers.update(dict.fromkeys(node.outputs, node))

    def finish(self, results: Sequence[Value]) -> None:
        """Give the current graph its outputs. Each is a fresh copy, which fusion makes free."""
        outputs = [Value(result.name, result.shape, result.dtype) for result in results]
        for output, result in zip(outputs, results, strict=True):
            self.add(Map.filling(output, result.__getitem__))
        self.graph.outputs = outputs
