"""Find a tensor's range in the kernel that writes it, and quantise to that range in the product that reads it.

DynamicQuantizeLinear then costs no dispatch. It asks for its range as maxima of integers, which no order changes.
"""

from dataclasses import replace
from functools import partial

from vkplan.compiler.codegen.selector import prefers_tensor_cores, usual_sizes
from vkplan.compiler.ir.byte_codes import Quantiser
from vkplan.compiler.ir.conditionals import maximum
from vkplan.compiler.ir.dtypes import F16, F32, I32
from vkplan.compiler.ir.expr import Expr, Result
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.indexing import Index, capacity, ceil_div, extents, size_of
from vkplan.compiler.ir.inversion import invert
from vkplan.compiler.ir.nodes import Attention, Contract, Map, Primitive, Reduce, Store
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.rewriting import find, replacing, rewriting, substitution
from vkplan.compiler.ir.values import Layout, Load, Value
from vkplan.compiler.passes.fusion import fits_one_kernel, inline, joint_origin
from vkplan.compiler.passes.options import Options
from vkplan.compiler.passes.target.requantising import by_reciprocal
from vkplan.compiler.passes.target.split_reductions import spread_over_device

TILE_COLUMNS = 128
STAGED_PER_CORE = 1 << 15  # elements that a core quantises in the time that a further dispatch takes


def track_peaks(graph: Graph, options: Options) -> None:
    peaks = dict(found for node in graph if isinstance(node, Reduce) and (found := _track(graph, node, options)))
    if not peaks:
        return
    rough = {peak for peak, source in peaks.items() if source.stored.format is F16}
    scalars = [value for peak in peaks for value in _scalars_from(graph, peak)]
    for scalar in scalars:  # which grows as it goes
        scalars += _inline_scalar(graph, scalar, options)
    graph.prune()
    for node in graph:
        if isinstance(node, Primitive) and not rough.isdisjoint(node.inputs):
            graph.replace([node], [node.rewritten(rewriting(partial(_roughly, rough)))])
    for node in graph:
        if isinstance(node, Contract) and node.in_bytes:
            _stage_quantiser(graph, node, options)


def _track(graph: Graph, node: Reduce, options: Options) -> tuple[Value, Value] | None:
    """Give the reduction to its one tensor's writer, and leave the node its stores. Returns the peak and the tensor."""
    (stage, *others), total, element = node.stages, Result(0, I32), Result(-1, F32)
    loads = find(Load, [stage.body])
    if node.axes or others or stage.combiner is not Op.MAX or stage.body.dtype is not I32 or len(loads) != 1:
        return None
    (load,), peak = loads, Value(f"{node.outputs[0].name}.peak", (), I32, layout=Layout(I32, 32, 0, reason="a peak"))
    host = graph.producer(load.tensor)
    if not isinstance(host, Map | Reduce | Contract | Attention) or load.dtype is not F32:
        return None
    if isinstance(host, Reduce) and len(spread_over_device(host, options.target)) > 1:
        return None
    written = next(store for store in host.all_stores if store.target is load.tensor)
    term, done = replacing(load, element)(stage.body), node.rewritten(replacing(maximum(total, 0), peak[()]))
    rest = [Map(axes=axes, stores=stores, origin=node.origin) for axes, stores in _stores_by_axes(done) if stores]
    reads_all = invert(load.args, load.tensor.shape, written.index) is not None
    if (
        not reads_all
        or term.variables != {element}
        or any(total in x.variables for each in rest for x in each.expressions())
    ):
        return None
    store = Store(peak, (), substitution({element: written.body})(term), written.guard, is_peak=True)
    tracking = replace(host, stores=(*host.stores, store))
    if isinstance(host, Reduce) and written in host.row_stores:
        tracking = replace(host, row_stores=(*host.row_stores, store))
    if not fits_one_kernel(tracking, graph, options.target):
        return None
    graph.replace([host], [replace(tracking, origin=joint_origin(host, node))])
    graph.replace([node], rest)
    return peak, load.tensor


def _stores_by_axes(node: Reduce) -> list[tuple[Index, tuple[Store, ...]]]:
    return [((), node.stores), (node.row, node.row_stores)]


def _scalars_from(graph: Graph, value: Value) -> list[Value]:
    readers = graph.readers(value)
    return [scalar for each in readers if isinstance(each, Map) and not each.axes for scalar in each.outputs]


def _inline_scalar(graph: Graph, scalar: Value, options: Options) -> list[Value]:
    """Each reader works it out for itself. Returns the scalars that those readers make."""
    source, made = graph.producer(scalar), _scalars_from(graph, scalar)
    for reader in graph.readers(scalar):
        if isinstance(source, Map) and isinstance(reader, Primitive):
            inline(source.retargeted({scalar: scalar}), reader, graph, options.target)
    return made


def _roughly(peaks: set[Value], x: Expr) -> Expr | None:
    """These are of tensors that fp16 has rounded, and so has moved far more than a reciprocal does."""
    is_rough = x.op is Op.EXACT_DIV and any(load.tensor in peaks for load in find(Load, [x]))
    return by_reciprocal(x) if is_rough else None


def _stage_quantiser(graph: Graph, node: Contract, options: Options) -> None:
    """Each tile of columns quantises the left factor again, which for a small one is quicker than a dispatch."""
    for source in graph.predecessors(node):
        if not isinstance(source, Map) or len(source.stores) > 1 or graph.sole_reader(source.outputs[0]) is not node:
            continue
        quantiser, tiles = Quantiser.of(source.stores[0].body), ceil_div(capacity(*extents(node.n)), TILE_COLUMNS)
        elements = usual_sizes(node, options)(size_of(extents(node.batch + node.m + node.k)))
        is_small = elements * tiles <= STAGED_PER_CORE * options.target.cores
        is_quick = quantiser is not None and quantiser.steps.op is Op.MUL
        if is_quick and is_small and prefers_tensor_cores(node, options):
            inline(source, node, graph, options.target)
            return
