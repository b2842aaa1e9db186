"""A plan that is ready to run, and what its refusal of a run means."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from vkplan.compat.cards import Card
from vkplan.compat.coverage import Feeds, measured
from vkplan.compat.lessons import Lessons
from vkplan.runtime.device import Device
from vkplan.runtime.format.errors import DataFault, InputError, SizeOutOfRange
from vkplan.runtime.format.records import Remedy
from vkplan.runtime.session import Session


@dataclass(frozen=True, eq=False)
class Loaded:
    card: Card
    session: Session
    remedies: tuple[Remedy, ...]
    device: Device

    def run(self, feeds: Feeds, on_device: Collection[str]) -> dict[str, Any]:
        inputs, coverage = {port.name: feeds[port.name] for port in self.session.inputs}, self.card.coverage
        for name in inputs.keys() & coverage.pinned:  # values with ranges reach a plan as the shape of an empty tensor
            values = measured({name: feeds[name]}, [name])[1][name]
            shape = [
                size if isinstance(axis, tuple) else 1
                for size, axis in zip(values, coverage.extents[name], strict=True)
            ]
            inputs[name] = np.empty((*shape, 0), np.int32)
        kept = [port.name for port in self.session.outputs if port.name in on_device] if on_device else ()
        return self.session.run(inputs, on_device=kept)


class Refusal(NamedTuple):
    card: Card
    remedies: tuple[Remedy, ...]
    error: InputError

    @property
    def dimension(self) -> str | None:
        """The one that the plan had too little room for, if more would help."""
        error, bounds = self.error, self.card.lessons.bounds
        if isinstance(error, SizeOutOfRange) and error.dimension:
            low, high = bounds.get(error.dimension, (1, 0))
            return None if low <= error.size <= high else error.dimension
        return error.dimension if isinstance(error, DataFault) and error.dimension not in bounds else None

    @property
    def is_final(self) -> bool:
        """No other plan would accept bad data either."""
        return self.dimension is None and (isinstance(self.error, DataFault) or not self.card.coverage.ranged)

    def rules_out(self, other: Card) -> bool:
        """Whether that plan has no more room than this one had."""
        if (dimension := self.dimension) is None or other.coverage.form != self.card.coverage.form:
            return False
        ours, theirs = (card.lessons.bounds.get(dimension) for card in (self.card, other))
        if isinstance(self.error, SizeOutOfRange) and theirs:
            return not theirs[0] <= self.error.size <= theirs[1]
        return theirs == ours and other.coverage == self.card.coverage

    def teach(self, lessons: Lessons) -> None:
        """Have later plans accept what this one refused, if the error shows how."""
        if self.dimension and isinstance(self.error, SizeOutOfRange):
            lessons.make_room(self.dimension, self.error.size)
        elif self.dimension:
            lessons.let_vary(self.dimension, self.remedies)
