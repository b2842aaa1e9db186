"""Scale a product of two activations, and not its factors.

Exporters give queries and keys a root of the scale each. Left so, every step of a decoder would scale its whole cache.
"""

from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.nodes import Contract, Map
from vkplan.compiler.ir.values import Load
from vkplan.compiler.passes.fusion import cost_of, fits_one_kernel, inlined, is_constant
from vkplan.compiler.passes.options import Options
from vkplan.compiler.passes.orient_contractions import is_modestly_scaled, with_scale_outside


def hoist_scales(graph: Graph, options: Options) -> None:
    for first in graph:
        if not isinstance(node := first, Contract) or is_constant(node.left) or is_constant(node.right):
            continue
        for side in ("left", "right"):
            if (hoisted := _hoisted(graph, node, side)) and fits_one_kernel(hoisted, graph, options.target):
                graph.replace([node], [node := hoisted])


def _hoisted(graph: Graph, node: Contract, side: str) -> Contract | None:
    """The product, reading through a Map that only scales a view."""
    factor = getattr(node, side)
    source = graph.producer(factor.tensor) if isinstance(factor, Load) else None
    if not isinstance(source, Map) or len(source.stores) > 1 or graph.sole_reader(factor.tensor) is not node:
        return None
    body = source.stores[0].body
    if not is_modestly_scaled(body) or cost_of(body.args[0]) > 0:
        return None
    if not isinstance(merged := inlined(source, node), Contract) or not is_modestly_scaled(getattr(merged, side)):
        return None
    return with_scale_outside(merged, side)
