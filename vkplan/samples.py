"""What an input allows, and values made up to fit it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from vkplan.request import checks
from vkplan.runtime.format.formulas import evaluate
from vkplan.runtime.memory import Array
from vkplan.runtime.plan import Plan
from vkplan.runtime.rounding import round_up

ANY_SIZE = range(1, checks.MAX_SIZE + 1)


def sizes_of(extent: int | tuple[int, ...]) -> range:
    if isinstance(extent, int):
        return range(extent, extent + 1)
    low, high, multiple = (*extent, 1)[:3]
    return range(round_up(low, multiple), high + 1, multiple)


@dataclass(frozen=True)
class Slot:
    """An input of a plan or a model, with the sizes that each axis may have."""

    name: str
    dtype: str
    axes: tuple[range, ...]

    @staticmethod
    def of_array(name: str, array: Array) -> Slot:
        return Slot(name, array.dtype.name, tuple(map(sizes_of, array.shape)))

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    @property
    def shape_text(self) -> str:
        return f"[{', '.join(str(axis.start) if len(axis) == 1 else '?' for axis in self.axes)}]"


def slots_of(plan: Plan) -> list[Slot]:
    known: dict[Any, range] = {each.name: sizes_of((each.low, each.high, each.multiple)) for each in plan.symbols}
    return [
        Slot(p.name, p.dtype, tuple(sizes_of(a) if isinstance(a, int) else known.get(a, ANY_SIZE) for a in p.shape))
        for p in plan.inputs
    ]


def sizes_for(plan: Plan, given: Mapping[str, Any], chosen: Mapping[str, int]) -> dict[str, int]:
    """The value of each symbol: from the given inputs, or else as chosen, or else its largest."""
    checks.within(chosen, plan.symbols)
    sizes = {symbol.name: chosen.get(symbol.name, symbol.high) for symbol in plan.symbols}
    for port in plan.inputs:
        if port.name in given:
            axes = zip(port.shape, np.shape(given[port.name]), strict=False)
            sizes.update({axis: size for axis, size in axes if isinstance(axis, str)})
    return sizes


def completed(plan: Plan, given: Mapping[str, Any], sizes: Mapping[str, int], seed: int = 0) -> dict[str, Any]:
    """The given inputs, and random ones for the rest. Integers are 0 or 1, which suits indices and masks alike."""
    random = np.random.default_rng(seed)
    inputs = dict(given)
    for port in plan.inputs:
        if port.name not in inputs:
            shape = [evaluate(axis, sizes) for axis in port.shape]
            if "float" in port.dtype:
                values = np.asarray(random.standard_normal(shape, np.float32))
            else:
                values = np.asarray(random.integers(0, 2, shape, np.int8))
                values[(..., slice(1))[: values.ndim + 1]] = 1  # so that no row of a mask is empty
            inputs[port.name] = values.astype(port.dtype)
    return inputs
