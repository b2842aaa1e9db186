"""Joining the inputs and outputs that a session keeps, and appending in place where that is all a run does."""

import shlex
from collections.abc import Mapping

from vkplan.compiler.frontend.appends import Cache
from vkplan.compiler.frontend.builder import Builder
from vkplan.compiler.frontend.state_names import Pair, Total
from vkplan.compiler.ir.expr import FALSE, Dim, equal, lift
from vkplan.compiler.ir.state import Carried
from vkplan.compiler.ir.values import Value
from vkplan.runtime.format.errors import ModelError


def note_caches(builder: Builder, pairs: list[Pair]) -> None:
    inputs = {value.name: value for value in builder.inputs}
    for pair in pairs:
        past = inputs[pair.past.name]
        renamed = {axis for axis, _, _ in pair.renamed_axes()}
        shared = {axis for axis, name in enumerate(pair.past.shape or ()) if isinstance(name, str)} - renamed
        growing = {axis for axis, size in enumerate(past.shape) if not isinstance(size, int)} - shared
        builder.caches[past] = Cache(bool(builder.bindings.state), frozenset(growing))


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
            option = shlex.quote(f"{declared or f'{past.name}.{axis}'}=0:N")
            raise ModelError(problem + f"; give its range with --dim {option}" * (not isinstance(declared, int)))


def _in_place(builder: Builder, past: Value, output: Value) -> Carried | None:
    graph = builder.graph
    copy = graph.producer(output)
    assert copy is not None
    (present,) = copy.inputs
    append, node = builder.facts.appends.get(present), graph.producer(present)
    if append is None or append.past is not past or append.new is past or node is not builder.producers[present]:
        return None
    if graph.readers(past) != [node]:
        return None
    present.name, present.extends = output.name, past
    graph.replace([copy], [])
    graph.replace([node], [append.in_place(present, node.origin)])
    return Carried(past, present, overwritten=append.overwritten)
