"""Joining the inputs and outputs that a session keeps, and appending in place where that is all a run does."""

from collections.abc import Mapping
from dataclasses import replace

from vkplan.compiler.frontend.appends import Append, Cache
from vkplan.compiler.frontend.builder import Builder
from vkplan.compiler.frontend.ops.gather import insist
from vkplan.compiler.frontend.state_names import Pair, Total
from vkplan.compiler.frontend.structures import Item
from vkplan.compiler.frontend.tensor import Tensor, compute
from vkplan.compiler.ir.control import If
from vkplan.compiler.ir.dtypes import BOOL
from vkplan.compiler.ir.expr import FALSE, Dim, equal, lift
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.nodes import Map
from vkplan.compiler.ir.state import Carried
from vkplan.compiler.ir.values import Value
from vkplan.runtime import advice
from vkplan.runtime.format.errors import ModelError

_USES_CACHE = "use_cache_branch"


def note_caches(builder: Builder, pairs: list[Pair]) -> None:
    inputs = {value.name: value for value in builder.inputs}
    for pair in pairs:
        past = inputs[pair.past.name]
        renamed = {axis for axis, _, _ in pair.renamed_axes()}
        shared = {axis for axis, name in enumerate(pair.past.shape or ()) if isinstance(name, str)} - renamed
        growing = {axis for axis, size in enumerate(past.shape) if not isinstance(size, int)} - shared
        builder.caches[past] = Cache(bool(builder.bindings.state), frozenset(growing))


def with_branch_by_size(builder: Builder, inputs: Mapping[str, Item], pairs: list[Pair]) -> dict[str, Item]:
    """A merged decoder uses its cache once that holds anything. The host knows that, so the flag is only checked."""
    flag, pasts = inputs.get(_USES_CACHE), {pair.past.name for pair in pairs if not pair.is_optional}
    lengths = {
        past.shape[axis] for past, cache in builder.caches.items() for axis in cache.growing_axes if past.name in pasts
    }
    is_flag = isinstance(flag, Tensor) and flag.value in builder.inputs and flag.dtype is BOOL and flag.size == 1
    if not (isinstance(flag, Tensor) and is_flag and builder.bindings.state and len(lengths) == 1):
        return dict(inputs)
    is_used = lift(lengths.pop()) > 0
    insist(
        equal(flag.item(), is_used),
        f"input '{_USES_CACHE}' must be false while the cache is empty and true afterwards; reset() empties it",
    )
    return {**inputs, _USES_CACHE: compute(flag.shape, lambda _: is_used)}


def totals_hold(builder: Builder, pairs: list[Pair], totals: Mapping[str, Total]) -> bool:
    """Whether the presents are as long as the totals that were derived from names."""
    derived = {totals[name].past: size for name, size in builder.totals.items()}
    presents = {value.name: value for value in builder.graph.outputs}
    from_data = builder.graph.bound_symbols() if derived else set()

    def agrees(size: Dim, total: Dim) -> bool:
        # A branch that the data chooses may ignore a dummy past, which only a caller would feed.
        return size == total if from_data.isdisjoint(lift(size).variables) else bool(builder.bindings.state)

    return all(
        (present := presents.get(pair.present.name)) is not None
        and axis < len(present.shape)
        and agrees(present.shape[axis], derived[name])
        for pair in pairs
        for axis, name, _ in pair.renamed_axes()
        if name in derived
    )


def carry_state(builder: Builder, pairs: list[Pair]) -> None:
    """The graph must have been pruned, so that only real readers of a past count."""
    graph = builder.graph
    inputs, outputs = ({value.name: value for value in values} for values in (graph.inputs, graph.outputs))
    for pair in pairs:
        past, present = inputs[pair.past.name], outputs.get(pair.present.name)
        if present is None or present.shown_rank is not None:
            raise ModelError(f"output '{pair.present.name}' cannot be state, since not every run gives it one rank")
        _check_fit(past, present, pair)
        graph.states.append(_in_place(builder, past, present) or Carried(past, present, pair.is_optional))
        outputs[present.name] = graph.states[-1].present
    graph.outputs = outputs.values()


def _check_fit(past: Value, present: Value, pair: Pair) -> None:
    problem = (
        f"output '{present.name}' is {present.dtype}{list(present.shape)}, so it cannot be kept as "
        f"input '{past.name}', which is {past.dtype}{list(past.shape)}"
    )
    if past.dtype is not present.dtype or len(past.shape) != len(present.shape):
        raise ModelError(problem)
    if pair.is_optional and present.capacity == 0:
        return
    for axis, (before, after) in enumerate(zip(past.shape, present.shape, strict=True)):
        if isinstance(before, int) and equal(before, after) is FALSE:
            declared = pair.past.shape[axis] if pair.past.shape else None
            way = f"give its range with {advice.dims({str(declared or f'{past.name}.{axis}'): (0, 'N')})}"
            raise ModelError(advice.advised(problem, way * (not isinstance(declared, int))))


def _in_place(builder: Builder, past: Value, output: Value) -> Carried | None:
    graph = builder.graph
    copy, result = _copy_into(graph, output)
    if (node := graph.producer(result)) is None or graph.readers(past) != [node]:
        return None
    region, present = graph, result
    if isinstance(node, If) and graph.readers(result) == [copy]:
        region, present = node.then, _copy_into(node.then, node.then.outputs[node.results.index(result)])[1]
    append, appending = builder.facts.appends.get(present), region.producer(present)
    if append is None or append.past is not past or append.new is past or region.readers(past) != [appending]:
        return None
    if appending is not builder.producers[present] or (isinstance(node, If) and not _starts_or_appends(node, append)):
        return None
    present.name, present.extends = output.name, past
    region.replace([appending], [append.in_place(present, appending.origin)])
    graph.replace([copy], [])
    if isinstance(node, If):
        _share_result(graph, node, result, present)
    return Carried(past, present, overwritten=append.overwritten)


def _copy_into(graph: Graph, output: Value) -> tuple[Map, Value]:
    """The node with which `Builder.finish` gave a graph this output, and what that copies."""
    copy = graph.producer(output)
    assert isinstance(copy, Map)
    return copy, copy.inputs[0]


def _starts_or_appends(node: If, append: Append) -> bool:
    """Whether the side that does not append runs only when the past is empty, so that it overwrites nothing."""
    length = append.past.shape[append.axis]
    is_apart = append.start == length and append.past not in node.otherwise.captures()
    return is_apart and node.condition is (lift(length) > 0)


def _share_result(graph: Graph, node: If, result: Value, present: Value) -> None:
    """Have both sides write the present itself, in place of copies that end in the result."""
    place = node.results.index(result)
    node.then.replace([_copy_into(node.then, node.then.outputs[place])[0]], [])
    first, _ = _copy_into(node.otherwise, own := node.otherwise.outputs[place])
    node.otherwise.replace([first], [first.retargeted({own: present})])
    for side in node.regions:
        side.outputs = [*side.outputs[:place], present, *side.outputs[place + 1 :]]
    graph.replace([node], [replace(node, results=(*node.results[:place], present, *node.results[place + 1 :]))])
