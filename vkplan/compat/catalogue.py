"""The plans that have been made for a model, by this process or by others, and what was learnt in making them."""

from collections.abc import Collection, Iterator
from contextlib import suppress

from vkplan.compat.cards import Card
from vkplan.compat.coverage import Feeds
from vkplan.compat.footprint import Footprint
from vkplan.compat.lessons import Lessons
from vkplan.compat.plan_cache import Gone, PlanCache
from vkplan.compat.ranges import Shapes, largest
from vkplan.compat.widening import free_bytes
from vkplan.runtime.plan import Plan


class Catalogue:
    def __init__(self, cache: PlanCache) -> None:
        self.cache, self.lessons = cache, Lessons()
        self.cards: dict[str, Card] = {}  # by name
        self.too_large_now: list[Shapes] = []  # for the device's free memory, which no later process need believe
        self._footprints: dict[str, Footprint] = {}

    def refresh(self) -> None:
        for card in self.cache.cards(self.cards):
            self.cards[card.name] = card
            self.lessons.merge(card.lessons)

    def add(self, card: Card, footprint: Footprint) -> None:
        self.cards[card.name], self._footprints[card.name] = card, footprint

    def serving(self, feeds: Feeds, tried: Collection[str]) -> list[Card]:
        """The best first: one that no run has outgrown, that is exact, that is small, and then that is wide."""

        def rank(card: Card) -> tuple[object, ...]:
            is_outgrown = card.lessons.bounds != self.lessons.bounds
            return is_outgrown, bool(card.coverage.ranged), max(card.reserved, free_bytes(card)), -card.reserved

        return sorted((c for name, c in self.cards.items() if name not in tried and c.coverage.serves(feeds)), key=rank)

    def footprints(self, cards: Collection[Card]) -> Iterator[Footprint]:
        """Of those whose plans are still to be had."""
        for card in cards:
            if card.name not in self._footprints:
                with suppress(Gone):
                    self.note(card, self.cache.read(card).plan)
            if card.name in self._footprints:
                yield self._footprints[card.name]

    def note(self, card: Card, plan: Plan) -> None:
        self.add(card, Footprint(plan, largest(card.coverage.extents), card.reserved))
