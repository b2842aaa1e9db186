"""Compiling without being told what to pin and what to bound."""

import re
import shlex
from collections.abc import Mapping
from typing import Any, TypeAlias

from vkplan.compat.plan_cache import PlanCache
from vkplan.compat.ranges import Extents
from vkplan.compiler.frontend.analysis.static_values import need_behind
from vkplan.compiler.frontend.loading import Model
from vkplan.request import targets
from vkplan.request.compilation import Request, check_nodes, symbol_of
from vkplan.runtime.format.errors import InputError, ModelError
from vkplan.runtime.loader import load
from vkplan.runtime.memory import Array
from vkplan.runtime.plan import Plan
from vkplan.runtime.session import Session

Feeds: TypeAlias = Mapping[str, Array | None]  # None for an optional input that is absent
Bounds: TypeAlias = dict[str, tuple[int, int]]

_FIRST_BOUND = 512
_LONGEST_SHAPE = 8
_OVERFLOWED = re.compile(r"a wider --dim (.+=LOW:HIGH'?) \(it is (-?\d+),", re.DOTALL)


class Planner:
    """Makes sessions for one model, and remembers what the model turned out to need."""

    def __init__(self, model: Model, device: int | str | None, **options: Any) -> None:
        self._model, self._device, self._cache = model, device, PlanCache(model)
        self._request = Request.checked(target=targets.of_device(device), **options)
        check_nodes(self._request.options.keep_fp32, model)
        self._pinned: set[str] = set()  # inputs whose value decides a shape or a structure
        self.bounds: Bounds = {}  # of sizes that depend on the data

    def pinned(self, feeds: Feeds) -> dict[str, Array | None]:
        return {
            name: None if value is None else value.copy()
            for name, value in feeds.items()
            if value is None or name in self._pinned
        }

    def open(self, feeds: Feeds, extents: Extents) -> tuple[Plan, Session]:
        """A plan for these extents, but for those of the inputs that turn out to need pinning."""
        while True:
            constants = self.pinned(feeds)
            shapes = {name: shape for name, shape in extents.items() if name not in constants}
            request = self._request.with_bindings(shapes=shapes, dims=dict(self.bounds), constants=constants)
            try:
                plan = self._cache.read(request) or self._compile(request, feeds)
            except ModelError as error:
                if not self._learn(error, feeds):
                    raise
            else:
                return plan, load(plan, self._device)

    def raise_bound(self, error: InputError, bounds: Bounds) -> bool:
        """If the error is a size beyond the bounds that its plan had, have later plans leave room for more."""
        if not (found := _OVERFLOWED.search(str(error))):
            return False
        name, size = shlex.split(found[1])[0].rpartition("=")[0], int(found[2])
        if name in bounds and bounds[name][0] <= size <= bounds[name][1]:  # a wider one would not help either
            return False
        low, high = self.bounds.get(name, (0, 0))
        room = 1 << abs(size * 3 // 2).bit_length()
        self.bounds[name] = (min(low, -room), max(high, _FIRST_BOUND)) if size < 0 else (low, max(high, room))
        return True

    def _compile(self, request: Request, feeds: Feeds) -> Plan:
        graph = request.imported(self._model)
        usual = {
            symbol.name: size
            for value in graph.inputs
            if (array := feeds[value.name]) is not None
            for axis, size in zip(value.shape, array.shape, strict=True)
            if (symbol := symbol_of(axis))
        }
        plan = request.with_options(tune_for=usual).compile_graph(graph)
        self._cache.write(request, plan)
        return plan

    def _learn(self, error: ModelError, feeds: Feeds) -> bool:
        """Note what would get past a refusal; False if nothing new would."""
        if (need := need_behind(error)) is None:
            return False
        pinnable = {name: value for name in set(need.inputs) - self._pinned if (value := feeds[name]) is not None}
        # Pinning gives exact sizes but a plan for each value, so it suits shapes and scales, and not short data.
        like_shapes = pinnable and all(v.ndim <= 1 and v.size <= _LONGEST_SHAPE for v in pinnable.values())
        if not like_shapes and need.unbounded is not None and need.unbounded not in self.bounds:
            self.bounds[need.unbounded] = (0, _FIRST_BOUND)
            return True
        self._pinned.update(pinnable)
        return bool(pinnable)
