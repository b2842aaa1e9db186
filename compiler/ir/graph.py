"""The graph, which owns all mutation."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import networkx as nx

from vkplan.compiler.ir.expr import Expr, SymbolRef
from vkplan.compiler.ir.nodes import Bind, Node, Primitive, Require
from vkplan.compiler.ir.state import Carried
from vkplan.compiler.ir.values import Value

Position = tuple[int, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class RegionNode(Node):
    """A node that holds graphs of its own."""

    @property
    def regions(self) -> tuple[Graph, ...]:
        raise NotImplementedError

    def renewed(self, is_needed: Callable[[Value], bool]) -> Self:
        """A copy that reads its regions' captures anew, and may drop the results that are not needed."""
        return replace(self)

    def _inner_symbols(self) -> Iterator[SymbolRef]:
        return (symbol for region in self.regions for node in region for symbol in node.symbols)


def regions_of(node: Node) -> tuple[Graph, ...]:
    return node.regions if isinstance(node, RegionNode) else ()


class Graph:
    """A DAG whose edges are derived from what each node reads and writes.

    Every node has a position, and positions always form a valid order of execution. A region may read the
    values of the graphs around it. Each output is computed by one of the graph's own nodes.
    """

    def __init__(self, inputs: Sequence[Value] = ()) -> None:
        self.inputs = list(inputs)
        self.states: list[Carried] = []  # among the inputs and outputs
        self._outputs: dict[Value, None] = {}
        self._dag: nx.DiGraph[Node] = nx.DiGraph()
        self._positions: dict[Node, Position] = {}
        self._producers: dict[Value | Expr, Node] = {}  # a Bind produces its symbol
        self._readers: defaultdict[Value | Expr, dict[Node, None]] = defaultdict(dict)
        self._appended = 0

    def __iter__(self) -> Iterator[Node]:
        """The nodes in order, skipping those removed meanwhile."""
        return (node for node in sorted(self._positions, key=self.position) if node in self._positions)

    def __len__(self) -> int:
        return len(self._positions)

    @property
    def outputs(self) -> list[Value]:
        return list(self._outputs)

    @outputs.setter
    def outputs(self, values: Iterable[Value]) -> None:
        self._outputs = dict.fromkeys(values)

    def is_output(self, value: Value) -> bool:
        return value in self._outputs

    def position(self, node: Node) -> Position:
        return self._positions[node]

    def producer(self, value: Value) -> Node | None:
        return self._producers.get(value)

    def readers(self, value: Value) -> list[Node]:
        return list(self._readers.get(value, ()))

    def sole_reader(self, value: Value) -> Node | None:
        """The one node that needs this value, if nothing else does."""
        readers = self._readers.get(value, {})
        return next(iter(readers)) if len(readers) == 1 and not self.is_output(value) else None

    def predecessors(self, node: Node) -> list[Node]:
        return sorted(self._dag.predecessors(node), key=self.position)

    def successors(self, node: Node) -> list[Node]:
        return sorted(self._dag.successors(node), key=self.position)

    def captures(self) -> list[Value]:
        """The values read here that come from outside."""
        read = dict.fromkeys(value for node in self for value in node.inputs)
        return [value for value in read if value not in self._producers and value not in self.inputs]

    def nested(self) -> Iterator[Graph]:
        """Every region within this graph, innermost first, and then the graph itself."""
        for node in self:
            for region in regions_of(node):
                yield from region.nested()
        yield self

    def primitives(self) -> Iterator[Primitive]:
        """In order, those in regions too."""
        for node in self:
            if isinstance(node, Primitive):
                yield node
            for region in regions_of(node):
                yield from region.primitives()

    def bound_symbols(self) -> set[Expr]:
        """The symbols that take their values from the data here, or in a region within."""
        return {node.symbol for graph in self.nested() for node in graph if isinstance(node, Bind)}

    def append(self, node: Node) -> None:
        self._appended += 1
        self._insert(node, (self._appended,))

    def replace(self, old: Sequence[Node], new: Sequence[Node]) -> None:
        """Put the new nodes, in order, where the first of the old ones was."""
        start = self._positions[old[0]]
        for node in old:
            self._remove(node)
        for offset, node in enumerate(new):
            self._insert(node, (*start, offset) if len(new) > 1 else start)

    def reorder(self, nodes: Iterable[Node]) -> None:
        """Adopt another valid order of all the nodes."""
        self._positions = {node: (number,) for number, node in enumerate(nodes)}

    def meeting_place(self, early: Node, late: Node) -> list[Node] | None:
        """The pair, led by one at whose position both can run; None if other nodes must come between."""
        if all(other is early or self.position(other) < self.position(early) for other in self._dag.pred[late]):
            return [early, late]
        if all(other is late or self.position(other) > self.position(late) for other in self._dag.succ[early]):
            return [late, early]
        return None

    def is_needed(self, value: Value) -> bool:
        return self.is_output(value) or value.only_checks or bool(self._readers.get(value))

    def prune(self) -> None:
        """Drop the nodes and stores that nothing needs, and read the regions' captures anew."""
        for node in reversed(list(self)):
            if isinstance(node, RegionNode):
                self.replace([node], [node := node.renewed(self.is_needed)])
            if isinstance(node, Bind | Require) or any(symbol in self._readers for symbol in node.binds):
                continue
            dead = [value for value in node.outputs if not self.is_needed(value)]
            if len(dead) == len(node.outputs):
                self._remove(node)
            elif dead and isinstance(node, Primitive):
                self.replace([node], [node.without_stores_to(dead)])

    def _insert(self, node: Node, position: Position) -> None:
        self._dag.add_node(node)
        self._positions[node] = position
        for needed in _needs(node):
            self._readers[needed][node] = None
            if needed in self._producers:
                self._dag.add_edge(self._producers[needed], node)
        for given in _gives(node):
            self._producers[given] = node
            self._dag.add_edges_from((node, reader) for reader in self._readers.get(given, ()))

    def _remove(self, node: Node) -> None:
        self._dag.remove_node(node)
        del self._positions[node]
        for needed in _needs(node):
            del self._readers[needed][node]
            if not self._readers[needed]:
                del self._readers[needed]
        for given in _gives(node):
            del self._producers[given]


def _needs(node: Node) -> tuple[Value | Expr, ...]:
    return node.inputs + tuple(symbol for symbol in node.symbols if symbol not in node.binds)


def _gives(node: Node) -> tuple[Value | Expr, ...]:
    return node.outputs + node.binds
