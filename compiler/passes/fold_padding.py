"""Turn each convolution's padding into coordinates, so that no bordered tensor exists."""

from vkplan.compiler.ir.convolution import resolve_padding
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.nodes import Composite
from vkplan.compiler.passes.options import Options


def fold_padding(graph: Graph, options: Options) -> None:
    """A Pad node before a window needs no rule here: it is a view, and inlining it is exact for any window."""
    for node in graph:
        if isinstance(node, Composite):
            graph.replace([node], [resolve_padding(node)])
