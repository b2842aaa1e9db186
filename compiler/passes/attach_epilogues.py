"""Do a node's work in the kernel that produces its input.

This one rule gives convolutions their bias, residual and activation, joins chains of Maps, and makes one kernel
of the reductions over a row, however a Softmax or a LayerNorm was spelled.
"""

from dataclasses import replace

from vkplan.compiler.ir.expr import TRUE, Expr, Result
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.indexing import Index, capacity, extents, flatten, size_of, unflatten
from vkplan.compiler.ir.inversion import invert
from vkplan.compiler.ir.nodes import Map, Primitive, Reduce, Scatter, Store, result_of
from vkplan.compiler.ir.rewriting import rewriting, substitution
from vkplan.compiler.passes.fusion import fits_one_kernel, joint_origin, loads_of
from vkplan.compiler.passes.options import Options

MAX_STAGES = 4


def attach_epilogues(graph: Graph, options: Options) -> None:
    for node in graph:
        if isinstance(node, Map | Reduce):
            attach(graph, node, options)


def attach(graph: Graph, node: Map | Reduce, options: Options) -> None:
    """Move the node into the last of its producers that can take it, if any can."""
    for host in reversed(graph.predecessors(node)):
        if not isinstance(host, Primitive) or isinstance(host, Scatter):
            continue
        if not (place := graph.meeting_place(host, node)) or not (fused := _attached(host, node)):
            continue
        dropped = [value for value in host.outputs if graph.sole_reader(value) is node]
        if not dropped and not isinstance(host, Reduce) and _feeds_one_reduction(graph, node):
            continue
        if fits_one_kernel(fused, graph, options.target, dropped):
            graph.replace(place, [fused.without_stores_to(dropped)])
            return


def _feeds_one_reduction(graph: Graph, node: Map | Reduce) -> bool:
    """Such a Map, like an RMSNorm's square, is better computed by its reader than stored beside its input."""
    reader = graph.sole_reader(node.outputs[0]) if isinstance(node, Map) and len(node.stores) == 1 else None
    return isinstance(reader, Reduce) and capacity(*extents(reader.axes + reader.row)) <= node.outputs[0].capacity


def _attached(host: Primitive, node: Map | Reduce) -> Primitive | None:
    loads = loads_of(node, host.outputs)
    if not loads or any(load.tensor.extends for load in loads):
        return None
    stores = {store.target: store for store in host.all_stores}
    anchor = max(loads, key=lambda load: load.tensor.capacity)
    guard = stores[anchor.tensor].guard
    mapping = invert(anchor.args, anchor.tensor.shape, stores[anchor.tensor].index)
    if mapping is None:
        return None

    # The host must have been at the anchor's own point when it stored whatever else is loaded.
    host_row = host.row if isinstance(host, Reduce) else ()
    from_row = isinstance(host, Reduce) and stores[anchor.tensor] in host.row_stores
    spare = tuple(axis for axis in node.axes + node.inner_axes if axis not in mapping)
    if spare:  # the node reads a result once for each point of the row
        if from_row or not host_row or size_of(extents(spare)) != size_of(extents(host_row)):
            return None
        mapping |= _corresponding(spare, host_row)
    move = substitution(mapping)
    for load in loads:
        store, shape = stores[load.tensor], load.tensor.shape
        same_place = (load.args, shape, store.index) == (anchor.args, anchor.tensor.shape, stores[anchor.tensor].index)
        if store.guard is not guard or not (
            same_place or flatten([*map(move, load.args)], shape) is flatten(store.index, shape)
        ):
            return None

    # Loads are set aside as results first, because the host's bodies are already in the host's axes.
    held: dict[Expr, Expr] = {load: Result(-1 - number, load.dtype) for number, load in enumerate(loads)}
    mapping |= {held[load]: stores[load.tensor].body for load in loads}
    if isinstance(node, Reduce):
        if not isinstance(host, Reduce) or not _same_rows(host, node, mapping) or guard is not TRUE:
            return None
        mapping[result_of(node, 0)] = Result(len(host.stages), node.stages[0].body.dtype)
    moved = node.rewritten(rewriting(held.get)).rewritten(substitution(mapping))
    added = tuple(Store(store.target, store.index, store.body, guard & store.guard) for store in moved.stores)
    host = replace(host, origin=joint_origin(host, node))
    if isinstance(host, Reduce) and isinstance(moved, Reduce):
        return replace(host, stages=host.stages + moved.stages, stores=host.stores + added)
    if isinstance(host, Reduce) and (spare or from_row):
        return replace(host, row_stores=host.row_stores + added)
    return replace(host, stores=host.stores + added)


def _corresponding(axes: Index, others: Index) -> dict[Expr, Expr]:
    """Pair the points of two grids of one size."""
    same = extents(axes) == extents(others)
    return dict(zip(axes, others if same else unflatten(flatten(others, extents(others)), extents(axes)), strict=True))


def _same_rows(host: Reduce, node: Reduce, mapping: dict[Expr, Expr]) -> bool:
    return (
        len(host.stages) < MAX_STAGES
        and size_of(extents(node.row)) == size_of(extents(host.row))
        and all(mapping[axis].variables.isdisjoint(host.row) for axis in node.axes)
        and all(mapping[axis].variables.isdisjoint(host.axes) for axis in node.row)
    )
