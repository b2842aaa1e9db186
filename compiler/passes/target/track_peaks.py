"""Find a tensor's range in the kernel that writes it, and quantise to that range in the product that reads it.

DynamicQuantizeLinear then costs no dispatch. It asks for its range as maxima of integers, which no order changes.
"""

from dataclasses import replace
from functools import partial
from typing import TypeGuard

from vkplan.compiler.codegen.selector import prefers_tensor_cores, usual_sizes
from vkplan.compiler.ir.byte_codes import Quantiser
from vkplan.compiler.ir.conditionals import maximum
from vkplan.compiler.ir.dtypes import F16, F32, I32
from vkplan.compiler.ir.expr import Apply, Const, Expr, Result
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.indexing import axes_for, capacity, ceil_div, extents, size_of
from vkplan.compiler.ir.inversion import invert
from vkplan.compiler.ir.nodes import Attention, Contract, Map, Node, Primitive, Reduce, Store
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.rewriting import find, replacing, rewriting
from vkplan.compiler.ir.values import Layout, Load, Value
from vkplan.compiler.passes.fusion import fits_one_kernel, inline, joint_origin
from vkplan.compiler.passes.options import Options
from vkplan.compiler.passes.target.requantising import by_reciprocal
from vkplan.compiler.passes.target.split_reductions import spread_over_device
from vkplan.compiler.passes.target.stage_prologues import TILE_COLUMNS

TOTAL = Result(0, I32)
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
        if isinstance(node, Primitive) and not peaks.keys().isdisjoint(node.inputs):
            general = node.rewritten(rewriting(_with_scale_loaded))
            fits = isinstance(node, Contract) and fits_one_kernel(general, graph, options.target)
            graph.replace([node], [(general if fits else node).rewritten(rewriting(partial(_roughly, rough)))])
    for node in graph:
        if isinstance(node, Contract) and node.in_bytes:
            _stage_quantiser(graph, node, options)


def _track(graph: Graph, node: Reduce, options: Options) -> tuple[Value, Value] | None:
    """Give the reduction to its tensor's writer, and leave the node its stores. Returns the peak and the tensor."""
    if (load := _whole_tensor_of(node)) is None or not _can_track(host := graph.producer(load.tensor), options):
        return None
    peak = Value(f"{node.outputs[0].name}.peak", (), I32, layout=Layout.of_scalar(I32, "raised atomically"))
    done = node.rewritten(replacing(maximum(TOTAL, 0), peak[()]))
    parts = ((), done.stores), (done.row, done.row_stores)
    rest = [Map(axes=axes, stores=stores, origin=node.origin) for axes, stores in parts if stores]
    if any(TOTAL in x.variables for each in rest for x in each.expressions()):
        return None

    def tracked(stores: tuple[Store, ...]) -> tuple[Store, ...]:
        own = (each for each in stores if each.target is load.tensor)
        terms = ((replacing(load, each.body)(node.stages[0].body), each.guard) for each in own)
        return stores + tuple(Store(peak, (), term, guard, is_peak=True) for term, guard in terms)

    tracking = replace(host, stores=tracked(host.stores), origin=joint_origin(host, node))
    if isinstance(tracking, Reduce):
        tracking = replace(tracking, row_stores=tracked(tracking.row_stores))
    if not fits_one_kernel(tracking, graph, options.target):
        return None
    graph.replace([host], [tracking])
    graph.replace([node], rest)
    return peak, load.tensor


def _whole_tensor_of(node: Reduce) -> Load | None:
    """The node's one load, if it takes the greatest of an int32 function of every element of a float32 tensor."""
    (stage, *others), loads = node.stages, find(Load, node.operands())
    if node.axes or others or stage.combiner is not Op.MAX or stage.body.dtype is not I32 or len(loads) != 1:
        return None
    (load,), element = loads, Result(0, F32)
    if load.dtype is not F32 or load.tensor.extends is not None:  # of such a tensor, a run writes only the new rows
        return None
    reads_all = invert(load.args, load.tensor.shape, axes_for(load.tensor.shape)) is not None
    return load if reads_all and replacing(load, element)(stage.body).variables == {element} else None


def _can_track(host: Node | None, options: Options) -> TypeGuard[Primitive]:
    if isinstance(host, Reduce):
        return len(spread_over_device(host, options.target)) == 1
    return isinstance(host, Map | Contract | Attention)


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


def _with_scale_loaded(x: Expr) -> Expr | None:
    """Like layers differ only in their weights' scale. As a literal, it would give each a shader to build and fetch."""
    match x:
        case Apply(op=Op.MUL, args=(own, Const() as scale)) if x.dtype is F32 and own.reads and not own.variables:
            stored = Value.constant("a scale of weights", scale.array())
            stored.layout = Layout.of_scalar(F32, "loaded, so that like layers share a shader")
            return own * stored[()]
    return None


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
