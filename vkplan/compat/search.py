"""Finding a plan for a run that none serves, without being told what to pin, what to bound and what can vary."""

import logging
from collections import defaultdict
from copy import deepcopy
from dataclasses import replace
from typing import cast

from vkplan.compat.cards import Card, Wish
from vkplan.compat.catalogue import Catalogue
from vkplan.compat.coverage import Feeds, is_like_a_shape, measured
from vkplan.compat.footprint import Footprint
from vkplan.compat.loaded import Loaded
from vkplan.compat.notice import Notice
from vkplan.compat.planner import Planner
from vkplan.compat.ranges import Axis, Cost, largest
from vkplan.compat.widening import MOST_PINNED_VALUES, Budget, Widening, free_bytes
from vkplan.runtime.device import open_device
from vkplan.runtime.format.errors import DeviceError, ModelError
from vkplan.runtime.memory_needs import memory_needs
from vkplan.runtime.segments import Detached

_MOST_TOO_LARGE = 3  # in one search, before it settles for no headroom; each may cost a compilation


class Search:
    """Each refusal teaches something that changes the next attempt, or else is the run's error."""

    def __init__(self, planner: Planner, catalogue: Catalogue, feeds: Feeds, notice: Notice) -> None:
        self._planner, self._catalogue, self._feeds, self._notice = planner, catalogue, feeds, notice
        self._lessons = deepcopy(catalogue.lessons)  # a search that fails may have guessed wrongly
        self._device = open_device(planner.device)  # if that fails, compiling would be wasted
        self._cost: Cost | None = None
        self._too_large = 0
        self._first_failure: ModelError | None = None

    def mend(self, card: Card) -> Loaded:
        """A plan for the ranges of this one, with what has been learnt since."""
        wish = Wish(card.coverage, card.history, card.is_exception)
        is_current = set(card.coverage.pinned) == self._lessons.pinned & self._feeds.keys()
        return (self._attempt(wish, None) if is_current else None) or self.find(card.is_exception)

    def find(self, is_exception: bool = False, is_exact: bool = False) -> Loaded:
        self._free_restless_inputs()
        while True:
            choices = Widening(self._feeds, self._catalogue.cards.values(), self._lessons, is_exception)
            wish, budget = choices.exact(), None
            if not is_exact and self._too_large <= _MOST_TOO_LARGE and (budget := self._budget(choices)):
                wish = choices.widest(budget) if self._too_large < _MOST_TOO_LARGE else choices.tightest()
                if wish == choices.tightest():
                    budget, self._too_large = None, _MOST_TOO_LARGE
                if is_exception and wish.coverage.ranged and not self._accepts(choices.exact()):
                    wish, budget = choices.exact(), None  # the run is at fault, and this will say how
            if found := self._attempt(wish, budget):
                return found

    def _budget(self, choices: Widening) -> Budget | None:
        if not choices.kin or not (cost := self._cost or next(self._catalogue.footprints(choices.kin), None)):
            return None
        form = {name: len(sizes) for name, sizes in choices.sizes.items()}
        refused = [*self._lessons.too_large, *self._catalogue.too_large_now]
        alike = [sizes for sizes in refused if {name: len(each) for name, each in sizes.items()} == form]
        room = max(heap.nbytes for heap in self._device.memory.heaps if heap.is_local) / 2
        return Budget(cost, room, alike, free_bytes(choices.kin[0]))

    def _attempt(self, wish: Wish, budget: Budget | None) -> Loaded | None:
        try:
            return self._make(wish, budget)
        except ModelError as error:
            self._learn(wish, error)
        except DeviceError as error:
            if not wish.coverage.ranged or self._device.lost:
                raise
            _note_refusal(wish, error)
            self._catalogue.too_large_now.append(largest(wish.coverage.extents))
            self._too_large += 1
        return None

    def _make(self, wish: Wish, budget: Budget | None) -> Loaded | None:
        plan = self._planner.compile(self._feeds, wish.coverage, self._lessons, self._notice.compiling())
        needs, (detached, weights) = memory_needs(plan), Detached.of(plan)
        reserved = needs.activations + needs.inputs + needs.outputs
        footprint = Footprint(detached.plan, largest(wish.coverage.extents), reserved)
        # The plan shows what grows faster than the inputs.
        if budget and not replace(budget, cost=footprint, too_large=()).affords(wish.history, wish.coverage.extents):
            self._cost, self._too_large = footprint, self._too_large + (self._cost is not None)
            return None
        card = Card(wish.coverage, wish.history, wish.is_exception, deepcopy(self._lessons), reserved, needs.weights)
        self._catalogue.cache.write(card, detached, weights)
        self._catalogue.lessons.merge(self._lessons)
        self._catalogue.add(card, footprint)
        return self._planner.load(card, detached, weights.__getitem__)

    def _learn(self, wish: Wish, error: ModelError) -> None:
        if self._lessons.learn_need(error, self._feeds):
            self._cost = None  # it may be of a plan with other inputs
        elif wish.coverage.ranged:
            _note_refusal(wish, error)
            if not self._fix_axes(wish, is_last_chance=self._too_large == _MOST_TOO_LARGE):
                self._lessons.too_large.append(largest(wish.coverage.extents))
                self._too_large += 1
        elif self._first_failure is None and self._pin_more(error):
            self._first_failure = error
        else:
            raise self._first_failure or error

    def _fix_axes(self, wish: Wish, is_last_chance: bool) -> bool:
        """Find the axes for which even a range of two sizes is refused. Those of one name are tried together."""
        groups: defaultdict[object, set[Axis]] = defaultdict(set)
        declared = {each.name: each.shape or () for each in self._planner.model.description.inputs}
        for name, at in wish.coverage.ranged:
            dimension = None if name in wish.coverage.pinned else dict(enumerate(declared.get(name, ()))).get(at)
            groups[dimension or (at, name in wish.coverage.pinned), wish.history.axes[name][at]].add((name, at))
        _, sizes = measured(self._feeds, wish.coverage.pinned)
        fixed = set()
        for group in groups.values():
            extents = {name: list[int | tuple[int, ...]](each) for name, each in sizes.items()}
            for name, at in group:
                size, (_, high, step) = sizes[name][at], cast(tuple[int, ...], wish.coverage.extents[name][at])
                extents[name][at] = (size, size + step, step) if size < high else (size - step, size, step)
            narrow = replace(wish.coverage, extents={name: tuple(axes) for name, axes in extents.items()})
            if not self._accepts(replace(wish, coverage=narrow), compiling=is_last_chance):
                fixed |= group
        self._lessons.fixed |= fixed
        return bool(fixed)

    def _accepts(self, wish: Wish, compiling: bool = False) -> bool:
        progress = self._notice.compiling()
        try:
            if compiling:
                self._planner.compile(self._feeds, wish.coverage, self._lessons, progress)
            else:
                self._planner.imported(self._feeds, wish.coverage, self._lessons)
        except ModelError:
            return False
        return True

    def _pin_more(self, error: ModelError) -> bool:
        """With the shapes fixed, a size that still varies comes from values, and pinning is all that is left to try."""
        fed = {name: value for name, value in self._feeds.items() if value is not None}
        more = self._lessons.restless & fed.keys()
        if _is_valid_model(error):
            more |= {name for name, value in fed.items() if value.dtype.kind in "biu" and is_like_a_shape(value)}
        more -= self._lessons.pinned
        self._lessons.must_pin |= more
        return bool(more)

    def _free_restless_inputs(self) -> None:
        """Pinned integers can have ranges. Floats cannot, but what they decide may have a bound."""
        form, _ = measured(self._feeds, self._lessons.pinned)
        cards = self._catalogue.cards.values()
        for name in self._lessons.may_pin & form.keys():
            forms = {card.coverage.form[name] for card in cards if name in card.coverage.pinned} | {form[name]}
            if len(forms) > MOST_PINNED_VALUES:
                self._lessons.restless.add(name)


def _is_valid_model(error: BaseException | None) -> bool:
    """Whether a refusal is for what the compiler cannot do, and not for a fault or a limit."""
    return error is not None and (isinstance(error, NotImplementedError) or _is_valid_model(error.__cause__))


def _note_refusal(wish: Wish, error: Exception) -> None:
    logging.getLogger("vkplan").info("no plan for the ranges %s: %s", wish.coverage.extents, error)
