"""Join the regions that run under one condition, so that their nodes can fuse."""

from vkplan.compiler.ir.control import When
from vkplan.compiler.ir.expr import Expr
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.passes.fusion import joint_origin
from vkplan.compiler.passes.options import Options


def join_cases(graph: Graph, options: Options) -> None:
    # In rounds of pairs: adding one region at a time would go through the joined one again for each.
    while _join_pairs(graph):
        pass


def _join_pairs(graph: Graph) -> bool:
    unpaired: dict[Expr, When] = {}
    before = len(graph)
    for node in graph:
        if not isinstance(node, When):
            continue
        earlier = unpaired.pop(node.condition, None)
        if earlier and (place := graph.meeting_place(earlier, node)):
            for inner in node.body:
                earlier.body.append(inner)
            graph.replace(place, [When.around(node.condition, earlier.body, joint_origin(earlier, node))])
        else:
            unpaired[node.condition] = node
    return len(graph) < before
