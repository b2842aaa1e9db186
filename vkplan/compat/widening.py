"""Choosing the ranges of the next plan, from those of the plans so far."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from vkplan.compat.cards import Card, Wish
from vkplan.compat.coverage import Coverage, Feeds, measured
from vkplan.compat.lessons import Lessons
from vkplan.compat.ranges import AMPLE, SCANT, Axis, Cost, Extents, Headroom, History, Seen, Shapes, largest

# A plan may reserve this much, or else this many times what the largest run so far has needed.
FREE_BYTES, SLACK = 32 << 20, 8
_WEIGHTS_PER_FREE_BYTE = 4
MOST_PINNED_VALUES = 2  # an input with so few is likely to be a switch, which is best pinned
_LEAST_SLACK = 1.5  # on a device that is nearly full
_LARGEST_VALUE = 1 << 24  # a larger pinned integer is no size, but stands for "to the end"


def free_bytes(card: Card) -> int:
    """Beside large weights a little more memory hardly counts, and each compilation takes long."""
    return max(FREE_BYTES, card.weight_bytes // _WEIGHTS_PER_FREE_BYTE)


@dataclass(frozen=True)
class Budget:
    cost: Cost
    room: float = math.inf  # on the device
    too_large: Sequence[Shapes] = ()
    free: int = FREE_BYTES

    def affords(self, history: History, extents: Extents) -> bool:
        need, wanted = self.cost(history.costliest), self.cost(largest(extents))
        # Going halfway to what was refused finds a limit in a few steps.
        limits = [math.sqrt(need * refused) for refused in map(self.cost, self.too_large) if refused > need]
        return wanted <= min(max(self.free, SLACK * need), max(self.room, _LEAST_SLACK * need), *limits)


class Widening:
    """The plans that could be made for one run."""

    def __init__(self, feeds: Feeds, cards: Collection[Card], lessons: Lessons, is_exception: bool) -> None:
        self._pinned = tuple(sorted(lessons.pinned & feeds.keys()))
        self._form, self.sizes = measured(feeds, self._pinned)
        self._fixed, self._is_exception = lessons.fixed, is_exception
        # What a plan for a range refuses is mostly a size of 1 that is to be broadcast, or a size of 0.
        self._least = 2 if is_exception else 1
        alike = [card for card in cards if card.coverage.form == self._form]
        self._loose = {name for name in self._pinned if self._has_many_values(name, alike)}
        kin = (card for card in alike if card.is_exception == is_exception and self._can_join(card.history))
        self.kin = sorted(kin, key=lambda card: -card.history.length)

    def exact(self) -> Wish:
        return self.wish(History.of(self.sizes), self.sizes)

    def widest(self, budget: Budget) -> Wish:
        """One that takes over from an earlier plan if it can. Tall and wide inputs cannot: their plan would be huge."""
        joined = [card.history.including(self.sizes, budget.cost) for card in self.kin]
        alone = History.of(self.sizes).beside(card.history for card in self.kin)
        choices = [*((history, AMPLE) for history in joined), (alone, AMPLE + SCANT)]
        wishes = (wish for history, headrooms in choices for wish in self._affordable(history, headrooms, budget))
        return next(wishes, None) or self.tightest()

    def tightest(self) -> Wish:
        alone = History.of(self.sizes).beside(card.history for card in self.kin)
        return self.wish(alone, alone.extents())

    def wish(self, history: History, extents: Extents) -> Wish:
        return Wish(Coverage(self._pinned, self._form, extents), history, self._is_exception)

    def _affordable(self, history: History, headrooms: list[Headroom], budget: Budget) -> Iterator[Wish]:
        for headroom in headrooms:
            if budget.affords(history, extents := history.extents(headroom, self._least, self._pinned)):
                yield self.wish(history, extents)

    def _has_many_values(self, name: str, cards: list[Card]) -> bool:
        values = {card.coverage.extents.get(name) for card in cards} | {self.sizes.get(name)}
        return len(values) > MOST_PINNED_VALUES or any(name == each for c in cards for each, _ in c.coverage.ranged)

    def _can_join(self, history: History) -> bool:
        return all(self._can_hold(axis, seen.including(self.sizes[axis[0]][axis[1]])) for axis, seen in history.seen())

    def _can_hold(self, axis: Axis, seen: Seen) -> bool:
        if not seen.varies:
            return True
        if axis in self._fixed or (self._is_exception and seen.low < self._least):
            return False
        return axis[0] not in self._pinned or (axis[0] in self._loose and seen.low > 0 and seen.high <= _LARGEST_VALUE)
