"""Recognise softmax(Q·K)·V, so that the scores never reach memory."""

from collections.abc import Iterator
from dataclasses import replace

from vkplan.compiler.codegen.kernels.attention.choice import candidates, is_worth_fusing
from vkplan.compiler.codegen.kernels.tensor_cores import has_tensor_cores
from vkplan.compiler.codegen.selector import CONTRACTION_KERNELS, FUSED_ATTENTION, usual_sizes
from vkplan.compiler.ir.conditionals import where
from vkplan.compiler.ir.dtypes import F16, F32
from vkplan.compiler.ir.expr import TRUE, Expr, Result, Var
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.indexing import extent
from vkplan.compiler.ir.inversion import invert
from vkplan.compiler.ir.nodes import Attention, Contract, Map, Node, Reduce, Store, result_of
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.rewriting import rewriting, substitution
from vkplan.compiler.ir.values import Load
from vkplan.compiler.passes.fusion import cost_of, fits_one_kernel, inlined, joint_origin, loads_of
from vkplan.compiler.passes.options import Options

CHEAP_MASK = 4  # operations


def fuse_attention(graph: Graph, options: Options) -> None:
    for mixing in graph:
        for chain, fused in _chains_into(graph, mixing, options) if isinstance(mixing, Contract) else ():
            if _is_wanted(fused, options) and fits_one_kernel(fused, graph, options.target):
                algorithm = FUSED_ATTENTION * (FUSED_ATTENTION in options.algorithms)
                graph.replace(chain, [replace(fused, algorithm=algorithm)])
                break


def _chains_into(graph: Graph, mixing: Contract, options: Options) -> Iterator[tuple[list[Node], Attention]]:
    """The nodes of an attention that ends in this product, which may have the shares on either side; and their work."""
    if not _may_join(mixing, options):
        return
    for oriented in (mixing, replace(mixing, left=mixing.right, right=mixing.left, m=mixing.n, n=mixing.m)):
        softmax = graph.producer(oriented.left.tensor) if isinstance(oriented.left, Load) else None
        if not isinstance(softmax, Reduce) or softmax.stores or not _feeds_only(graph, softmax, mixing):
            continue
        for scoring in graph.predecessors(softmax):
            if not isinstance(scoring, Contract) or not _may_join(scoring, options):
                continue
            if not _feeds_only(graph, scoring, softmax):
                continue
            if fused := _attention(scoring, softmax, oriented):
                yield [mixing, softmax, scoring], _with_masks_computed(graph, fused)


def _is_wanted(node: Attention, options: Options) -> bool:
    sizes = usual_sizes(node, options)
    if FUSED_ATTENTION in options.algorithms:
        return bool(candidates(node, options, sizes))
    forces_products = not options.algorithms.isdisjoint(CONTRACTION_KERNELS)
    if forces_products and not (node.half and has_tensor_cores(options.target)):
        return False
    return is_worth_fusing(node, options, sizes)


def _with_masks_computed(graph: Graph, node: Attention) -> Attention:
    """A mask that follows from its coordinates alone, as a Trilu's does, is quicker to work out than to read."""
    for source in map(graph.producer, node.inputs):
        if not isinstance(source, Map) or source.inputs or len(source.stores) > 1:
            continue
        if cost_of(source.stores[0].body) <= CHEAP_MASK and isinstance(merged := inlined(source, node), Attention):
            node = merged
    return node


def _may_join(product: Contract, options: Options) -> bool:
    """At the default precision, a model typed fp16 rounds just where it says."""
    return product.left.dtype is F32 or (product.left.dtype is F16 and options.precision == "fp16")


def _feeds_only(graph: Graph, node: Contract | Reduce, reader: Contract | Reduce) -> bool:
    (store, *others) = node.all_stores
    alone = not others and store.guard is TRUE and graph.sole_reader(store.target) is reader
    return alone and len(loads_of(reader, node.outputs)) == 1


def _softmax_input(node: Reduce) -> tuple[Expr, bool] | None:
    """What the node takes the softmax of, and whether it then turns a row of NaN into zeros."""
    if [stage.combiner for stage in node.stages] != [Op.MAX, Op.ADD]:
        return None
    score, grown, share = map(_unrounded, (*node.operands(), node.row_stores[0].body))
    if zeroes_nan := share.op is Op.WHERE:
        test, zero, share = map(_unrounded, share.args)
        if zero != 0 or not _is(test, Op.IS_NAN, share):
            return None
    is_shifted = grown.op is Op.EXP and _is(_unrounded(grown.args[0]), Op.SUB, score, result_of(node, 0))
    return (score, zeroes_nan) if is_shifted and _is(share, Op.DIV, grown, result_of(node, 1)) else None


def _unrounded(x: Expr) -> Expr:
    """A model typed fp16 casts between its steps, and the kernel rounds where it sees fit."""
    while x.op is Op.CAST and {x.dtype, x.args[0].dtype} == {F16, F32}:
        x = x.args[0]
    return x


def _is(x: Expr, op: Op, *operands: Expr) -> bool:
    return x.op is op and tuple(map(_unrounded, x.args)) == operands


def _reaching(store: Store, load: Expr) -> dict[Expr, Expr] | None:
    return invert(store.index, store.target.shape, load.args)


def _attention(scoring: Contract, softmax: Reduce, mixing: Contract) -> Attention | None:
    recognised, to_mixing = _softmax_input(softmax), _reaching(softmax.row_stores[0], mixing.left)
    if recognised is None or to_mixing is None or not (mixing.n and len(mixing.k) == len(scoring.k) == 1):
        return None
    query = mixing.m[-1] if mixing.m else Var("only_query", 1)
    column, key, depth = mixing.n[-1], mixing.k[0], Var("depth", extent(scoring.k[0]))
    if [to_mixing[axis] for axis in softmax.row] != [key] or extent(softmax.row[0]) != extent(key):
        return None
    if any(key in to_mixing[axis].variables for axis in softmax.axes):
        return None
    move = substitution(to_mixing)
    raw = move(loads_of(softmax, scoring.outputs)[0])
    if (to_scoring := _reaching(scoring.stores[0], raw)) is None:
        return None
    bring = substitution(to_scoring | {scoring.k[0]: depth})
    queries, keys = sorted([bring(scoring.left), bring(scoring.right)], key=lambda side: key in side.variables)
    if key in queries.variables or query in keys.variables:
        return None
    score, zeroes_nan = recognised
    total = Result(0, mixing.left.dtype)
    finish = substitution({total: where(Result(1, total.dtype) > 0, total, 0) if zeroes_nan else total})
    return Attention(
        axes=mixing.axes if mixing.m else (query, *mixing.axes),
        query=query,
        column=column,
        key=key,
        depth=depth,
        queries=queries,
        keys=keys,
        score=rewriting({raw: bring(scoring.stores[0].body)}.get)(move(score)),
        values=mixing.right,
        half=scoring.half and mixing.half,
        stores=tuple(store.rewritten(finish) for store in mixing.stores),
        origin=joint_origin(scoring, softmax, mixing),
    )
