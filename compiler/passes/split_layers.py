"""Cut a layer that makes Q, K and V at once into its parts, so that each can take its own epilogue.

A part's epilogue is its rotation, or its append to a cache. `merge_siblings` then makes one product of them again.
"""

from collections.abc import Iterable
from dataclasses import replace

from vkplan.compiler.ir.evaluate import Evaluator
from vkplan.compiler.ir.expr import TRUE, Expr, Var
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.indexing import capacity, extent, extents
from vkplan.compiler.ir.nodes import Contract, Primitive
from vkplan.compiler.ir.rewriting import find, rewriting, substitution
from vkplan.compiler.ir.values import Load
from vkplan.compiler.passes.attach_epilogues import attach_epilogues
from vkplan.compiler.passes.fusion import loads_of
from vkplan.compiler.passes.options import Options
from vkplan.compiler.passes.weights import is_layer

MAX_TRIED = 1 << 16  # points at which an index is worked out


def split_layers(graph: Graph, options: Options) -> None:
    if sum(_split(graph, node) for node in graph if isinstance(node, Contract) and _fills_a_cache(graph, node)):
        attach_epilogues(graph, options)


def _fills_a_cache(graph: Graph, node: Contract) -> bool:
    """Other layers, whose readers can index their parts in place, gain nothing."""
    if not is_layer(node) or len(node.stores) > 1 or graph.is_output((store := node.stores[0]).target):
        return False
    is_plain = store.guard is TRUE and store.index[-1:] == node.n and store.target.shape[-1] == extent(node.n[0])
    return is_plain and any(value.extends for reader in graph.readers(store.target) for value in reader.outputs)


def _split(graph: Graph, node: Contract) -> bool:
    (whole,), (column,) = node.outputs, node.n
    readers = [reader for reader in graph.readers(whole) if isinstance(reader, Primitive)]
    reach = {load.args[-1]: _reach(load.args[-1]) for reader in readers for load in loads_of(reader, [whole])}
    runs = _joined(reach.values())
    if len(readers) < len(graph.readers(whole)) or len(runs) < 2:
        return False
    if runs[0].start < 0 or runs[-1].stop > int(extent(column)):  # a masked load may reach outside
        return False
    parts = {run: _part(node, run) for run in runs}

    def from_its_part(load: Expr) -> Expr | None:
        if not isinstance(load, Load) or load.tensor is not whole:
            return None
        *row, at = load.args
        run = next(run for run in runs if reach[at].start in run)
        return parts[run].outputs[0][*row, at - run.start]

    graph.replace([node], [node, *parts.values()])
    for reader in readers:
        graph.replace([reader], [reader.rewritten(rewriting(from_its_part))])
    graph.replace([node], [])
    return True


def _reach(at: Expr) -> range:
    """Found by trial where it can be, since the range that is known for a rotation's partner is too wide."""
    axes = tuple(find(Var, [at]))
    is_known = not at.reads and at.variables <= set(axes) and all(type(size) is int for size in extents(axes))
    if not is_known or not 0 < capacity(*extents(axes)) <= MAX_TRIED:
        return range(at.low, at.high + 1)
    columns = Evaluator().tabulate(at, axes)
    return range(int(columns.min()), int(columns.max()) + 1)


def _joined(ranges: Iterable[range]) -> list[range]:
    runs: list[range] = []
    for each in sorted(ranges, key=lambda each: each.start):
        if runs and each.start in runs[-1]:
            runs[-1] = range(runs[-1].start, max(runs[-1].stop, each.stop))
        else:
            runs.append(each)
    return runs


def _part(node: Contract, run: range) -> Contract:
    (store,), (column,), own = node.stores, node.n, Var("own", len(run))
    whole = store.target
    target = replace(whole, name=f"{whole.name}[{run.start}:{run.stop}]", shape=(*whole.shape[:-1], len(run)))
    moved = node.rewritten(substitution({column: own + run.start}))
    stores = (replace(moved.stores[0], target=target, index=(*store.index[:-1], own)),)
    return replace(moved, axes=tuple(own if axis is column else axis for axis in node.axes), n=(own,), stores=stores)
