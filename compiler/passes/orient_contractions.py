"""Put each contraction in the form that the kernels are built for."""

from dataclasses import replace

from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.nodes import Contract
from vkplan.compiler.options import Options
from vkplan.compiler.passes.fusion import is_constant


def orient_contractions(graph: Graph, options: Options) -> None:
    """Weights go on the right, and an axis that inlining showed to be unused by one factor stops being batch."""
    for node in graph:
        if isinstance(node, Contract):
            left, right = node.left, node.right
            if is_constant(left) and not is_constant(right):
                left, right = right, left
            m = tuple(axis for axis in node.axes if axis not in right.variables)
            n = tuple(axis for axis in node.axes if axis not in m and axis not in left.variables)
            if (left, m, n) != (node.left, node.m, node.n) and not node.algorithm:
                graph.replace([node], [replace(node, left=left, right=right, m=m, n=n)])
