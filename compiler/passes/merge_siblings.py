"""Make one wider product of contractions that share their left factor, such as a transformer's Q, K and V."""

from dataclasses import replace

import numpy as np

from vkplan.compiler.ir.evaluate import Evaluator
from vkplan.compiler.ir.expr import Expr, Var
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.indexing import extent, inside
from vkplan.compiler.ir.nodes import Contract, Store
from vkplan.compiler.ir.rewriting import substitution
from vkplan.compiler.ir.values import Load, Value
from vkplan.compiler.passes.fusion import MAX_OUTPUTS, fits_one_kernel, is_constant, joint_origin
from vkplan.compiler.passes.options import Options

VECTOR = 8  # no vector of the result may straddle two siblings
MAX_WEIGHTS = 1 << 22  # larger products fill the device alone, and joining them costs a copy


def merge_siblings(graph: Graph, options: Options) -> None:
    families: dict[tuple[object, ...], list[Contract]] = {}
    for node in graph:
        if isinstance(node, Contract) and _can_join(node):
            family = families.setdefault((node.left, node.m, node.k, node.half), [])
            # The merged node runs where the first sibling did.
            ready = not family or all(graph.position(p) < graph.position(family[0]) for p in graph.predecessors(node))
            if ready and len(family) < MAX_OUTPUTS:
                family.append(node)
    for family in families.values():
        if len(family) > 1 and fits_one_kernel(merged := _merged(family), graph, options.target):
            graph.replace(family, [merged])


def _can_join(node: Contract) -> bool:
    if (
        node.is_convolution
        or len(node.n) != 1
        or node.batch
        or not isinstance(node.right, Load)
        or not is_constant(node.right)
    ):
        return False
    fixed = all(isinstance(extent(axis), int) for axis in node.n + node.k)
    return fixed and extent(node.n[0]) % VECTOR == 0 and node.right.tensor.capacity <= MAX_WEIGHTS


def _merged(family: list[Contract]) -> Contract:
    first = family[0]
    data = np.concatenate([Evaluator().tabulate(node.right, node.k + node.n) for node in family], axis=-1)
    name = "+".join(node.right.tensor.name for node in family if isinstance(node.right, Load))
    weights = Value.constant(name, data.astype(first.right.dtype.numpy))
    column = Var("column", data.shape[-1])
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
        right=weights[*first.k, column],
        stores=tuple(stores),
        origin=joint_origin(*family),
    )
