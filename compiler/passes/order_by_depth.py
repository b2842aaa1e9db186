"""Bring independent work side by side, so that it shares a barrier."""

from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.nodes import Node
from vkplan.compiler.passes.options import Options

MAX_HOIST = 8  # levels; work that starts early holds its memory for longer


def order_by_depth(graph: Graph, options: Options) -> None:
    """Before fusion, this also makes the end of a residual's longer branch the last producer of the sum."""
    levels: dict[Node, int] = {}
    frontier = 0
    for node in graph:
        levels[node] = max([frontier - MAX_HOIST, 0, *(levels[source] + 1 for source in graph.predecessors(node))])
        frontier = max(frontier, levels[node])
    graph.reorder(sorted(levels, key=levels.__getitem__))
