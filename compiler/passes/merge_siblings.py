"""Make one wider product of contractions that share their left factor, such as a transformer's Q, K and V."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from vkplan.compiler.ir.expr import Expr, Var, lift
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.indexing import capacity, extent, extents, inside, size_of
from vkplan.compiler.ir.nodes import Contract, Store
from vkplan.compiler.ir.rewriting import substitution
from vkplan.compiler.passes.fusion import MAX_OUTPUTS, fits_one_kernel, joint_origin
from vkplan.compiler.passes.options import Options
from vkplan.compiler.passes.weights import Weights, is_layer, joined, weights_of

VECTOR = 8  # no vector of the result may straddle two siblings
MAX_WEIGHTS = 1 << 22  # larger products fill the device alone, unless they have one row, and joining them costs a copy


def merge_siblings(graph: Graph, options: Options) -> None:
    siblings: defaultdict[tuple[object, ...], list[Contract]] = defaultdict(list)
    for node in graph:
        if isinstance(node, Contract) and _can_join(node):
            siblings[node.left, node.m, node.k, node.half, node.in_bytes].append(node)
    families = [family for nodes in siblings.values() if len(nodes) > 1 for family in _families(graph, nodes)]
    for family in families:
        if len(family) > 1 and fits_one_kernel(merged := _merged(family), graph, options.target):
            graph.replace(list(family), [merged])


def _can_join(node: Contract) -> bool:
    if not is_layer(node) or extent(node.n[0]) % VECTOR:
        return False
    return capacity(*extents(node.n + node.k)) <= MAX_WEIGHTS or lift(size_of(extents(node.m))).low <= 1


def _families(graph: Graph, nodes: list[Contract]) -> Iterable[dict[Contract, Weights]]:
    """Those whose weights have one format, and that can run where the first of them does."""
    families: defaultdict[object, dict[Contract, Weights]] = defaultdict(dict)
    for node in nodes:
        if weights := weights_of(node):
            family = families[weights.format]
            start = graph.position(next(iter(family), node))
            if len(family) < MAX_OUTPUTS and all(graph.position(each) < start for each in graph.predecessors(node)):
                family[node] = weights
    return families.values()


def _merged(family: dict[Contract, Weights]) -> Contract:
    first, column = next(iter(family)), Var("column", sum(int(extent(node.n[0])) for node in family))
    stores: list[Store] = []
    own: Expr = column
    for node in family:
        move = substitution({node.n[0]: own})
        mine = inside([own], [extent(node.n[0])])
        stores += [replace(store.rewritten(move), guard=move(store.guard) & mine) for store in node.stores]
        own -= extent(node.n[0])
    return replace(
        first,
        axes=(*first.m, column),
        n=(column,),
        right=joined(list(family.values())).at(column, first.k),
        stores=tuple(stores),
        origin=joint_origin(*family),
    )
