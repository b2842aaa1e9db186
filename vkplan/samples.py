"""What an input allows, and values made up to fit it."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from vkplan.request import checks
from vkplan.runtime.format.formulas import Formulas, evaluate
from vkplan.runtime.format.records import Port
from vkplan.runtime.memory import Array
from vkplan.runtime.plan import Plan
from vkplan.runtime.program import hoist_checks
from vkplan.runtime.rounding import round_up
from vkplan.runtime.session import Session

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
    tiled: frozenset[int] = frozenset()  # the axes that may be longer in a tiled run

    @staticmethod
    def of_array(name: str, array: Array) -> Slot:
        return Slot(name, array.dtype.name, tuple(map(sizes_of, array.shape)))

    def in_tiles(self) -> Slot:
        axes = (range(sizes.start, ANY_SIZE.stop) if n in self.tiled else sizes for n, sizes in enumerate(self.axes))
        return Slot(self.name, self.dtype, tuple(axes))

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    @property
    def shape_text(self) -> str:
        return f"[{', '.join(str(axis.start) if len(axis) == 1 else '?' for axis in self.axes)}]"


def slots_of(plan: Plan) -> list[Slot]:
    """The inputs, and then the state."""
    tiled, slots = plan.tiled_axes, slots_for(plan, plan.inputs_and_pasts)
    return [replace(slot, tiled=frozenset(axis for name, axis in tiled if name == slot.name)) for slot in slots]


def slots_for(plan: Plan, ports: Iterable[Port]) -> list[Slot]:
    known: dict[Any, range] = {each.name: each.sizes for each in plan.symbols}
    return [
        Slot(p.name, p.dtype, tuple(sizes_of(a) if isinstance(a, int) else known.get(a, ANY_SIZE) for a in p.shape))
        for p in ports
    ]


def sizes_for(plan: Plan, given: Mapping[str, Any], chosen: Mapping[str, int]) -> dict[str, int]:
    """The value of each symbol: from the given inputs, or else as chosen, or else the largest that the rest allow."""
    checks.within(chosen, plan.symbols)
    sizes = dict(chosen)
    for port in plan.inputs_and_pasts:
        if port.name in given:
            axes = zip(port.shape, np.shape(given[port.name]), strict=False)
            sizes.update({axis: size for axis, size in axes if isinstance(axis, str)})
    free = [symbol for symbol in plan.symbols if symbol.name not in sizes]
    sizes |= {symbol.name: symbol.high for symbol in free}
    conditions = Formulas((check.condition for check in hoist_checks(plan)[1]), plan.derived_formulas.items())

    def is_refused(name: str, size: int) -> bool:
        return not all(conditions({**sizes, name: size}))

    for symbol in reversed(free):  # as a cache gives way to the new tokens, where their total is bounded
        if is_refused(symbol.name, symbol.high) and not is_refused(symbol.name, symbol.low):
            sizes[symbol.name] = symbol.sizes[bisect(symbol.sizes, False, key=partial(is_refused, symbol.name)) - 1]
    return sizes


def completed(plan: Plan, given: Mapping[str, Any], sizes: Mapping[str, int], seed: int = 0) -> dict[str, Any]:
    """What is given, and random inputs and state for the rest. Integers are 0 or 1, for indices and masks alike."""
    random = np.random.default_rng(seed)
    inputs = dict(given)
    sizes, written = plan.completed(sizes), {state.past.name: state.overwritten for state in plan.states}
    for port in plan.inputs_and_pasts:
        if port.name not in inputs:
            shape = [evaluate(axis, sizes) for axis in port.shape]
            if "float" in port.dtype:
                values = np.asarray(random.standard_normal(shape, np.float32))
                if rows := written.get(port.name):  # a shared buffer is blank after its tokens
                    np.moveaxis(values, rows.axis, 0)[evaluate(rows.first, sizes) :] = 0
            elif plan.states and "mask" in port.name:  # a cache holds no padding
                values = np.ones(shape, np.int8)
            else:
                values = np.asarray(random.integers(0, 2, shape, np.int8))
                values[(..., slice(1))[: values.ndim + 1]] = 1  # so that no row of a mask is empty
            inputs[port.name] = values.astype(port.dtype)
    return inputs


def with_state_set(session: Session, arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Give the session those of the arrays that are its state, if there are any, and return the others."""
    kept = {state.past.name for state in session.states}
    if not kept.isdisjoint(arrays):
        session.set_state({name: array for name, array in arrays.items() if name in kept})
    return {name: array for name, array in arrays.items() if name not in kept}
