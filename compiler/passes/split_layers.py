"""Cut a layer whose columns go to different readers, as those of a packed Q, K and V do, into a layer for each.

Each part can then take a Map as an epilogue, and `merge_siblings` makes one product of them again.
"""

from dataclasses import replace
from itertools import starmap

import numpy as np

from vkplan.compiler.ir.expr import TRUE, Expr, Var
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.indexing import extent, extents, size_of
from vkplan.compiler.ir.nodes import Contract, Map, Primitive, Store
from vkplan.compiler.ir.rewriting import rewriting, substitution
from vkplan.compiler.ir.values import Load
from vkplan.compiler.passes.attach_epilogues import attach
from vkplan.compiler.passes.fusion import loads_of
from vkplan.compiler.passes.join_pairs import turned
from vkplan.compiler.passes.options import Options
from vkplan.compiler.passes.weights import Weights, is_layer, weights_of


def split_layers(graph: Graph, options: Options) -> None:
    for node in graph:
        if not isinstance(node, Contract) or not (shares := _shares(graph, node)) or not (weights := weights_of(node)):
            continue
        parts = [_part(node, weights, reader, columns) for reader, columns in shares.items()]
        if all(starmap(_reads_only, parts)):
            graph.replace([node], [part for part, _ in parts])
            for old, (_, reader) in zip(shares, parts, strict=True):
                graph.replace([old], [reader])
                if isinstance(reader, Map):
                    attach(graph, reader, options)


def _shares(graph: Graph, node: Contract) -> dict[Primitive, range] | None:
    """The columns that each reader takes, in their order, if the readers share them out and one is a Map."""
    store, *others = node.stores
    if others or graph.is_output(store.target) or store.guard is not TRUE or not is_layer(node):
        return None
    readers = graph.readers(store.target)
    if len(readers) < 2 or store.index[-1] is not node.n[0] or not any(isinstance(each, Map) for each in readers):
        return None
    shares = {}
    for reader in readers:
        if not isinstance(reader, Primitive):
            return None
        # A rotation's share is that of the load that takes each column once: the bounds of its others are loose.
        spans = [range(load.args[-1].low, load.args[-1].high + 1) for load in loads_of(reader, node.outputs)]
        once = (span for span in spans if size_of(extents(node.m)) * len(span) == size_of(extents(reader.axes)))
        shares[reader] = next(once, spans[0])
    shares = dict(sorted(shares.items(), key=lambda each: each[1].start))
    starts, stops = ([getattr(span, end) for span in shares.values()] for end in ("start", "stop"))
    return shares if [0, *stops] == [*starts, extent(node.n[0])] else None


def _reads_only(part: Contract, reader: Primitive) -> bool:
    """Whether the reader needs no column of another part."""
    places = [load.args[-1] for load in loads_of(reader, part.outputs)]
    is_within = all(at.low >= 0 and at.high < int(extent(part.n[0])) for at in places)
    return is_within or (isinstance(reader, Map) and turned(part, reader) is not None)


def _part(node: Contract, weights: Weights, reader: Primitive, columns: range) -> tuple[Contract, Primitive]:
    """The layer for these columns, and the reader as it reads from that."""
    (store,), column = node.stores, Var("column", len(columns))
    whole = store.target
    target = replace(whole, name=f"{whole.name}.from{columns.start}", shape=(*whole.shape[:-1], len(columns)))
    body = substitution({node.n[0]: column + columns.start})(store.body)
    part = replace(
        node,
        axes=(*node.m, column),
        n=(column,),
        right=weights.taken(np.array(columns)).at(column, node.k),
        stores=(Store(target, (*store.index[:-1], column), body),),
    )

    def moved(x: Expr) -> Expr | None:
        return target[*x.args[:-1], x.args[-1] - columns.start] if isinstance(x, Load) and x.tensor is whole else None

    return part, reader.rewritten(rewriting(moved))
