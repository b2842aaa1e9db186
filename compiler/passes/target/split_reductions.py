"""Spread a few long reductions over the whole device: many partial results, then a short reduction of those."""

from dataclasses import replace

from vkplan.compiler.ir.conditionals import where
from vkplan.compiler.ir.expr import Checked, Result, Var
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.indexing import capacity, ceil_div, extent, extents, size_of, unflatten
from vkplan.compiler.ir.nodes import Reduce, Stage, Store, identity_of
from vkplan.compiler.ir.rewriting import find, substitution
from vkplan.compiler.ir.values import Value
from vkplan.compiler.passes.options import Options
from vkplan.runtime.format.target import Target

LONG_ROW = 1 << 14
PART = 1 << 10  # elements, at least
ROWS_PER_CORE = 16  # a workgroup may take several neighbouring rows as one vector


def split_reductions(graph: Graph, options: Options) -> None:
    for node in graph:
        if isinstance(node, Reduce) and len(parts := spread_over_device(node, options.target)) > 1:
            graph.replace([node], parts)


def spread_over_device(node: Reduce, target: Target) -> list[Reduce]:
    """The node itself if that would not pay."""
    rows, length = capacity(*extents(node.axes)), capacity(*extents(node.row))
    wanted = max(4 * ROWS_PER_CORE * target.cores // max(rows, 1), length // LONG_ROW**2 * 64)
    if length < LONG_ROW or wanted < 4 or find(Checked, node.operands()):
        return [node]
    return _split(node, min(wanted, length // PART))


def _split(node: Reduce, parts: int) -> list[Reduce]:
    (stage,) = node.stages
    dtype = stage.body.dtype
    # A short last axis stays whole, so that it can still be read as vectors.
    last = extent(node.row[-1])
    cut, whole = (node.row[:-1], node.row[-1:]) if isinstance(last, int) and last <= PART else (node.row, ())
    length = size_of(extents(cut))
    chunk = ceil_div(length, parts) if whole else ceil_div(length, 8 * parts) * 8
    parts = int(ceil_div(length, chunk)) if isinstance(length, int) else parts
    part, within = Var("part", parts), Var("within", chunk)
    position = part * chunk + within
    body = substitution(dict(zip(cut, unflatten(position, extents(cut)), strict=True)))(stage.body)
    body = where(position < length, body, identity_of(stage.combiner, dtype))
    wide = dtype.register if dtype.is_float else dtype
    partial = Value(f"{node.outputs[0].name}.partial", (parts, *extents(node.axes)), wide)
    first = Reduce(
        axes=(part, *node.axes),
        row=(within, *whole),
        stages=(Stage(stage.combiner, body.cast(wide)),),
        stores=(Store(partial, (part, *node.axes), Result(0, wide)),),
        origin=node.origin,
    )
    finish = substitution({Result(0, dtype): Result(0, wide).cast(dtype)})
    stores = tuple(store.rewritten(finish) for store in node.stores)
    return [
        first,
        replace(node, row=(part,), stages=(Stage(stage.combiner, partial[part, *node.axes]),), stores=stores),
    ]
