"""The graph after each pass, and what the pass changed, as data. What several passes leave alone is held once."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from vkplan.compiler.api import NodeView, Snapshot


class _Graph(NamedTuple):
    nodes: list[int]  # here and below, places in the recorder's `nodes`
    sources: list[list[int]]  # of each: places in this graph


class _Change(NamedTuple):
    after: int | None  # None if nothing took the place of the node before
    before: list[int]


class _Pass(NamedTuple):
    name: str
    graph: int
    changes: list[_Change]


class PassRecorder:
    """An observer of one variant's compilation."""

    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        self.nodes: list[NodeView] = []
        self._numbers: dict[tuple[NodeView, int], int] = {}
        self._graphs: list[_Graph] = []
        self._passes: list[_Pass] = []
        self._dispatched: list[int | None] = []

    def passed(self, snapshot: Snapshot) -> None:
        if snapshot.name == "import":
            self._start()
        graph = _Graph(list(self._numbered(snapshot.nodes)), snapshot.sources)
        changes = list(self._changes(self._graphs[-1].nodes, graph.nodes)) if self._graphs else []
        if graph not in self._graphs[-1:]:
            self._graphs.append(graph)
        self._passes.append(_Pass(snapshot.name, len(self._graphs) - 1, changes))

    def dispatched(self, places: Sequence[int | None]) -> None:
        self._dispatched = [None if place is None else self._graphs[-1].nodes[place] for place in places]

    def last_passes(self) -> dict[str, int]:
        """For each ONNX node that the import left work of, the last pass after which there is any."""
        last_of_graph = {each.graph: number for number, each in enumerate(self._passes)}
        graphs = ((self._graphs[graph].nodes, number) for graph, number in last_of_graph.items())
        return {name: number for nodes, number in graphs for node in nodes for name in self.nodes[node].origin}

    def described(self) -> dict[str, Any]:
        return {
            "nodes": [node._asdict() for node in self.nodes],
            "graphs": [graph._asdict() for graph in self._graphs],
            "passes": [each._asdict() for each in self._passes],
            "dispatched": self._dispatched,
        }

    def _numbered(self, nodes: Sequence[NodeView]) -> Iterator[int]:
        twins: Counter[NodeView] = Counter()  # names need not be unique, so two nodes can read the same
        for node in nodes:
            twins[node] += 1
            if (number := self._numbers.setdefault((node, twins[node]), len(self.nodes))) == len(self.nodes):
                self.nodes.append(node)
            yield number

    def _changes(self, before: Sequence[int], after: Sequence[int]) -> Iterator[_Change]:
        """A node follows the one whose result it now makes, and those that are gone and whose work it does."""
        kept = set(before) & set(after)
        gone, made = ([number for number in nodes if number not in kept] for nodes in (before, after))
        earlier: dict[int, list[int]] = {number: [] for number in made}
        successors, removed = self._successors(gone, made), list[int]()
        heirs = {name: number for number in made for name in self.nodes[number].origin}
        for number in reversed(gone):  # an unrolled loop repeats its origins, and the heir is the next to have one
            if (heir := successors.get(number)) is not None:
                heirs |= dict.fromkeys(self.nodes[heir].origin, heir)
            else:
                heir = next((heirs[name] for name in self.nodes[number].origin if name in heirs), None)
            (removed if heir is None else earlier[heir]).append(number)
        yield from (_Change(number, earlier[number][::-1]) for number in made)
        yield from (_Change(None, [number]) for number in reversed(removed))

    def _successors(self, gone: Sequence[int], made: Sequence[int]) -> dict[int, int]:
        """Pairs that have one result. A check has none, and goes by its origin."""

        def result_of(number: int) -> object:
            return self.nodes[number].name or self.nodes[number].origin

        waiting: defaultdict[object, list[int]] = defaultdict(list)
        for number in reversed(gone):
            waiting[result_of(number)].append(number)
        return {waiting[result_of(number)].pop(): number for number in made if waiting[result_of(number)]}
