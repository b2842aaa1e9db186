"""Make neighbours of two columns that are only ever used together, so that one thread finishes both.

They are the gate's and the up projection's in a gated unit, and the two features that a rotary embedding turns.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from vkplan.compiler.ir.expr import TRUE, Expr, Result, Var, lift
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.indexing import extent, extents, flatten, size_of
from vkplan.compiler.ir.inversion import invert
from vkplan.compiler.ir.nodes import Bundled, Contract, Map, Node, Store
from vkplan.compiler.ir.rewriting import find, rewriting, substitution
from vkplan.compiler.ir.values import Load
from vkplan.compiler.passes.fusion import fits_one_kernel, joint_origin, loads_of
from vkplan.compiler.passes.options import Options
from vkplan.compiler.passes.weights import is_layer, joined, weights_of


def join_pairs(graph: Graph, options: Options) -> None:
    for node in graph:
        if not isinstance(node, Contract) or not _is_plain_layer(node):
            continue
        readers = {graph.sole_reader(value) for value in node.outputs}
        if len(readers) > 1 or (reader := readers.pop()) is None or not (place := graph.meeting_place(node, reader)):
            continue
        paired = turned(node, reader) if isinstance(reader, Map) else _gated(node, reader)
        if paired and fits_one_kernel(paired, graph, options.target):
            graph.replace(place, [replace(paired, origin=joint_origin(node, reader))])


def _is_plain_layer(node: Contract) -> bool:
    return is_layer(node) and not node.bundled and all(store.guard is TRUE for store in node.stores)


def _at_side(side: int, node: Contract, column: Expr, body: Expr) -> Expr:
    """One of the node's stored expressions, for a column whose sum is on this side of a pair."""
    total = Result(0, node.left.dtype)
    return substitution({node.n[0]: column, total: Bundled(side, 2, total.dtype)})(body)


def _paired(node: Contract, column: Expr, right: Expr, stores: list[Store]) -> Contract:
    guarded = tuple(replace(store, guard=store.guard & (column % 2 < 1)) for store in stores)
    return replace(node, axes=(*node.m, column), n=(column,), right=right, stores=guarded)


def _gated(gate: Contract, up: Node) -> Contract | None:
    """Two layers over one input as one, if the second uses the first's results only at its own place."""
    if not isinstance(up, Contract) or not _is_plain_layer(up):
        return None
    if (gate.left, gate.m, gate.n, gate.k, gate.half, gate.in_bytes) != (
        up.left,
        up.m,
        up.n,
        up.k,
        up.half,
        up.in_bytes,
    ):
        return None
    given = {store.target[store.index]: store.body for store in gate.stores}
    if not given.keys() >= set(loads_of(up, gate.outputs)):
        return None
    first, second = weights_of(gate), weights_of(up)
    if first is None or second is None or first.format != second.format:
        return None
    column = Var("column", 2 * extent(gate.n[0]))
    bodies = {_at_side(1, up, column // 2, load): _at_side(0, gate, column // 2, body) for load, body in given.items()}
    stores = [
        store.rewritten(lambda part: _at_side(1, up, column // 2, part)).rewritten(rewriting(bodies.get))
        for store in up.stores
    ]
    return _paired(up, column, joined([first, second], in_turn=True).at(column, up.k), stores)


def turned(node: Contract, cell: Map) -> Contract | None:
    """The product with the Map's work, if that reads each column together with one that is a fixed gap away."""
    if any(store.guard is not TRUE for store in cell.stores) or not (found := _in_axes_of(node, cell)):
        return None
    columns = int(extent(node.n[0]))
    for gap in _gaps(node, found):
        column = Var("column", columns)
        sides = [column // (2 * gap) * 2 * gap + side * gap + column // 2 % gap for side in (0, 1)]
        if (stores := _stores_of_pair(node, found, sides)) and (weights := weights_of(node)):
            order = np.arange(columns).reshape(-1, 2, gap).swapaxes(1, 2).ravel()
            return _paired(node, column, weights.taken(order).at(column, node.k), stores)
    return None


def _in_axes_of(node: Contract, cell: Map) -> Map | None:
    """The Map over the product's own axes, by a load that takes each of its results once."""
    if size_of(extents(cell.axes)) != size_of(extents(node.axes)):
        return None
    indices = {store.target: store.index for store in node.stores}
    for load in loads_of(cell, node.outputs):
        point = invert(load.args, load.tensor.shape, indices[load.tensor])
        if point is not None and point.keys() == set(cell.axes):
            return replace(cell.rewritten(substitution(point)), axes=node.axes)
    return None


def _gaps(node: Contract, cell: Map) -> Iterator[int]:
    """How far from the first column the Map reads, when it is there."""
    (column,), stores = node.n, {store.target: store for store in node.stores}
    at_first = substitution({column: lift(0)})
    for load in loads_of(cell, node.outputs):
        point = invert(stores[load.tensor].index, load.tensor.shape, [*map(at_first, load.args)]) or {}
        read = point.get(column, column)
        if read.low == read.high > 0 and extent(column) % (2 * read.low) == 0:
            yield read.low


def _stores_of_pair(node: Contract, cell: Map, sides: list[Expr]) -> list[Store] | None:
    (column,) = node.n
    stores = [store.rewritten(substitution({column: at})) for at in sides for store in cell.stores]
    bodies = {
        (store.target, flatten([_at_side(side, node, at, each) for each in store.index], store.target.shape)): (
            _at_side(side, node, at, store.body)
        )
        for side, at in enumerate(sides)
        for store in node.stores
    }

    def computed(part: Expr) -> Expr | None:
        return bodies.get((part.tensor, flatten(part.args, part.tensor.shape))) if isinstance(part, Load) else None

    stores = [store.rewritten(rewriting(computed)) for store in stores]
    still_read = {load.tensor for store in stores for load in find(Load, [store.body, *store.index])}
    return stores if still_read.isdisjoint(node.outputs) else None
