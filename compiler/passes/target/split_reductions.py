"""Spread long rows over the device: summarise each chunk, merge a row's summaries, and then store along the row."""

from collections.abc import Iterator
from dataclasses import replace

from vkplan.compiler.codegen.kernels.row_lengths import needed_length
from vkplan.compiler.codegen.traversal import largest_load
from vkplan.compiler.ir.expr import Expr, Result
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.indexing import capacity, ceil_div, extents
from vkplan.compiler.ir.nodes import Map, Primitive, Reduce, Store
from vkplan.compiler.ir.regridding import digit_pair, with_axes_joined
from vkplan.compiler.ir.rewriting import find, outermost, substitution
from vkplan.compiler.passes.fusion import NEVER_SPLIT
from vkplan.compiler.passes.options import Options
from vkplan.compiler.passes.target.chunks import Chunks, between_parts, run_length
from vkplan.compiler.passes.target.summaries import shared_centre, summary_of, unrounded
from vkplan.runtime.format.target import Target

LONG_ROW = 1 << 14  # elements that one workgroup reads in the time that a further dispatch takes
MOST_HELD = 1 << 15  # elements in the registers of one workgroup
MOST_SUMMARIES = 1 << 16  # that one workgroup merges
MOST_RUNS = 1 << 10  # of less than a sector, that one core reads in the time that two further dispatches take
SECTOR = 16  # elements that memory delivers, however few are asked for
WIDEST_VECTOR = 8
ROWS_PER_CORE = 16  # a workgroup may take several neighbouring rows as one vector


def split_reductions(graph: Graph, options: Options) -> None:
    for node in graph:
        if isinstance(node, Reduce) and len(parts := spread_over_device(node, options.target)) > 1:
            graph.replace([node], parts)


def spread_over_device(node: Reduce, target: Target) -> list[Primitive]:
    """The node itself if that would not pay."""
    return list(_split(node, target, node.outputs[0].name)) if _pays(node, target) else [node]


def _pays(node: Reduce, target: Target) -> bool:
    rows, length = capacity(*extents(node.axes)), capacity(*extents(node.row))
    if rows == 0 or length <= NEVER_SPLIT:
        return False
    if shared_centre(node) is None:  # splitting saves no reading, so it can only bring more cores to bear
        ends_early = needed_length(node) is not None  # as its chunks could not
        return length >= LONG_ROW and rows <= (1 if ends_early else ROWS_PER_CORE) * target.cores
    run = run_length(node)
    if run is None or run >= SECTOR:
        return length > MOST_HELD
    workgroups = rows if run > 1 else ceil_div(rows, WIDEST_VECTOR)
    return length // run * ceil_div(workgroups, target.cores) > MOST_RUNS


def _split(node: Reduce, target: Target, name: str) -> Iterator[Primitive]:
    chunks = Chunks.of(node, target)
    summary = summary_of(chunks, name)
    yield summary.gather

    done = len(summary.stages)
    rest = replace(node, stages=node.stages[done:])
    if not rest.stages:
        rest = replace(rest, stores=())
    rest, saved = _with_results_loaded(rest, done, name)
    stores = tuple(store.rewritten(summary.restate) for store in saved + (() if rest.stages else node.stores))
    merge = replace(node, row=chunks.axes, stages=summary.stages, stores=stores, row_stores=())
    is_long = capacity(*extents(merge.row)) > MOST_SUMMARIES
    yield from _split(merge, target, f"{name}.merged") if is_long else [merge]

    if rest.stages:
        yield from _split(rest, target, f"{name}.rest")
    elif rest.row_stores:
        yield _along_rows(rest)


def _with_results_loaded(node: Reduce, done: int, name: str) -> tuple[Reduce, tuple[Store, ...]]:
    """A node that has lost its first stages, reading what it needs of them; and the stores that it relies on.

    What follows from those stages alone, such as an inverse deviation, is worked out once for a row.
    """

    def is_known(x: Expr) -> bool:
        stages = [each.stage for each in x.variables if isinstance(each, Result)]
        is_storable = isinstance(x, Result) or (x.dtype.is_float and x.dtype is x.dtype.register)
        return is_storable and bool(stages) and max(stages) < done and x.variables.isdisjoint(node.row)

    known: dict[Expr, Expr] = {}
    stores: list[Store] = []
    for part in outermost(list(node.expressions()), is_known):
        value = between_parts(f"{name}.rows{len(stores)}", node.axes, unrounded(part.dtype))
        stores.append(Store(value, node.axes, part.cast(value.dtype)))
        known[part] = value[node.axes].cast(part.dtype)
    renumbered: dict[Expr, Expr] = {
        each: Result(each.stage - done, each.dtype) for each in find(Result, node.expressions())
    }
    return node.rewritten(substitution(renumbered | known)), tuple(stores)


def _along_rows(node: Reduce) -> Map:
    """The stores along the rows. Vectors need no longer end where a row's run does."""
    stores = Map(axes=node.axes + node.row, stores=node.row_stores, origin=node.origin)
    places = {store.index[store.target.stored.inner] for store in stores.stores}
    if len(places) > 1:  # another output's texels may run along one of the digits
        return stores
    load = largest_load(stores.expressions())
    for at in [*places, *([load.args[load.tensor.stored.inner]] if load is not None and load.args else [])]:
        if pair := digit_pair(at, stores.axes):
            return with_axes_joined(stores, *pair)
    return stores
