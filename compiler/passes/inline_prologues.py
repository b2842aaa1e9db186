"""Recompute a Map inside its readers where that is cheaper than a trip through memory."""

from vkplan.compiler.ir.expr import Expr
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.indexing import capacity, extents
from vkplan.compiler.ir.nodes import Contract, Map, Primitive, Reduce
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.quantised import Quantised
from vkplan.compiler.passes.fusion import cost_of, inline, loads_of
from vkplan.compiler.passes.options import Options
from vkplan.compiler.passes.weights import is_layer

CHEAP = 4
SMALL = 1 << 19  # elements; below this a dispatch takes longer to start than to run


def inline_prologues(graph: Graph, options: Options) -> None:
    for first in graph:
        if not isinstance(node := first, Primitive):
            continue
        for source in graph.predecessors(node):
            if not isinstance(source, Map) or len(source.stores) > 1 or source.outputs[0] not in node.inputs:
                continue
            if _pays(graph, source, node):
                node = inline(source, node, graph, options.target)


def _pays(graph: Graph, source: Map, reader: Primitive) -> bool:
    (store,) = source.stores
    is_weights = source.inputs and all(value.data is not None for value in source.inputs)
    if is_weights and (cost_of(store.body) <= 3 * CHEAP or (isinstance(reader, Contract) and Quantised.of(store.body))):
        return True  # weights are dequantised as they are read
    if store.body.op is Op.ADD and 0 in store.body.args and cost_of(*store.body.args) == 0:
        return True  # it changes only the sign of a zero, and exporters write it for a copy
    readers = graph.readers(store.target)
    if graph.is_output(store.target) or len(readers) > 2 or not all(isinstance(each, Primitive) for each in readers):
        return False
    reads = sum(_times_read(reader, load) for load in loads_of(reader, [store.target]))
    if len(readers) == 1 and reads <= store.target.capacity and not isinstance(reader, Contract):
        return True
    if isinstance(reader, Contract) and _pairs_results(graph, source):
        return False
    is_light = cost_of(store.body) <= CHEAP and len(source.loads) <= CHEAP
    return is_light and (store.target.capacity <= SMALL or isinstance(reader, Map))


def _pairs_results(graph: Graph, source: Map) -> bool:
    """Whether it reads a layer's results at several places, as a rotation does. The layer can then do its work."""
    producers = [graph.producer(load.tensor) for load in source.loads]
    return any(isinstance(each, Contract) and is_layer(each) and producers.count(each) > 1 for each in producers)


def _times_read(reader: Primitive, load: Expr) -> int:
    in_row = isinstance(reader, Reduce | Contract) and not load.variables.isdisjoint(reader.inner_axes)
    return capacity(*extents(reader.axes + (reader.inner_axes if in_row else ())))
