"""The graph after a pass, as plain data for people to look at."""

from dataclasses import dataclass

from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.nodes import Node
from vkplan.compiler.ir.printer import Notes, format_node, format_value
from vkplan.compiler.ir.values import Value


@dataclass(frozen=True)
class NodeView:
    """A node or an input of the graph."""

    kind: str
    origin: tuple[str, ...]
    text: str
    name: str  # of its first result, as is the type
    type: str


@dataclass(frozen=True)
class Snapshot:
    name: str  # of the pass
    nodes: list[NodeView]
    edges: list[tuple[int, int]]  # between places in `nodes`


def snapshot_of(name: str, graph: Graph, notes: Notes | None) -> Snapshot:
    places: dict[Node | Value, int] = {item: at for at, item in enumerate([*graph.inputs, *graph])}
    edges = {
        (places[source], places[node])
        for node in graph
        for source in [*graph.predecessors(node), *node.inputs]
        if source in places
    }
    return Snapshot(name, [*map(_input_view, graph.inputs), *(_view(node, notes) for node in graph)], sorted(edges))


def _input_view(value: Value) -> NodeView:
    return NodeView("Input", (), f"input {format_value(value)}", value.name, _type_of(value))


def _view(node: Node, notes: Notes | None) -> NodeView:
    name, result_type = (node.outputs[0].name, _type_of(node.outputs[0])) if node.outputs else ("", "")
    return NodeView(type(node).__name__, node.origin, format_node(node, notes), name, result_type)


def _type_of(value: Value) -> str:
    held = f" {value.layout.storage}×{value.layout.elempack}" if value.layout else ""
    return f"{value.layout.format if value.layout else value.dtype}{list(value.shape)}{held}"
