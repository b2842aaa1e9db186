"""Loop states that follow from constants alone, such as a counter and its limit.

Exporters write `while i < n` with such states. Their values are worked out at import, which gives the trip count, and
a range to each size that they decide.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from vkplan.compiler.frontend.analysis.elements import is_small
from vkplan.compiler.frontend.analysis.static_values import static_value
from vkplan.compiler.frontend.builder import builder
from vkplan.compiler.frontend.limits import MAX_FOLDED_STEPS, MAX_SEQUENCE
from vkplan.compiler.frontend.ops.loop_nodes import LoopNode
from vkplan.compiler.frontend.ops.unrolling import too_many_iterations
from vkplan.compiler.frontend.structures import Item
from vkplan.compiler.frontend.tensor import Tensor, constant
from vkplan.compiler.ir.dtypes import I64, Array
from vkplan.compiler.ir.evaluate import Evaluator
from vkplan.compiler.ir.expr import RunNumber
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.rewriting import find
from vkplan.runtime.format.errors import InputError, ModelError


def with_counters_known(node: LoopNode) -> LoopNode | None:
    """The same loop, with a trip count and a table for each such state; None unless its end follows from them too."""
    if not _is_known(node.condition) or (node.trips is not None and node.count is None):
        return None
    if (counters := _counters(node)) is None or (step := _one_step(node, counters)) is None:
        return None
    rows: list[list[Array]] = []
    going_on, *state = (np.asarray(static_value(each)) for each in [node.condition, *counters.values()])
    while going_on.item() and (node.count is None or len(rows) < node.count):
        if len(rows) == MAX_SEQUENCE:
            raise too_many_iterations()
        rows.append(state)
        try:
            going_on, *state = Evaluator().run_graph(step, [np.array(len(rows) - 1, np.int64), *state])
        except InputError:
            return None
    tables = {
        place: constant(np.stack(column)) for place, column in zip(counters, zip(*rows, strict=True), strict=False)
    }
    return replace(node, trips=constant(len(rows), I64), tables=tables, runs_to_its_count=True)


def _is_known(item: Item | None) -> bool:
    return isinstance(item, Tensor) and is_small(item.value) and static_value(item) is not None


def _counters(node: LoopNode) -> dict[int, Tensor] | None:
    """By their places among the states; None if the condition needs more than they give."""
    body = node.body
    places = {info.name: place for place, info in enumerate(body.proto.input, -2)}
    counters = {n: item for n, item in node.initial.items() if isinstance(item, Tensor) and _is_known(item)}

    def is_settled(name: str) -> bool:
        if name not in places:
            return _is_known(body.find(name))
        return places[name] < 0 or places[name] in counters or _is_known(node.fixed.get(places[name]))

    while lost := [n for n in counters if not all(map(is_settled, body.sources_of(n + 1)))]:
        del counters[lost[0]]
    return counters if all(map(is_settled, body.sources_of(0))) else None


def _one_step(node: LoopNode, counters: dict[int, Tensor]) -> Graph | None:
    """From the iteration's number and the counters, to whether to go on and the next counters."""
    current, names = builder(), [info.name for info in node.body.proto.input]
    number, *state = [current.value((), I64), *(current.value(each.shape, each.dtype) for each in counters.values())]
    inputs: dict[str, Item] = {names[0]: Tensor(number), names[1]: constant(True).reshape(node.condition.shape)}
    inputs |= {names[place + 2]: item for place, item in node.fixed.items()}
    inputs |= {names[place + 2]: Tensor(value) for place, value in zip(counters, state, strict=True)}
    try:
        with current.region([number, *state]) as step:
            results = node.body.lower(inputs, [0, *(place + 1 for place in counters)])
            current.finish([each.value for each in results if isinstance(each, Tensor)])
    except ModelError:
        return None
    step.prune()
    is_steady = [value.shape for value in step.outputs[1:]] == [value.shape for value in state]
    is_cheap = sum(value.capacity for each in step for value in each.outputs) <= MAX_FOLDED_STEPS // MAX_SEQUENCE
    is_random = any(find(RunNumber, each.expressions()) for each in step.primitives())
    is_closed = all(static_value(Tensor(value)) is not None for value in step.captures())
    return step if is_steady and is_cheap and is_closed and not is_random else None
