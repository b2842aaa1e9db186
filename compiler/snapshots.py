"""The graph after a pass, as plain data for people to look at."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from vkplan.compiler.ir.control import If, Loop
from vkplan.compiler.ir.expr import Expr
from vkplan.compiler.ir.graph import Graph, regions_of
from vkplan.compiler.ir.nodes import Node
from vkplan.compiler.ir.printer import Notes, format_node, format_value
from vkplan.compiler.ir.values import Value


class NodeView(NamedTuple):
    """A node, or an input of the graph or of a loop's body."""

    kind: str
    origin: tuple[str, ...]
    text: str  # without the regions' nodes, which have views of their own
    name: str  # of its first result, as is the type
    type: str
    within: str  # the innermost region that holds it, if any


class Snapshot(NamedTuple):
    name: str  # of the pass
    nodes: list[NodeView]  # in order of execution, so a region's come before the node that holds them
    sources: list[list[int]]  # for each node, places in `nodes`


class Observer(Protocol):
    def passed(self, snapshot: Snapshot) -> None:
        """A compilation that has to start again begins with a second import."""

    def dispatched(self, places: Sequence[int | None]) -> None:
        """For each dispatch, the node of the last snapshot whose work it does, if there is one."""


class _Entry(NamedTuple):
    item: Node | Value
    needs: Sequence[Value | Expr]
    within: str


class Snapshots:
    """Those of one graph. Most passes leave most nodes alone, and their text is then not made again."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._views: dict[object, NodeView] = {}

    def after(self, name: str, notes: Notes) -> Snapshot:
        earlier, self._views = self._views, {}
        snapshot, makers = Snapshot(name, [], []), dict[Value | Expr, int]()
        for place, (item, needs, within) in enumerate(_entries(self._graph)):
            results = (item,) if isinstance(item, Value) else item.outputs
            key = item, within, item in notes, *(value.layout for value in results)
            self._views[key] = view = earlier.get(key) or _view(item, notes, within)
            snapshot.nodes.append(view)
            snapshot.sources.append(sorted({makers[each] for each in needs if each in makers}))
            makers |= dict.fromkeys([*results, *(item.binds if isinstance(item, Node) else ())], place)
        return snapshot

    def places_of(self, nodes: Sequence[Node | None]) -> list[int | None]:
        places: dict[object, int] = {entry.item: place for place, entry in enumerate(_entries(self._graph))}
        return [places.get(node) for node in nodes]


def _entries(graph: Graph, within: str = "", initial: Sequence[Value] = ()) -> Iterator[_Entry]:
    started = dict(zip(graph.inputs[1:], initial, strict=False))  # a body's first input counts its iterations
    yield from (_Entry(value, [started[value]] if value in started else [], within) for value in graph.inputs)
    for node in graph:
        needs: list[Value | Expr] = [*node.inputs, *node.symbols]
        for region in regions_of(node):
            given = node.initial if isinstance(node, Loop) else ()
            yield from _entries(region, _title_of(region, node), given)
            taken = {*region.captures(), *given}
            needs = [*(each for each in needs if each not in taken), *region.outputs]
        yield _Entry(node, needs, within)


def _title_of(region: Graph, node: Node) -> str:
    part = ("then" if region is node.then else "else") if isinstance(node, If) else "body"
    return f"{part} of {type(node).__name__} {', '.join(node.origin)}".rstrip()


def _view(item: Node | Value, notes: Notes, within: str) -> NodeView:
    if isinstance(item, Value):
        return NodeView("Input", (), f"input {format_value(item)}", item.name, _type_of(item), within)
    name, result_type = (item.outputs[0].name, _type_of(item.outputs[0])) if item.outputs else ("", "")
    text = format_node(item, notes, with_regions=False)
    return NodeView(type(item).__name__, item.origin, text, name, result_type, within)


def _type_of(value: Value) -> str:
    held = f" {value.layout.storage}×{value.layout.elempack}" if value.layout else ""
    return f"{value.layout.format if value.layout else value.dtype}{list(value.shape)}{held}"
