"""Let a product on tensor cores compute its left factor as it stages it: a squeeze-and-excitation's gate, say.

Each tile of columns does the work again, but on cores that would otherwise wait for the tensor cores.
"""

from vkplan.compiler.codegen.selector import prefers_tensor_cores
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.indexing import capacity, ceil_div, extents
from vkplan.compiler.ir.nodes import Contract, Map
from vkplan.compiler.ir.values import Load
from vkplan.compiler.passes.fusion import cost_of, inline, loads_of
from vkplan.compiler.passes.options import Options

TILE_COLUMNS = 128
MOST_WORK = 24  # for each element, over all tiles, that is quicker than writing it and reading it back
MOST_LOADS = 2  # whose vectors wait in registers


def stage_prologues(graph: Graph, options: Options) -> None:
    for node in graph:
        if not isinstance(node, Contract) or not (node.half and isinstance(node.left, Load)):
            continue
        source = graph.producer(node.left.tensor)
        if isinstance(source, Map) and _pays(graph, source, node) and prefers_tensor_cores(node, options):
            inline(source, node, graph, options.target)


def _pays(graph: Graph, source: Map, node: Contract) -> bool:
    if len(source.stores) > 1 or graph.sole_reader(value := source.outputs[0]) is not node:
        return False
    reads = len(loads_of(node, [value])) * capacity(*extents(node.batch + node.m + node.k))
    tiles = ceil_div(capacity(*extents(node.n)), TILE_COLUMNS)
    work = cost_of(source.stores[0].body) + len(source.loads) + 1
    return reads <= value.capacity and len(source.loads) <= MOST_LOADS and tiles * work <= MOST_WORK
