"""Making one body serve for all the iterations of a Loop, whatever its states hold."""

from __future__ import annotations

import math
from collections.abc import Sequence

from vkplan.compiler.frontend.analysis.intervals import interval, users_range
from vkplan.compiler.frontend.analysis.static_values import as_size
from vkplan.compiler.frontend.builder import builder
from vkplan.compiler.frontend.ops.carried_states import Carrier, Horizon
from vkplan.compiler.frontend.ops.collecting import Collector, only_appends, varying_axes
from vkplan.compiler.frontend.ops.loop_nodes import LoopNode
from vkplan.compiler.frontend.ops.loops import ShapeChanges
from vkplan.compiler.frontend.ops.planned_loops import PlannedLoop
from vkplan.compiler.frontend.ops.stacks import as_stack, even_rows
from vkplan.compiler.frontend.ordering import names_read_in
from vkplan.compiler.frontend.structures import Item, TensorList, TensorStack, tensors_in
from vkplan.compiler.frontend.tensor import Tensor

_MOST_ATTEMPTS = 8


class _Misfit(Exception):
    """An iteration left something that there was no room for."""


class RolledLoop:
    def __init__(self, node: LoopNode) -> None:
        self._node, body = node, node.body.proto
        read = names_read_in(body)
        horizon = Horizon(_most_iterations(node), (node.condition if node.trips is None else node.trips).value)
        self._carriers = {
            place: Carrier(node.name_of(place), item, node.name_of(place) in read, horizon)
            for place, item in node.initial.items()
            if not (isinstance(item, TensorList | TensorStack) and only_appends(body, place))
        }
        self._is_plain = True
        # From the last lowering of the body: for each sequence that it only appends to, and for each scan output.
        self._appended: dict[int, Collector] = {}
        self._scanned: list[Collector | None] = []  # None where every iteration gives the same shape

    def as_it_is(self) -> list[Item] | None:
        """The loop's results, if it has only tensors, and they keep their shapes."""
        return self._attempt() if all(isinstance(item, Tensor) for item in self._node.initial.values()) else None

    def with_room(self, could_unroll: bool) -> list[Item]:
        self._is_plain = False
        for _ in range(_MOST_ATTEMPTS):
            if (results := self._attempt(must_fit=could_unroll)) is not None:
                return results
        raise ShapeChanges("the loop's states do not settle into one form")

    def _attempt(self, must_fit: bool = False) -> list[Item] | None:
        node, carriers = self._node, self._carriers
        try:
            with builder().tentative():
                initial = [tensor for carrier in carriers.values() for tensor in carrier.start()]
                scans = node.scans or len(carriers) < len(node.initial)
                outcome = PlannedLoop(node.trips, node.condition, initial, self._body, scans).lower()
                if must_fit and any(carrier.accelerates for carrier in carriers.values()):
                    raise ShapeChanges("a state of the loop grows ever faster")
                states, stacks = iter(outcome.states), iter(outcome.stacks)
                final = {place: carrier.finish(states, outcome.steps) for place, carrier in carriers.items()}
                for place, collector in self._appended.items():
                    final[place] = _followed(node.initial[place], collector.collected(stacks))
                scanned = [
                    even_rows(as_stack(each.collected(stacks))) if each else next(stacks) for each in self._scanned
                ]
                return [*(final[place] for place in node.initial), *scanned]
        except _Misfit:
            return None

    def _body(self, iteration: Tensor, tensors: Sequence[Tensor]) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        places, carriers, given = self._node.initial, self._carriers, iter(tensors)
        before = [carriers[place].enter(given) if place in carriers else TensorList(()) for place in places]
        going_on, items, slices = self._node.iterate(iteration, before)
        after = dict(zip(places, items, strict=True))
        carried = [carrier.leave(after[place]) for place, carrier in carriers.items()]
        self._appended = {place: Collector(item) for place, item in after.items() if place not in carriers}
        self._scanned = [Collector(each) if varying_axes(each.shape) else None for each in slices]
        if None in carried or (self._is_plain and any(self._scanned)):
            raise _Misfit
        stacked = [tensor for collector in self._appended.values() for tensor in collector.slices]
        for each, collector in zip(slices, self._scanned, strict=True):
            stacked += collector.slices if collector else [each]
        return going_on, [tensor for state in carried for tensor in state or ()], stacked


def _followed(first: Item, second: Item) -> Item:
    return as_stack(first, second) if tensors_in(second) else first


def _most_iterations(node: LoopNode) -> float:
    if limit := users_range(builder().stem):
        return limit.high
    if node.trips is None:
        return math.inf
    return interval(node.trips.item())[1] if (most := as_size(node.trips)) is None else most.high
