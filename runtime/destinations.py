"""Checking where a caller wants a run's outputs, before the run changes anything."""

from collections.abc import Iterable, Mapping
from itertools import combinations
from typing import Any

import numpy as np

from vkplan.runtime.format.errors import InputError
from vkplan.runtime.format.formulas import Sizes
from vkplan.runtime.format.records import Bind, walk
from vkplan.runtime.memory import Array
from vkplan.runtime.plan import Plan
from vkplan.runtime.signature import Shape, Signature, quoted
from vkplan.runtime.tensors import DeviceTensor

_OVERLAP_WORK = 1 << 20  # telling interleaved views from overlapping ones is NP-complete, and easy for real ones


class Destinations:
    def __init__(self, plan: Plan, signature: Signature) -> None:
        self._signature, self._dtypes = signature, signature.output_dtypes
        self._places = {name: place for place, name in enumerate(self._dtypes)}
        self._inputs_decide_shapes = not any(isinstance(step, Bind) for step in walk(plan.steps))

    def accept(self, on_device: object, out: object, sizes: Sizes | None) -> set[str]:
        """Return the names of the outputs that stay on the device."""
        kept = self._kept(on_device)
        if out is None:
            return kept
        if type(out) is not dict and not isinstance(out, Mapping):
            raise InputError(f"out must be a dictionary of arrays by output name, not {type(out).__name__}")
        self._check_names(out, "out")
        if kept and (both := kept.intersection(out)):
            raise InputError(f"output {quoted(sorted(both))} is in both on_device and out; choose one")
        for name, array in out.items():
            check_array(name, array, self._dtypes[name], self._shape_of(name, sizes))
        for (first, a), (second, b) in combinations(out.items(), 2):
            if _overlap(a, b):
                raise InputError(f"out['{first}'] and out['{second}'] overlap; give each output memory of its own")
        return kept

    def _kept(self, on_device: Any) -> set[str]:
        if on_device is None:
            return set()
        try:
            names: list[Any] = [on_device] if isinstance(on_device, str | bytes | bytearray) else list(on_device)
        except TypeError:
            problem = f"on_device must be an output's name or a list of names, not {type(on_device).__name__}"
            raise InputError(problem) from None
        self._check_names(names, "on_device")
        return set(names)

    def _check_names(self, names: Iterable[object], option: str) -> None:
        for name in names:
            if not isinstance(name, str):
                problem = f"{option} must name outputs by strings, not by {type(name).__name__}"
            elif name not in self._dtypes:
                problem = f"unknown output {name!r} in {option}"
            else:
                continue
            raise InputError(f"{problem}; the plan's outputs are {quoted(self._dtypes)}")

    def _shape_of(self, name: str, sizes: Sizes | None) -> Shape | None:
        """A shape that the data decides is checked by the run, before it writes any output."""
        if sizes is None or not self._inputs_decide_shapes:
            return None
        return self._signature.output_shapes(sizes)[self._places[name]][0]


def check_array(name: str, array: object, dtype: np.dtype[Any], shape: Shape | None) -> None:
    if type(array) is DeviceTensor:
        problem = "is a DeviceTensor, which never changes; name the output in on_device to get a new one"
    elif type(array) is not np.ndarray:
        problem = f"has type {type(array).__name__}" + "; give np.asarray of it" * isinstance(array, np.ndarray)
    elif array.dtype != dtype or (shape is not None and array.shape != shape):
        problem = f"is {array.dtype} of shape {list(array.shape)}"
    elif not array.flags.forc and _overlaps_itself(array):
        problem = "its elements overlap each other"
    elif not array.flags.writeable:
        problem = "is read-only"
    else:
        return
    of_shape = "" if shape is None else f" of shape {list(shape)}"
    raise InputError(f"out['{name}'] must be a writable {dtype} array{of_shape}, but {problem}")


def _overlap(a: Array, b: Array) -> bool:
    try:
        return np.shares_memory(a, b, _OVERLAP_WORK)  # type: ignore[arg-type,unused-ignore]
    except np.exceptions.TooHardError:
        return True


def _overlaps_itself(array: Array) -> bool:
    """Two elements first differ along some axis. Only their distance matters, so one can be at 0 up to there."""
    for _ in range(array.ndim):
        if _overlap(array[:1], array[1:]):
            return True
        array = array[0, ...]
    return False
