"""Compiling without being told what to pin and what to bound."""

import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

from vkplan.compat.plan_cache import Compiled, PlanCache
from vkplan.compat.ranges import Extents, Shapes
from vkplan.compiler.api import FrozenModel, item_name, need_behind
from vkplan.request import targets
from vkplan.request.compilation import Request, check_nodes
from vkplan.runtime.device import open_device
from vkplan.runtime.format.errors import ModelError
from vkplan.runtime.format.records import Remedy
from vkplan.runtime.loader import load
from vkplan.runtime.memory import Array
from vkplan.runtime.plan import Plan
from vkplan.runtime.session import Session
from vkplan.runtime.signature import Tensor
from vkplan.runtime.tensors import DeviceTensor

Feeds: TypeAlias = Mapping[str, Tensor | None]  # None for an optional input that is absent
Bounds: TypeAlias = dict[str, tuple[int, int]]

_FIRST_BOUND = 512
_LONGEST_SHAPE = 8


class Planner:
    """Makes sessions for one model, and remembers what the model turned out to need."""

    def __init__(self, model: FrozenModel, device: int | str | None, **options: Any) -> None:
        self._model, self._device, self._cache = model, device, PlanCache(model)
        self._request = Request.checked(target=targets.of_device(device), **options).with_bindings(lenient_caches=True)
        check_nodes(self._request.options.keep_fp32, model)
        self._pinned: set[str] = set()  # inputs whose value decides a shape or a structure
        self.bounds: Bounds = {}  # of sizes that depend on the data
        self._has_dropped_assumption = False

    def pinned(self, feeds: Feeds) -> dict[str, Array | None]:
        return {
            name: None if value is None else on_host(value).copy()
            for name, value in feeds.items()
            if value is None or name in self._pinned
        }

    def plan(self, feeds: Feeds, extents: Extents) -> Compiled:
        """A plan for these extents, but for those of the inputs that turn out to need pinning."""
        open_device(self._device)  # if that fails, compiling would be wasted
        while True:
            constants = self.pinned(feeds)
            shapes = {name: shape for name, shape in extents.items() if name not in constants}
            request = self._request.with_bindings(shapes=shapes, dims=dict(self.bounds), constants=constants)
            try:
                return self._cache.read(request) or self._compile(request, feeds)
            except ModelError as error:
                if not self._learn(error, feeds):
                    raise

    def exact_plan(self, feeds: Feeds, shapes: Shapes) -> Compiled:
        """With the shapes fixed, a size that still varies comes from values, and pinning is all that is left to try."""
        try:
            return self.plan(feeds, shapes)
        except ModelError as error:
            before = self._pinned.copy()
            self._pinned |= {
                name
                for name, value in feeds.items()
                if value is not None and value.dtype.kind in "biu" and _is_like_a_shape(value)
            }
            if self._pinned != before and _is_valid_model(error):
                with suppress(ModelError):
                    return self.plan(feeds, shapes)
            self._pinned = before
            raise

    def load(self, plan: Plan) -> Session:
        return load(plan, self._device)

    def let_vary(self, dimension: str, remedies: Collection[Remedy]) -> None:
        """Have later plans drop an assumption. After a second, drop the rest too: every layer may have its own."""
        for remedy in remedies:
            if remedy.dimension == dimension or self._has_dropped_assumption:
                low, high = self.bounds.get(remedy.dimension, (0, 0))
                self.bounds[remedy.dimension] = (low, max(high, remedy.high))
        self._has_dropped_assumption = True

    def raise_bound(self, name: str, size: int, bounds: Bounds) -> bool:
        """Have later plans leave room for a size that was beyond the `bounds` of one; False if that is no help."""
        if name in bounds and bounds[name][0] <= size <= bounds[name][1]:
            return False
        low, high = self.bounds.get(name, (0, 0))
        room = 1 << abs(size * 3 // 2).bit_length()
        self.bounds[name] = (min(low, -room), max(high, _FIRST_BOUND)) if size < 0 else (low, max(high, room))
        return True

    def _compile(self, request: Request, feeds: Feeds) -> Compiled:
        sequences = (each.name for each in self._model.description.inputs if each.kind == "sequence")
        empty = {name: () for name in sequences if name not in feeds and item_name(name, 0) not in feeds}
        imported = request.with_bindings(constants={**request.bindings.constants, **empty}).imported(self._model)
        usual = {
            symbol.name: size
            for name, axes in imported.input_symbols().items()
            if (array := feeds[name]) is not None
            for symbol, size in zip(axes, array.shape, strict=True)
            if symbol
        }
        compiled = Compiled(request.with_options(tune_for=usual).compile_imported(imported), imported.dimensions())
        self._cache.write(request, compiled)
        return compiled

    def _learn(self, error: ModelError, feeds: Feeds) -> bool:
        """Note what would get past a refusal; False if nothing new would."""
        if (need := need_behind(error)) is None:
            return False
        pinnable = {name: value for name in set(need.inputs) - self._pinned if (value := feeds[name]) is not None}
        # Pinning gives exact sizes but a plan for each value, so it suits shapes and scales, and not short data.
        like_shapes = pinnable and all(map(_is_like_a_shape, pinnable.values()))
        if not like_shapes and need.unbounded is not None and need.unbounded not in self.bounds:
            self.bounds[need.unbounded] = (0, _FIRST_BOUND)
            return True
        self._pinned.update(pinnable)
        return bool(pinnable)


def on_host(value: Tensor) -> Array:
    return value.numpy() if isinstance(value, DeviceTensor) else value


def _is_like_a_shape(value: Tensor) -> bool:
    return len(value.shape) <= 1 and math.prod(value.shape) <= _LONGEST_SHAPE


def _is_valid_model(error: BaseException | None) -> bool:
    """Whether a refusal is for what the compiler cannot do, and not for a fault or a limit."""
    return error is not None and (isinstance(error, NotImplementedError) or _is_valid_model(error.__cause__))
