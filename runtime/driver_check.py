"""Trying a driver on a variant's sample, and remembering the verdict."""

import hashlib
import math
from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

import numpy as np

from vkplan.runtime.adapter import Adapter
from vkplan.runtime.cache import Cache
from vkplan.runtime.format.errors import DeviceError, InputError
from vkplan.runtime.format.file import PlanFile
from vkplan.runtime.format.records import Expected, Given, Sample
from vkplan.runtime.mapping import bytes_of
from vkplan.runtime.memory import Array
from vkplan.runtime.plan import Plan
from vkplan.runtime.signature import shape_text

VERDICTS = Cache("verdicts", max_bytes=4 << 20, max_entries=1024)  # each is what was wrong, or empty

Runner: TypeAlias = Callable[[Mapping[str, Array]], Mapping[str, Array]]


class DriverCheck:
    """Of one variant on one device. Raises a DeviceError as soon as the driver is known to be wrong."""

    def __init__(self, plan: Plan | PlanFile[Plan], variant: Plan, adapter: Adapter) -> None:
        self._variant, self._device = variant, adapter.target
        self.is_due = False
        if variant.sample:
            driver = (adapter.target, adapter.properties.driverVersion, list(adapter.properties.pipelineCacheUUID))
            self._key = hashlib.sha256(ascii((plan.fingerprint, variant.target, driver)).encode()).hexdigest()
            verdict = VERDICTS.read(self._key)
            self.is_due = verdict is None
            self._refuse_if((verdict or b"").decode())

    def make(self, run: Runner) -> None:
        """A DeviceError from the run, such as for lack of memory, may not come again, and so is no verdict."""
        assert self._variant.sample
        types = {port.name: np.dtype(port.dtype) for port in self._variant.inputs}
        fault = next(_faults(self._variant.sample, types, run), "")
        VERDICTS.write(self._key, fault.encode(errors="backslashreplace"))
        self._refuse_if(fault)

    def _refuse_if(self, fault: str) -> None:
        if fault:
            raise DeviceError(
                f"{self._device.name}, under {self._device.driver}, fails the plan's sample: {fault}. "
                "Try another driver; if that fails too, `vkplan verify` finds the cause"
            )


def filled(given: Given, dtype: np.dtype[np.generic]) -> Array:
    return np.resize(bytes_of(given.data), math.prod(given.shape) * dtype.itemsize).view(dtype).reshape(given.shape)


def strided(array: Array, stride: int) -> Array:
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return array.reshape(-1)[::stride].astype(np.float64)


def _faults(sample: Sample, types: Mapping[str, np.dtype[np.generic]], run: Runner) -> Iterator[str]:
    try:
        results = run({given.name: filled(given, types[given.name]) for given in sample.inputs})
    except InputError as error:
        yield str(error)
        return
    for expected in sample.outputs:
        if fault := disagreement(results.get(expected.name), expected):
            yield f"output '{expected.name}' {fault}"


def disagreement(actual: Array | None, expected: Expected) -> str:
    """What is wrong with an output, if anything."""
    if actual is None:
        return "is missing"
    if actual.shape != expected.shape:
        return f"has shape {shape_text(actual.shape)}, not {shape_text(expected.shape)}"
    if not expected.data:
        return ""
    ours, right = strided(actual, expected.stride), np.frombuffer(expected.data, "<f8")
    finite = np.isfinite(right)
    if not np.array_equal(ours[~finite], right[~finite], equal_nan=True):
        return "lacks a NaN or an infinity that is right"
    with np.errstate(over="ignore"):
        distance = float(np.linalg.norm(ours[finite] - right[finite]))
    if distance <= expected.allowance:
        return ""
    if not math.isfinite(distance):
        return "has a NaN or an infinity that is wrong"
    return f"is {distance:.3g} away from the right answer, where {expected.allowance:.3g} is allowed"
