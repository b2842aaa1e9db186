"""Compute at compile time what does not depend on the inputs."""

from vkplan.compiler.ir.evaluate import Evaluator
from vkplan.compiler.ir.expr import RunNumber
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.indexing import capacity, extents
from vkplan.compiler.ir.nodes import Composite, Contract, Map, Node, Primitive
from vkplan.compiler.ir.rewriting import find
from vkplan.compiler.ir.values import Value
from vkplan.compiler.passes.fusion import cost_of
from vkplan.compiler.passes.options import Options
from vkplan.runtime.format.errors import InputError

SMALL = 256  # elements that are always worth storing
MODEST = 1 << 16  # elements that folding may make out of fewer
MAX_WORK = 1 << 27


def fold_constants(graph: Graph, options: Options) -> None:
    for node in graph:
        if not node.outputs or any(map(graph.is_output, node.outputs)):
            continue
        if any(value.data is None for value in node.outputs) and _is_worth_folding(graph, node):
            evaluator = Evaluator()
            try:
                evaluator.run(node)
            except InputError:
                continue  # the node may be in a branch that is never taken, so let the run report it
            for value in node.outputs:
                value.data = evaluator[value]
        if all(value.data is not None for value in node.outputs):
            graph.replace([node], [])


def _is_a_factor(graph: Graph, value: Value) -> bool:
    """Directly or through views."""
    return any(
        _is_a_factor(graph, reader.outputs[0])
        if isinstance(reader, Map) and cost_of(reader.stores[0].body) == 0
        else isinstance(reader, Composite | Contract)
        for reader in graph.readers(value)
    )


def _is_worth_folding(graph: Graph, node: Node) -> bool:
    if any(value.data is None for value in node.inputs) or node.symbols or not isinstance(node, Primitive):
        return False
    if capacity(*extents(node.axes + node.inner_axes)) > MAX_WORK:
        return False
    if find(RunNumber, node.expressions()):
        return False
    (output,) = node.outputs
    if any(value.dtype.kind != "bool" and value.dtype.bits <= 8 < output.dtype.bits for value in node.inputs):
        # Quantised weights stay small, and however few they are, a product may multiply their codes.
        return output.capacity <= SMALL and not _is_a_factor(graph, output)
    if output.capacity <= MODEST:
        return True
    if isinstance(node, Map) and cost_of(node.stores[0].body) == 0:
        # A view is free to its readers, and a copy of big weights is not; but BatchNorm folding wants plain ones.
        return any(isinstance(reader, Composite) for reader in graph.readers(output))
    return output.capacity <= sum(value.capacity for value in node.inputs)
