"""The graph after each pass, as data. A node that several passes leave alone is held once."""

from collections import Counter
from typing import Any

from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.nodes import Node
from vkplan.compiler.ir.printer import format_node, format_value
from vkplan.compiler.ir.values import Value


class PassRecorder:
    """An observer of compilation."""

    def __init__(self) -> None:
        self.nodes: list[dict[str, Any]] = []
        self.passes: list[dict[str, Any]] = []
        self._ids: dict[tuple[str, int], int] = {}

    def __call__(self, name: str, graph: Graph) -> None:
        descriptions = [*map(_describe_input, graph.inputs), *map(_describe, graph)]
        places: dict[Node | Value, int] = {item: at for at, item in enumerate([*graph.inputs, *graph])}
        edges = {
            (places[source], places[node])
            for node in graph
            for source in [*graph.predecessors(node), *node.inputs]
            if source in places
        }
        twins: Counter[str] = Counter()  # names need not be unique, so two nodes can read the same
        ids = []
        for description in descriptions:
            twins[description["text"]] += 1
            ids.append(self._ids.setdefault((description["text"], twins[description["text"]]), len(self.nodes)))
            if ids[-1] == len(self.nodes):
                self.nodes.append(description)
        self.passes.append({"name": name, "nodes": ids, "edges": sorted(edges)})


def _describe_input(value: Value) -> dict[str, Any]:
    return {"kind": "Input", "origin": [], "text": f"input {format_value(value)}", **_result(value)}


def _describe(node: Node) -> dict[str, Any]:
    result = _result(node.outputs[0]) if node.outputs else {"name": "", "type": ""}
    return {"kind": type(node).__name__, "origin": node.origin, "text": format_node(node), **result}


def _result(value: Value) -> dict[str, str]:
    held = f" {value.layout.storage}×{value.layout.elempack}" if value.layout else ""
    return {
        "name": value.name,
        "type": f"{value.layout.format if value.layout else value.dtype}{list(value.shape)}{held}",
    }
