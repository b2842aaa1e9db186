"""Let readers index through reshapes, transposes, slices, pads and concatenations, which then cost no dispatch."""

from vkplan.compiler.ir.dtypes import BOOL
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.nodes import Contract, Map, Primitive
from vkplan.compiler.passes.fusion import cost_of, inline
from vkplan.compiler.passes.options import Options

MAX_PIECES = 8  # every piece of a concatenation costs each reader a guarded load


def inline_views(graph: Graph, options: Options) -> None:
    for node in graph:
        if not isinstance(node, Primitive):
            continue
        # Views come before their readers, so each has already absorbed the views before it.
        for source in graph.predecessors(node):
            if not isinstance(source, Map) or cost_of(source.stores[0].body) > 0 or len(source.loads) > MAX_PIECES:
                continue
            # A selection by a mask is better done once, as an epilogue, than for every tile of a product.
            if isinstance(node, Contract) and any(value.dtype is BOOL for value in source.inputs):
                continue
            if source.outputs[0] in node.inputs:
                node = inline(source, node, graph, options.target)
