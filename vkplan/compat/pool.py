"""The plans that serve one model's runs: those that are loaded, then those in the cache, and then a new one."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property
from typing import Any

from vkplan.compat.catalogue import Catalogue
from vkplan.compat.coverage import Feeds, measured
from vkplan.compat.loaded import Loaded, Refusal
from vkplan.compat.notice import Notice
from vkplan.compat.plan_cache import Gone, PlanCache
from vkplan.compat.planner import Planner
from vkplan.compat.ranges import largest
from vkplan.compat.search import Search
from vkplan.compat.turns import turn_to_compile
from vkplan.runtime import advice
from vkplan.runtime.format.errors import DeviceError, InputError

MAX_PLANS = 8  # loaded at once; the others come back from the cache on disk


class PlanPool:
    """Runs need no lock: the list is replaced whole, and a session that leaves it is freed after its last run."""

    def __init__(self, planner: Planner, is_quiet: Callable[[], bool] = bool) -> None:
        self._planner, self._is_quiet = planner, is_quiet
        self._loaded: list[Loaded] = []  # newest first
        self._locks: dict[int, threading.Lock] = {}

    @property
    def _lock(self) -> threading.Lock:
        """One for each process: a forked child lacks the thread that would release its parent's."""
        return self._locks.setdefault(os.getpid(), threading.Lock())

    @cached_property
    def _catalogue(self) -> Catalogue:
        return Catalogue(PlanCache(self._planner.model, self._planner.request))

    def run(self, feeds: Feeds, on_device: Collection[str] = ()) -> dict[str, Any]:
        """Outputs named in `on_device` come back as DeviceTensors. A name that this run does not give is ignored."""
        refusals: dict[str, Refusal] = {}  # by the name of a card
        with advice.speaking_for("InferenceSession"):
            while True:
                plan = self._find(feeds, refusals) or self._add(feeds, refusals)
                try:
                    return plan.run(feeds, on_device)
                except InputError as error:
                    if (refusal := Refusal(plan.card, plan.remedies, error)).is_final:
                        raise
                    refusals.pop(plan.card.name, None)  # the latest comes last
                    refusals[plan.card.name] = refusal

    def _find(self, feeds: Feeds, tried: Collection[str]) -> Loaded | None:
        usable = (each for each in self._loaded if each.card.name not in tried and not each.device.lost)
        return next((each for each in usable if each.card.coverage.serves(feeds)), None)

    def _add(self, feeds: Feeds, refusals: dict[str, Refusal]) -> Loaded:
        with self._lock, Notice(self._planner.title, feeds, self._is_quiet()) as notice:
            if made := self._find(feeds, refusals):  # by another thread, just now
                return made
            tried = set(refusals)
            if (new := self._from_cache(feeds, refusals, tried)) is None:
                with turn_to_compile(self._catalogue.cache.family, notice.waiting):
                    new = self._from_cache(feeds, refusals, tried) or self._compiled(feeds, refusals, notice)
            kept = (old for old in self._loaded if not (old.device.lost or new.card.replaces(old.card)))
            self._loaded = [new, *kept][:MAX_PLANS]
            return new

    def _from_cache(self, feeds: Feeds, refusals: dict[str, Refusal], tried: set[str]) -> Loaded | None:
        catalogue = self._catalogue
        catalogue.refresh()
        for card in catalogue.serving(feeds, tried):
            tried.add(card.name)
            if any(refusal.rules_out(card) for refusal in refusals.values()):
                continue
            try:
                detached = catalogue.cache.read(card)
                catalogue.note(card, detached.plan)
                return self._planner.load(card, detached, catalogue.cache.fetch)
            except Gone:
                continue
            except DeviceError:
                if not card.coverage.ranged:
                    raise
                catalogue.too_large_now.append(largest(card.coverage.extents))
        return None

    def _compiled(self, feeds: Feeds, refusals: dict[str, Refusal], notice: Notice) -> Loaded:
        lessons = self._catalogue.lessons
        for refusal in refusals.values():
            refusal.teach(lessons)
        lessons.learn_names(self._planner.model.description.inputs, measured(feeds, lessons.pinned)[1])
        search, refusers = Search(self._planner, self._catalogue, feeds, notice), [r.card for r in refusals.values()]
        if refusers and replace(refusers[-1], lessons=lessons).name not in refusals:
            return search.mend(refusers[-1])
        # Over a range the compiler assumes what it cannot prove, such as that an axis is not broadcast.
        return search.find(is_exception=bool(refusers), is_exact=any(card.is_exception for card in refusers))
