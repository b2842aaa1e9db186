"""The plans that serve one model's runs, and when to make another."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from operator import contains
from typing import Any

from vkplan.compat.footprint import Footprint
from vkplan.compat.plan_cache import Compiled
from vkplan.compat.planner import Bounds, Feeds, Planner, on_host
from vkplan.compat.ranges import FREE_BYTES, Cost, Extents, History, largest
from vkplan.runtime import advice
from vkplan.runtime.format.errors import DataFault, DeviceError, InputError, ModelError, SizeOutOfRange
from vkplan.runtime.format.records import Remedy
from vkplan.runtime.memory import Array
from vkplan.runtime.session import Session
from vkplan.runtime.signature import Tensor
from vkplan.samples import sizes_of

MAX_PLANS = 8  # loaded at once; the others come back from the cache on disk


@dataclass(frozen=True, eq=False)
class _Entry:
    session: Session
    dimensions: Mapping[str, str]  # by symbol
    remedies: tuple[Remedy, ...]
    pinned: Mapping[str, Array | None]
    bounds: Bounds
    extents: Extents
    sizes: dict[str, tuple[range, ...]]
    cost: Cost
    history: History | None  # None once the model has refused ranges

    @property
    def is_exact(self) -> bool:
        return all(len(axis) == 1 for axes in self.sizes.values() for axis in axes)

    def is_akin(self, feeds: Feeds) -> bool:
        """Whether the feeds differ from what this serves in their sizes at most."""
        return (
            feeds.keys() == self.pinned.keys() | self.sizes.keys()
            and all(_same(feeds[name], value) for name, value in self.pinned.items())
            and all(
                (fed := feeds[name]) is not None and len(fed.shape) == len(axes) for name, axes in self.sizes.items()
            )
        )

    def run(self, feeds: Feeds, on_device: Collection[str]) -> dict[str, Any]:
        kept = [port.name for port in self.session.outputs if port.name in on_device] if on_device else ()
        return self.session.run({name: feeds[name] for name in self.sizes}, on_device=kept)

    def serves(self, feeds: Feeds) -> bool:
        shapes = _shapes(feeds)
        return self.is_akin(feeds) and all(all(map(contains, axes, shapes[name])) for name, axes in self.sizes.items())


def _same(a: Tensor | None, b: Array | None) -> bool:
    return a is b if a is None or b is None else a.shape == b.shape and on_host(a).tobytes() == b.tobytes()


class PlanPool:
    """Runs need no lock: the list is replaced whole, and a session that leaves it is freed after its last run."""

    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._entries: list[_Entry] = []  # newest first
        self._locks: dict[int, threading.Lock] = {}

    @property
    def _lock(self) -> threading.Lock:
        """One for each process: a forked child lacks the thread that would release its parent's."""
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def run(self, feeds: Feeds, on_device: Collection[str] = ()) -> dict[str, Any]:
        """Outputs named in `on_device` come back as DeviceTensors. A name that this run does not give is ignored."""
        with advice.speaking_for("InferenceSession"):
            return self._run(feeds, on_device)

    def _run(self, feeds: Feeds, on_device: Collection[str]) -> dict[str, Any]:
        entry = self._find(feeds) or self._add(feeds)
        while True:
            try:
                return entry.run(feeds, on_device)
            except InputError as error:
                entry = self._successor(entry, feeds, error)

    def _find(self, feeds: Feeds) -> _Entry | None:
        return next((entry for entry in self._entries if entry.serves(feeds)), None)

    def _add(self, feeds: Feeds) -> _Entry:
        with self._lock:
            if entry := self._find(feeds):  # another thread has just made it
                return entry
            akin = [entry for entry in self._entries if entry.is_akin(feeds)]
            for entry in akin:
                if entry.history is None:
                    return self._open_exact(feeds, None)
                if wider := self._widen(entry.history, entry.cost, feeds):
                    return wider
            # The first shapes, or ones so unlike the rest, as tall is to wide, that a plan for both would be huge.
            return self._open_exact(feeds, History.of(_shapes(feeds)))

    def _widen(self, past: History, cost: Cost, feeds: Feeds) -> _Entry | None:
        """Replace the plans for these past shapes by one that takes the feeds too; None if that is over the budget."""
        history = past.including(_shapes(feeds), cost)
        replaced = [entry for entry in self._entries if entry.history is past]
        proposals = history.proposals()
        for extents in proposals:
            if not history.affords(extents, cost):
                continue
            try:
                compiled = self._planner.plan(feeds, extents)
                cost = Footprint(compiled.plan, largest(extents))  # which shows what grows faster than the inputs
                if history.affords(extents, cost):
                    return self._open(compiled, feeds, extents, history, replaced)
            except (ModelError, DeviceError) as error:
                _note_refusal(extents, error)
                # If the cause can be its size, a little headroom still spares a compilation for every larger shape.
                modest = proposals[-1:] if cost(largest(extents)) > FREE_BYTES and extents != proposals[-1] else []
                narrower = self._open_first([*modest, history.extents()], feeds, history, replaced)
                return narrower or self._open_exact(feeds, None)
        return None

    def _successor(self, entry: _Entry, feeds: Feeds, error: InputError) -> _Entry:
        """A plan that may take the feeds which this one refused."""
        with self._lock:
            if (newer := self._find(feeds)) and newer is not entry:  # another thread has just made it
                return newer
            if self._learn(entry, error):
                if entry.is_exact:
                    return self._open_exact(feeds, entry.history, [entry])
                if mended := self._open_first([entry.extents], feeds, entry.history, [entry]):
                    return mended
            elif entry.is_exact or isinstance(error, DataFault):  # no other plan would accept bad data either
                raise error
            # Over a range the compiler assumes what it cannot prove, such as that a scan output has one rank.
            return self._open_exact(feeds, entry.history)

    def _learn(self, entry: _Entry, error: InputError) -> bool:
        """Have later plans accept what this one refused; False if the error shows no way to."""
        if isinstance(error, SizeOutOfRange) and error.symbol in entry.dimensions:
            return self._planner.raise_bound(entry.dimensions[error.symbol], error.size, entry.bounds)
        if isinstance(error, DataFault) and error.dimension is not None and error.dimension not in entry.bounds:
            self._planner.let_vary(error.dimension, entry.remedies)
            return True
        return False

    def _open_first(
        self, choices: Iterable[Extents], feeds: Feeds, history: History | None, replacing: Collection[_Entry]
    ) -> _Entry | None:
        for extents in choices:
            try:
                return self._open(self._planner.plan(feeds, extents), feeds, extents, history, replacing)
            except (ModelError, DeviceError) as error:
                _note_refusal(extents, error)
        return None

    def _open_exact(self, feeds: Feeds, history: History | None, replacing: Collection[_Entry] = ()) -> _Entry:
        shapes = _shapes(feeds)
        return self._open(self._planner.exact_plan(feeds, shapes), feeds, shapes, history, replacing)

    def _open(
        self, compiled: Compiled, feeds: Feeds, extents: Extents, history: History | None, replacing: Collection[_Entry]
    ) -> _Entry:
        plan = compiled.plan
        entry = _Entry(
            session=self._planner.load(plan),
            dimensions=compiled.dimensions,
            remedies=plan.remedies,
            pinned=self._planner.pinned(feeds),
            bounds=dict(self._planner.bounds),
            extents=extents,
            sizes={port.name: tuple(map(sizes_of, extents[port.name])) for port in plan.inputs},
            cost=Footprint(plan, largest(extents)),
            history=history,
        )
        self._entries = [entry, *(old for old in self._entries if old not in replacing)][:MAX_PLANS]
        return entry


def _note_refusal(extents: Extents, error: Exception) -> None:
    logging.getLogger("vkplan").info("no plan for the ranges %s: %s", extents, error)


def _shapes(feeds: Feeds) -> dict[str, tuple[int, ...]]:
    return {name: value.shape for name, value in feeds.items() if value is not None}
