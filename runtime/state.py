"""What a session keeps between runs. A run takes effect by one assignment, so a failed one has none."""

import math
from collections.abc import Mapping
from itertools import islice
from typing import NamedTuple

import numpy as np

from vkplan.runtime.format.errors import InputError
from vkplan.runtime.format.formulas import Formulas, Sizes, evaluate
from vkplan.runtime.format.records import PlanRecord, State
from vkplan.runtime.memory import Array
from vkplan.runtime.signature import Held, Shape, as_array, quoted, shape_text
from vkplan.runtime.state_memory import StateMemory, stored_type
from vkplan.runtime.tensors import DeviceTensor

_LEAST_COPIED = 64 << 10  # bytes


class Undo(NamedTuple):
    """How to take back a run that writes within a buffer of one size."""

    ends: tuple[int, ...] = ()  # for each group: from this row on, the state is still the baseline
    baseline: Mapping[str, DeviceTensor] | None = None  # None for zeros


class Contents(NamedTuple):
    held: Held  # the sizes of the pasts. Any that is left out is the next run's inputs' to give
    owes_zeros: bool = False
    owed_bytes: tuple[int, ...] = ()  # for each group, of presents that have yet to be copied over their pasts
    undo: Undo = Undo()
    owes_undoing: bool = False


class KeptState:
    def __init__(self, plan: PlanRecord, memory: StateMemory) -> None:
        self._states, self._memory = plan.states, memory
        self._symbols = {symbol.name: symbol for symbol in plan.symbols}
        self._largest = plan.largest_sizes
        # The layers of a model are alike, and so cost a run no more than one does.
        groups: dict[object, list[State]] = {}
        for state in plan.states:
            form = state.past.shape, state.present.shape, state.past.itemsize, state.optional
            groups.setdefault((form, bool(state.room), state.overwritten), []).append(state)
        self._groups = list(groups.values())
        self._forms = [group[0] for group in self._groups]
        self._present_axes = Formulas(axis for state in self._forms for axis in state.present.shape)
        self._overwrites = any(state.overwritten for state in self._forms)
        self._empty = empty_sizes(plan)
        self.is_frozen = False
        self.reset()

    def reset(self) -> None:
        self.contents = Contents(self._empty, owes_zeros=True, undo=Undo((0,) * len(self._groups)))

    def begin(self, sizes: Sizes) -> None:
        """Make the memory ready for a run."""
        if self.is_frozen and self.contents.owes_undoing:  # it will write the same rows again
            return
        self._settle()
        if self._overwrites:
            undo = self.contents.undo
            rows = zip((state.overwritten for state in self._forms), undo.ends, strict=True)
            if any(each and evaluate(each.first, sizes) < end for each, end in rows):
                undo = self._undo_to_now()
            self.contents = self.contents._replace(undo=undo, owes_undoing=True)

    def after(self, sizes: Sizes) -> Contents:
        """What `contents` is to become if the run that ends with these sizes succeeds."""
        axes, held, owed = iter(self._present_axes(sizes)), dict[str, int](), []
        for state in self._forms:
            shape = tuple(islice(axes, len(state.past.shape)))
            stays = state.optional and 0 in shape
            if not _fits(state, self._past_shape(state, sizes) if stays else shape, held):
                raise InputError(f"output '{state.present.name}' {_misfit(state, shape, held)}")
            owed.append(0 if stays or state.room else _copied_bytes(math.prod(shape) * state.past.itemsize))
        undo = self.contents.undo
        if self._overwrites:
            ends = (evaluate(state.overwritten.end, sizes) if state.overwritten else 0 for state in self._forms)
            undo = Undo(tuple(ends), undo.baseline)
        return self.contents if self.is_frozen else Contents(tuple(held.items()), False, tuple(owed) * any(owed), undo)

    def get(self) -> dict[str, Array]:
        self._settle()
        sizes = {name: symbol.low for name, symbol in self._symbols.items()} | dict(self.contents.held)
        return {
            state.past.name: self._memory.read(state, self._past_shape(state, sizes)).astype(
                state.past.dtype, copy=False
            )
            for state in self._states
        }

    def set(self, arrays: object) -> None:
        names = [state.past.name for state in self._states]
        check_state_names(arrays, names)
        assert isinstance(arrays, Mapping)
        held: dict[str, int] = {}
        checked = [self._accept(state, arrays[state.past.name], held) for state in self._states]
        self.reset()  # an interrupt then leaves that, and not a part of each
        if any(array.size for array in checked):
            self._settle()
            empty = self.contents
            self.reset()
            for state, array in zip(self._states, checked, strict=True):
                self._memory.write(state, array)
            self.contents = empty._replace(held=tuple(held.items()), undo=self._undo_to_now())

    def _accept(self, state: State, value: object, held: dict[str, int]) -> Array:
        what = f"state '{state.past.name}'"
        array = as_array(value.numpy() if isinstance(value, DeviceTensor) else value, what, np.dtype(state.past.dtype))
        if not _fits(state, array.shape, held):
            raise InputError(f"{what} {_misfit(state, array.shape, held)}")
        for axis, after, size in zip(state.past.shape, state.present.shape, array.shape, strict=True):
            if isinstance(axis, str) and not (symbol := self._symbols[axis]).allows(size):
                # The last run that a cache has room for leaves it beyond the range.
                is_left = axis != after and (size == 0 or symbol.high < size <= evaluate(after, self._largest))
                if not is_left or not (state.room or state.past.holds(array.shape)):
                    raise InputError(f"{what} has shape {shape_text(array.shape)}, but {axis} is {symbol.range_text}")
        return as_array(array, what, stored_type(state))

    def _past_shape(self, state: State, sizes: Sizes) -> Shape:
        return tuple(evaluate(axis, sizes) for axis in state.past.shape)

    def _settle(self) -> None:
        """Do what the contents owe. Each of these may be done twice."""
        contents = self.contents
        if contents.owes_zeros:
            self._memory.clear()
        elif contents.owed_bytes:
            self._memory.take_presents(self._groups, contents.owed_bytes)
        elif contents.owes_undoing:
            self._undo(contents.undo)
        else:
            return
        self.contents = Contents(contents.held, undo=contents.undo)

    def _undo_to_now(self) -> Undo:
        saved = {state.past.name: self._memory.saved(state, state.room) for state in self._states if state.overwritten}
        return Undo((0,) * len(self._groups), saved)

    def _undo(self, undo: Undo) -> None:
        for group, end in zip(self._groups, undo.ends, strict=True):
            for state in group:
                if state.overwritten:
                    array = self._memory.read(state, state.room)
                    rest = (*[slice(None)] * state.overwritten.axis, slice(end, None))
                    array[rest] = undo.baseline[state.past.name].numpy()[rest] if undo.baseline else 0
                    self._memory.write(state, array)


def empty_sizes(plan: PlanRecord) -> Held:
    """A size that runs change starts at 0. Any other is the inputs' to give, or else starts at its least."""
    given = {axis for port in plan.inputs for axis in port.shape}
    least = {symbol.name: symbol.low for symbol in plan.symbols}
    sizes: dict[str, int] = {}
    for state in plan.states:
        for before, after in zip(state.past.shape, state.present.shape, strict=True):
            if isinstance(before, str) and before != after and not state.optional:
                sizes[before] = 0
            elif isinstance(before, str) and before not in given:
                sizes.setdefault(before, least[before])
    return tuple(sizes.items())


def check_state_names(arrays: object, names: list[str]) -> None:
    expected = f"the plan's state is {quoted(names)}"
    if not isinstance(arrays, Mapping):
        raise InputError(f"give the state as a dictionary by name, not as {type(arrays).__name__}; {expected}")
    if unknown := [name for name in arrays if name not in names]:
        raise InputError(f"unknown state {quoted(unknown)}; {expected}")
    if missing := [name for name in names if name not in arrays]:
        raise InputError(f"missing state {quoted(missing)}; {expected}")


def _fits(state: State, shape: Shape, held: dict[str, int]) -> bool:
    """Whether the past can have this shape beside the others. Its sizes are added to theirs."""
    if len(shape) != len(state.past.shape):
        return False
    for axis, size in zip(state.past.shape, shape, strict=True):
        if size != (held.setdefault(axis, size) if isinstance(axis, str) else axis):
            return False
    return True


def _misfit(state: State, shape: Shape, held: Mapping[str, int]) -> str:
    pairs = zip(state.past.shape, shape, strict=False)
    clashes = (f", where {a} is {held[a]}" for a, size in pairs if isinstance(a, str) and held.get(a, size) != size)
    return (
        f"has shape {shape_text(shape)}, but '{state.past.name}' is {shape_text(state.past.shape)}{next(clashes, '')}"
    )


def _copied_bytes(nbytes: int) -> int:
    """Rounded up, so that a state that grows seldom needs other commands."""
    return nbytes and max(1 << (nbytes - 1).bit_length(), _LEAST_COPIED)
