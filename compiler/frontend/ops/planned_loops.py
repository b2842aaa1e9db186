"""An ONNX Loop over tensors of fixed shapes, as a loop of the plan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from vkplan.compiler.frontend.analysis.intervals import users_range
from vkplan.compiler.frontend.analysis.static_values import NeedsValue, as_size, bind, dims, fact
from vkplan.compiler.frontend.builder import builder
from vkplan.compiler.frontend.limits import MAX_ELEMENTS
from vkplan.compiler.frontend.ops.loops import Results, loop
from vkplan.compiler.frontend.ops.movement import crop_to
from vkplan.compiler.frontend.ops.shapes import filled
from vkplan.compiler.frontend.tensor import Tensor, constant
from vkplan.compiler.ir.conditionals import maximum
from vkplan.compiler.ir.dtypes import BOOL, I32, I64
from vkplan.compiler.ir.expr import TRUE, Dim, Expr, dim, lift
from vkplan.runtime import advice

# From the iteration's number and the states, to whether to go on, the new states and the slices of the scan outputs.
Body: TypeAlias = Callable[[Tensor, Sequence[Tensor]], tuple[Tensor, list[Tensor], list[Tensor]]]


class Unbounded(NotImplementedError):
    """Nothing says how long a loop's scan outputs can get."""


class _MayStop(Exception):
    """The body of a loop that was taken to run to its count has a say in that."""


class Outcome(NamedTuple):
    states: list[Tensor]
    stacks: list[Tensor]
    steps: Dim | None  # that it runs, if the host knows them beforehand


@dataclass(frozen=True)
class PlannedLoop:
    trips: Tensor | None
    condition: Tensor
    initial: Sequence[Tensor]
    body: Body
    scans: bool

    def lower(self) -> Outcome:
        most = None if self.trips is None else as_size(self.trips)
        given = users_range(builder().stem)
        if most is not None and most.high < MAX_ELEMENTS and not (self.scans and given):
            steps = dim(maximum(most, 0))
            if fact(self.condition) is TRUE:
                with suppress(_MayStop), builder().tentative():
                    return self._counted(steps)
            return self._conditional(steps)
        if not self.scans:
            return self._conditional(None)
        if given is not None:
            return self._conditional(given.high)
        if self.trips is not None and most is None:
            with suppress(NeedsValue):
                return self._conditional(dim(maximum(dims(self.trips)[0], 0)))
        way = f"give the most with {advice.dims({builder().stem: (0, 'N')})}"
        raise Unbounded(advice.advised("the number of its iterations depends on the data", way))

    def _counted(self, steps: Dim) -> Outcome:
        def step(iteration: Expr, state: Sequence[Tensor]) -> Results:
            going_on, after, slices = self.body(filled((), iteration.cast(I64)), state)
            if fact(going_on) is not TRUE:
                raise _MayStop
            return after, slices

        return Outcome(*loop(steps, self.initial, step), steps)

    def _conditional(self, steps: Dim | None) -> Outcome:
        """The state gains whether to go on, and how many iterations have run."""

        def allowed(condition: Tensor, done: Expr) -> Tensor:
            within = TRUE if self.trips is None else done.cast(I64) < self.trips.cast(I64).item()
            return filled((), condition.cast(BOOL).item() & within)

        def step(iteration: Expr, state: Sequence[Tensor]) -> Results:
            going_on, after, slices = self.body(filled((), iteration.cast(I64)), state[2:])
            if self.trips is None and fact(going_on) is TRUE and fact(self.condition) is TRUE:
                raise ValueError("it has no trip count and its condition stays true, so it never ends")
            done = iteration + 1
            return [allowed(going_on, done), filled((), done.cast(I32)), *after], slices

        start = [allowed(self.condition, lift(0)), constant(0, I32), *self.initial]
        (going_on, done, *final), stacks = loop(steps, start, step, conditional=True)
        if not stacks:
            return Outcome(final, [], None)
        # A loop that was cut off at its capacity counts one more, which is out of range and so fails the run.
        length = bind(filled((), done.item() + going_on.item().cast(I32)), steps)
        return Outcome(final, [crop_to(each, (length, *each.shape[1:])) for each in stacks], None)
