"""The graph after each pass, as data. A node that several passes leave alone is held once."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from vkplan.compiler.api import Snapshot


class PassRecorder:
    """An observer of compilation."""

    def __init__(self) -> None:
        self.nodes: list[dict[str, Any]] = []
        self.passes: list[dict[str, Any]] = []
        self._ids: dict[tuple[str, int], int] = {}

    def __call__(self, snapshot: Snapshot) -> None:
        twins: Counter[str] = Counter()  # names need not be unique, so two nodes can read the same
        ids = []
        for node in snapshot.nodes:
            twins[node.text] += 1
            ids.append(self._ids.setdefault((node.text, twins[node.text]), len(self.nodes)))
            if ids[-1] == len(self.nodes):
                self.nodes.append(asdict(node))
        self.passes.append({"name": snapshot.name, "nodes": ids, "edges": snapshot.edges})
