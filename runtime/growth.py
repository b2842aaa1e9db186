"""Foreseeing the grids that a growing cache will need, so that all their commands can be recorded at once.

Nothing here calls Vulkan. A wrong forecast costs only time, since commands are looked up by a run's true grids.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache, reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from vkplan.runtime.format.formulas import Formula, Sizes, symbols_in
from vkplan.runtime.format.records import PlanRecord

Numbers: TypeAlias = tuple[int, ...]  # three for each grid

MOVING = 1 << 40  # in place of the numbers of a grid that a command buffer leaves indirect
_FORESEEN_STEPS = 1 << 17  # each way
_ON_ARRAYS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "mul": np.multiply,
    "floordiv": np.floor_divide,
    "mod": np.mod,
    "min": np.minimum,
    "max": np.maximum,
    "lt": np.less,
    "eq": np.equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
    "where": np.where,
}


class Growth(NamedTuple):
    """Symbols that go up together."""

    names: frozenset[str]
    step: int


def growth_between(before: Sizes, after: Sizes, names: Iterable[str]) -> Growth | None:
    steps = {name: after[name] - before[name] for name in names if after[name] != before[name]} if before else {}
    step = max(steps.values(), default=0)
    return Growth(frozenset(steps), step) if step > 0 and min(steps.values()) == step else None


def growth_of_state(plan: PlanRecord) -> tuple[Sizes, frozenset[str]]:
    """The sizes of a run that adds one row to the state, and the symbols that such runs raise."""
    names: set[str] = set()
    for state in plan.states:
        axes = zip(state.past.shape, state.present.shape, strict=True)
        names.update(str(before) for before, after in axes if before != after and not state.optional)
        names |= symbols_in(state.overwritten.end) if state.overwritten else set()
    least = {each.name: min(max(each.low, each.multiple), each.high) for each in plan.symbols}
    return plan.completed(least), frozenset(names & least.keys())


def pattern_of(numbers: Numbers, moving: Iterable[int]) -> Numbers:
    """The numbers as a command buffer holds them. Of a moving grid, it knows only whether it is empty."""
    pattern = list(numbers)
    for at in moving:
        pattern[at : at + 3] = (MOVING,) * 3 if min(numbers[at : at + 3]) > 0 else (0, 0, 0)
    return tuple(pattern)


def forecast(
    plan: PlanRecord, axes: Sequence[Formula], sizes: Sizes, growing: Collection[str], most: int
) -> tuple[list[int], list[Sizes]]:
    """Where the grids start that must move for so few patterns to cover the ranges, and sizes that give each."""
    symbols = [symbol for symbol in plan.symbols if symbol.name in growing]
    back = min(_FORESEEN_STEPS, *(sizes[symbol.name] - symbol.low for symbol in symbols))
    ahead = min(_FORESEEN_STEPS, *(symbol.high - sizes[symbol.name] for symbol in symbols))
    offsets = np.arange(-back, ahead + 1, max(symbol.multiple for symbol in symbols))
    derived = plan.derived_formulas

    @cache
    def along(formula: Formula) -> Any:
        if isinstance(formula, tuple):
            return np.asarray(_ON_ARRAYS[str(formula[0])](*map(along, formula[1:])), np.int64)
        if isinstance(formula, int):
            return np.int64(min(max(formula, -(1 << 62)), 1 << 62))
        if formula in derived:
            return along(derived[formula])
        return sizes[formula] + offsets if formula in growing else np.int64(sizes[formula])

    def changes(values: Iterable[Any]) -> Any:
        return reduce(np.logical_or, (each[1:] != each[:-1] for each in values if each.ndim), offsets[1:] < -back)

    with np.errstate(all="ignore"):
        for name in derived:  # in order, so that a long chain of them needs no deep recursion
            along(name)
        grids = {at: [*map(along, axes[at : at + 3])] for at in range(0, len(axes), 3)}
    along.cache_clear()
    borders = {at: changes(grid) for at, grid in grids.items() if any(axis.ndim for axis in grid)}
    waiting, moving = sorted(borders, key=lambda at: int(borders[at].sum())), list[int]()
    while (crossed := reduce(np.logical_or, borders.values(), changes([]))).sum() >= most:
        if not waiting:
            return moving, []
        moving.append(at := waiting.pop())
        borders[at] = changes([reduce(np.minimum, grids[at]) > 0])
    starts = [int(offset) for offset in (offsets[0], *offsets[1:][crossed])]
    return moving, [plan.completed({**sizes, **{name: sizes[name] + by for name in growing}}) for by in starts]
