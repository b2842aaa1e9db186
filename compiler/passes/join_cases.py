"""Join the regions that run under one condition, so that their nodes can fuse."""

from vkplan.compiler.ir.control import When
from vkplan.compiler.ir.expr import Expr
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.passes.fusion import joint_origin
from vkplan.compiler.passes.options import Options


def join_cases(graph: Graph, options: Options) -> None:
    latest: dict[Expr, When] = {}
    for node in graph:
        if not isinstance(node, When):
            continue
        earlier, joined = latest.get(node.condition), node
        if earlier and (place := graph.meeting_place(earlier, node)):
            for inner in node.body:
                earlier.body.append(inner)
            joined = When.around(node.condition, earlier.body, joint_origin(earlier, node))
            graph.replace(place, [joined])
        latest[node.condition] = joined
