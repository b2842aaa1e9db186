"""The plans that serve one model's runs, and when to make another."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from operator import contains

from vkplan.compat.planner import Bounds, Feeds, Planner
from vkplan.compat.ranges import Extents, History
from vkplan.runtime.format.errors import DataFault, DeviceError, InputError, ModelError, SizeOutOfRange
from vkplan.runtime.memory import Array
from vkplan.runtime.session import Session
from vkplan.samples import sizes_of

MAX_PLANS = 8  # loaded at once; the others come back from the cache on disk


@dataclass(frozen=True, eq=False)
class _Entry:
    session: Session
    dimensions: Mapping[str, str]  # by symbol
    pinned: Feeds
    bounds: Bounds
    sizes: dict[str, tuple[range, ...]]
    history: History | None  # None once the model has refused ranges

    @property
    def is_exact(self) -> bool:
        return all(len(axis) == 1 for axes in self.sizes.values() for axis in axes)

    def is_akin(self, feeds: Feeds) -> bool:
        """Whether the feeds differ from what this serves in their sizes at most."""
        return (
            feeds.keys() == self.pinned.keys() | self.sizes.keys()
            and all(_same(feeds[name], value) for name, value in self.pinned.items())
            and all(getattr(feeds[name], "ndim", None) == len(axes) for name, axes in self.sizes.items())
        )

    def serves(self, feeds: Feeds) -> bool:
        shapes = _shapes(feeds)
        return self.is_akin(feeds) and all(all(map(contains, axes, shapes[name])) for name, axes in self.sizes.items())


def _same(a: Array | None, b: Array | None) -> bool:
    return a is b if a is None or b is None else a.shape == b.shape and a.tobytes() == b.tobytes()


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

    def run(self, feeds: Feeds) -> dict[str, Array]:
        entry = self._find(feeds) or self._add(feeds)
        while True:
            try:
                return entry.session.run({name: feeds[name] for name in entry.sizes})
            except InputError as error:
                entry = self._successor(entry, feeds, error)

    def _find(self, feeds: Feeds) -> _Entry | None:
        return next((entry for entry in self._entries if entry.serves(feeds)), None)

    def _add(self, feeds: Feeds) -> _Entry:
        with self._lock:
            if entry := self._find(feeds):  # another thread has just made it
                return entry
            akin = [entry for entry in self._entries if entry.is_akin(feeds)]
            if not akin:
                return self._open(feeds, _shapes(feeds), History.of(_shapes(feeds)))
            history = akin[0].history and akin[0].history.including(_shapes(feeds))
            for extents in history.proposals() if history else ():
                try:
                    return self._open(feeds, extents, history, replacing=akin)
                except (ModelError, DeviceError) as error:
                    logging.getLogger("vkplan").info("no plan for the ranges %s: %s", extents, error)
            return self._open(feeds, _shapes(feeds), None)

    def _successor(self, entry: _Entry, feeds: Feeds, error: InputError) -> _Entry:
        """A plan that may take the feeds which this one refused."""
        with self._lock:
            if (newer := self._find(feeds)) and newer is not entry:  # another thread has just made it
                return newer
            if self._raise_bound(entry, error):
                extents = {name: tuple((a.start, a[-1], a.step) for a in axes) for name, axes in entry.sizes.items()}
                return self._open(feeds, extents, entry.history, replacing=[entry])
            if entry.is_exact or isinstance(error, DataFault):  # no other plan would accept bad data either
                raise error
            # Over a range the compiler assumes what it cannot prove, such as that an axis is not broadcast.
            return self._open(feeds, _shapes(feeds), entry.history)

    def _raise_bound(self, entry: _Entry, error: InputError) -> bool:
        if not isinstance(error, SizeOutOfRange) or error.symbol not in entry.dimensions:
            return False
        return self._planner.raise_bound(entry.dimensions[error.symbol], error.size, entry.bounds)

    def _open(
        self, feeds: Feeds, extents: Extents, history: History | None, replacing: Collection[_Entry] = ()
    ) -> _Entry:
        (plan, dimensions), session = self._planner.open(feeds, extents)
        sizes = {port.name: tuple(map(sizes_of, extents[port.name])) for port in plan.inputs}
        entry = _Entry(session, dimensions, self._planner.pinned(feeds), dict(self._planner.bounds), sizes, history)
        self._entries = [entry, *(old for old in self._entries if old not in replacing)][:MAX_PLANS]
        return entry


def _shapes(feeds: Feeds) -> dict[str, tuple[int, ...]]:
    return {name: value.shape for name, value in feeds.items() if value is not None}
