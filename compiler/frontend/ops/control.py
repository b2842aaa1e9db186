"""Loop: unrolled when it is short or its iterations differ, and otherwise a loop of the plan."""

from __future__ import annotations

import math
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count

import onnx

from vkplan.compiler.frontend.analysis.intervals import interval, users_range
from vkplan.compiler.frontend.analysis.static_values import (
    NeedsValue,
    as_size,
    bind,
    dims,
    fact,
    from_dims,
    need_behind,
    required,
)
from vkplan.compiler.frontend.builder import builder
from vkplan.compiler.frontend.limits import MAX_ELEMENTS, MAX_SEQUENCE
from vkplan.compiler.frontend.ops.loops import SHORT, Results, ShapeChanges, check_unrolled, loop
from vkplan.compiler.frontend.ops.movement import crop_to
from vkplan.compiler.frontend.ops.padded_states import ChangingAxis, changing_axes, cropped, padded
from vkplan.compiler.frontend.ops.sequences import only_tensors, stack
from vkplan.compiler.frontend.ops.shapes import filled
from vkplan.compiler.frontend.registry import lowers
from vkplan.compiler.frontend.scope import Subgraph, TooLarge
from vkplan.compiler.frontend.structures import Item
from vkplan.compiler.frontend.tensor import Tensor, constant
from vkplan.compiler.ir.conditionals import maximum
from vkplan.compiler.ir.dtypes import BOOL, I32, I64
from vkplan.compiler.ir.expr import TRUE, Const, Dim, Expr, const, dim, lift
from vkplan.runtime.format.errors import ModelError


class _MayStop(Exception):
    """The body of a loop that was taken to run to its count has a say in that."""


class _Unbounded(NotImplementedError):
    """Nothing says how long a loop's scan outputs can get."""


@lowers("Loop")
def general_loop(
    trips: Tensor | None = None, condition: Tensor | None = None, *initial: Item, body: Subgraph
) -> tuple[Item, ...]:
    fixed = {n: initial[n] for n in _handed_through(body.proto) if n < len(initial)}
    changing = [item for n, item in enumerate(initial) if n not in fixed]
    form = _Loop(trips, constant(True) if condition is None else condition, changing, fixed, body)
    return tuple(form.with_fixed(_lowered(form)))


def _handed_through(body: onnx.GraphProto) -> list[int]:
    """The states that the body returns as it got them. Some exporters pass in weights and shapes this way."""
    sources: dict[str, str] = {}
    for node in body.node:
        if node.op_type == "Identity" and not node.domain:
            sources |= {new: sources.get(old, old) for old, new in zip(node.input, node.output, strict=False)}
    pairs = zip(body.input[2:], body.output[1:], strict=False)
    return [n for n, (before, after) in enumerate(pairs) if sources.get(after.name, after.name) == before.name]


def _lowered(form: _Loop) -> tuple[Item, ...]:
    most = None if form.trips is None else as_size(form.trips)
    if most is not None and isinstance(most, Const) and most <= SHORT:
        with suppress(NeedsValue), builder().tentative():
            return form.unrolled()
    try:
        with builder().tentative():
            return form.planned(most)
    except TooLarge:
        raise
    except (ShapeChanges, _Unbounded, ModelError) as obstacle:
        try:
            return form.unrolled()
        except NeedsValue as need:
            if not isinstance(obstacle, ShapeChanges):
                raise _explained(need, obstacle) from obstacle
            try:
                with builder().tentative():
                    return form.with_room(most)
            except (ShapeChanges, _Unbounded) as last:
                raise _explained(need, last) from last


def _explained(need: NeedsValue, obstacle: Exception) -> NeedsValue:
    """What unrolling needs, together with what kept the loop out of the plan."""
    need.args = (f"{obstacle}; or else it has to be unrolled, for which {need}",)
    if isinstance(obstacle, _Unbounded):
        need.unbounded = builder().stem
    elif within := need_behind(obstacle):
        need.unbounded = within.unbounded or need.unbounded
    return need


@dataclass(frozen=True)
class _Loop:
    trips: Tensor | None
    condition: Tensor
    initial: Sequence[Item]  # of the states that change
    fixed: Mapping[int, Item]  # the others, by their place among all; read from outside, a constant stays one
    body: Subgraph
    padding: Sequence[ChangingAxis] | None = None  # if given, the states are padded along these axes

    def with_fixed(self, items: Sequence[Item]) -> list[Item]:
        merged = list(items)
        for place, item in self.fixed.items():
            merged.insert(place, item)
        return merged

    def _iterate(self, iteration: Tensor, state: Sequence[Item]) -> tuple[Tensor, list[Item], list[Tensor]]:
        if self.padding is not None:
            plain = replace(self, padding=None)
            going_on, after, slices = plain._iterate(iteration, cropped(_states(state), self.padding))
            return going_on, [*padded(_states(after), self.padding)], slices
        whole = self.with_fixed(state)
        # Whenever the body runs, the condition that it is given is true.
        verdict, *results = self.body(iteration, constant(True).reshape(self.condition.shape), *whole)
        if len(results) < len(whole):
            raise ValueError(f"its body gives {len(results)} values after the condition, but has {len(whole)} states")
        results = [item for place, item in enumerate(results) if place not in self.fixed]
        return only_tensors([verdict])[0], results[: len(state)], only_tensors(results[len(state) :])

    def unrolled(self) -> tuple[Item, ...]:
        most = None if self.trips is None else required(self.trips).item()
        condition, state, rows = self.condition, list(self.initial), list[list[Tensor]]()
        for iteration in count():
            if (most is not None and iteration >= most) or not required(condition).item():
                break
            check_unrolled(iteration + 1)
            condition, state, slices = self._iterate(from_dims([iteration], ()), state)
            rows.append(slices)
        if rows or not self._scans:
            return (*state, *map(stack, zip(*rows, strict=True)))
        with builder().region():  # only the body can say what it would have stacked
            slices = self._iterate(from_dims([0], ()), state)[2]
        return (*state, *(filled((0, *each.shape), const(0, each.dtype)) for each in slices))

    @property
    def _scans(self) -> bool:
        states = len(self.initial) - len(self.padding or ()) + len(self.fixed)
        return len(self.body.proto.output) > 1 + states

    def with_room(self, most: Expr | None) -> tuple[Item, ...]:
        """As a loop of the plan, although its states change their sizes."""
        before = _states(self.initial)
        with builder().region():
            going_on, after, _ = self._iterate(from_dims([0], ()), before)
        names = [info.name for place, info in enumerate(self.body.proto.input[2:]) if place not in self.fixed]
        decider = going_on if self.trips is None else self.trips
        axes = [*changing_axes(names[: len(before)], before, _states(after), self._most_iterations(most), decider)]
        carried = padded(before, axes)
        results = _states(replace(self, initial=carried, padding=axes).planned(most))
        return (*cropped(results[: len(carried)], axes), *results[len(carried) :])

    def _most_iterations(self, most: Expr | None) -> float:
        if limit := users_range(builder().stem):
            return limit.high
        if most is not None:
            return most.high
        return math.inf if self.trips is None else interval(self.trips.item())[1]

    def planned(self, most: Expr | None) -> tuple[Item, ...]:
        if most is not None and most.high < MAX_ELEMENTS and not (self._scans and users_range(builder().stem)):
            steps = dim(maximum(most, 0))
            if fact(self.condition) is TRUE:
                with suppress(_MayStop), builder().tentative():
                    return self._counted(steps)
            return self._conditional(steps)
        if not self._scans:
            return self._conditional(None)
        if (given := users_range(builder().stem)) is not None:
            return self._conditional(given.high)
        if self.trips is not None and most is None:
            with suppress(NeedsValue):
                return self._conditional(dim(maximum(dims(self.trips)[0], 0)))
        option = shlex.quote(f"{builder().stem}=0:N")
        raise _Unbounded(f"the number of its iterations depends on the data; give the most with --dim {option}")

    def _counted(self, steps: Dim) -> tuple[Item, ...]:
        def step(iteration: Expr, state: Sequence[Tensor]) -> Results:
            going_on, after, slices = self._iterate(filled((), iteration.cast(I64)), state)
            if fact(going_on) is not TRUE:
                raise _MayStop
            _insist_on_shapes(steps, _states(after), state)
            return _states(after), slices

        final, stacks = loop(steps, _states(self.initial), step)
        return (*final, *stacks)

    def _conditional(self, steps: Dim | None) -> tuple[Item, ...]:
        """The state gains whether to go on, and how many iterations have run."""

        def allowed(condition: Tensor, done: Expr) -> Tensor:
            within = TRUE if self.trips is None else done.cast(I64) < self.trips.cast(I64).item()
            return filled((), condition.cast(BOOL).item() & within)

        def step(iteration: Expr, state: Sequence[Tensor]) -> Results:
            going_on, after, slices = self._iterate(filled((), iteration.cast(I64)), state[2:])
            if self.trips is None and fact(going_on) is TRUE and fact(self.condition) is TRUE:
                raise ValueError("it has no trip count and its condition stays true, so it never ends")
            _insist_on_shapes(None, _states(after), state[2:])
            done = iteration + 1
            return [allowed(going_on, done), filled((), done.cast(I32)), *_states(after)], slices

        start = [allowed(self.condition, lift(0)), constant(0, I32), *_states(self.initial)]
        (going_on, done, *final), stacks = loop(steps, start, step, conditional=True)
        if not stacks:
            return tuple(final)
        # A loop that was cut off at its capacity counts one more, which is out of range and so fails the run.
        length = bind(filled((), done.item() + going_on.item().cast(I32)), steps)
        return (*final, *(crop_to(each, (length, *each.shape[1:])) for each in stacks))


def _states(items: Sequence[Item]) -> list[Tensor]:
    if not all(isinstance(item, Tensor) for item in items):
        raise ShapeChanges("the loop carries a sequence or an optional")
    return only_tensors(items)


def _insist_on_shapes(steps: Dim | None, after: Sequence[Tensor], before: Sequence[Tensor]) -> None:
    """Hope that two shapes turn out equal at the run only if unrolling is impossible, and the data has no say."""
    can_unroll, from_data = isinstance(steps, int) and steps <= MAX_SEQUENCE, builder().graph.bound_symbols()
    for new, old in zip(after, before, strict=True):
        if new.shape != old.shape and (can_unroll or any(lift(size).variables & from_data for size in new.shape)):
            raise ShapeChanges(f"a loop's state changes its shape from {list(old.shape)} to {list(new.shape)}")
