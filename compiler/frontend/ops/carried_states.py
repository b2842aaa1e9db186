"""Loop states that change their form or their sizes.

An axis that changes is carried at its largest, and its true size as a further state. What changes, and how fast, is
learnt by lowering the body: each attempt either fits or shows how to make room for the next.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Set
from dataclasses import dataclass

from vkplan.compiler.frontend.analysis.intervals import users_range
from vkplan.compiler.frontend.analysis.static_values import bind, from_dims, unbounded_size
from vkplan.compiler.frontend.builder import builder
from vkplan.compiler.frontend.limits import MAX_ELEMENTS
from vkplan.compiler.frontend.ops.loops import ShapeChanges
from vkplan.compiler.frontend.ops.movement import crop_to, pad_to
from vkplan.compiler.frontend.ops.packing import AsItIs, Packing, packing_for
from vkplan.compiler.frontend.structures import Item, form_of
from vkplan.compiler.frontend.tensor import Tensor, is_known
from vkplan.compiler.ir.conditionals import where
from vkplan.compiler.ir.dtypes import I32
from vkplan.compiler.ir.expr import Dim, Expr, dim, equal, lift
from vkplan.compiler.ir.indexing import capacity
from vkplan.compiler.ir.values import Value


@dataclass(frozen=True)
class Horizon:
    """How long a loop can run."""

    iterations: float  # at most; it may be infinite
    decider: Value  # what to blame if it is


@dataclass
class _ChangingAxis:
    label: str  # under which the user can give its range
    start: Dim
    room: int
    pace: int = 0  # of its growth, in one iteration; 0 until it is seen to grow
    inside: Dim = 0  # its size at the start of an iteration
    step: Dim | None = None  # what each iteration adds, if that is always the same
    end: Dim | None = None  # or the size that each leaves

    def after(self, steps: Dim | None) -> Dim | None:
        """Its size after so many iterations, if the host can tell without asking."""
        if steps is None:
            return None
        if self.step is not None:
            return dim(self.start + steps * self.step)
        return None if self.end is None else dim(where(lift(steps) > 0, self.end, self.start))


class Carrier:
    """Takes one state from each iteration to the next."""

    def __init__(self, name: str, initial: Item, is_read: bool, horizon: Horizon) -> None:
        self._name, self._initial, self._is_read, self._horizon = name, initial, is_read, horizon
        self._seen = [initial]
        self._packing: Packing = AsItIs(form_of(initial), initial)
        self._axes: dict[tuple[int, int], _ChangingAxis] = {}  # by tensor and axis
        self._count = 0  # of the tensors in the packing
        self.accelerates = False  # so that its room is only a guess, and a run that outgrows it fails

    def start(self) -> list[Tensor]:
        return self._padded(self._packing.pack(self._initial))

    def enter(self, tensors: Iterator[Tensor]) -> Item:
        """The state as an iteration finds it."""
        whole, sizes = self._next_from(tensors)
        if not self._is_read:
            return self._initial
        for size, axis in zip(sizes, self._axes.values(), strict=True):
            axis.inside = bind(size, axis.room, axis.label)
        return self._cropped(whole, [axis.inside for axis in self._axes.values()])

    def leave(self, item: Item) -> list[Tensor] | None:
        """The state as an iteration leaves it; or None if it does not fit, and room has been made for another try."""
        inner = builder().graph.bound_symbols()
        packing = packing_for([*self._seen, item], inner)
        if packing is None:
            raise ShapeChanges(f"the loop's state '{self._name}' changes its type, or holds tensors of several ranks")
        fits = packing == self._packing
        if not fits:
            self._seen.append(item)
            self._packing, self._axes = packing, {}
        tensors = self._packing.pack(item)
        for number, (old, new) in enumerate(zip(self._packing.pack(self._initial), tensors, strict=True)):
            for axis, (start, end) in enumerate(zip(old.shape, new.shape, strict=True)):
                fits &= self._has_room(number, axis, start, end, inner)
        return self._padded(tensors) if fits else None

    def finish(self, tensors: Iterator[Tensor], steps: Dim | None) -> Item:
        """The state after the loop, which has run so many `steps` if that is known."""
        whole, numbers = self._next_from(tensors)
        sizes = []
        for number, axis in zip(numbers, self._axes.values(), strict=True):
            exact = axis.after(steps)
            is_safe = exact is not None and lift(exact).low >= 0 and lift(exact).high <= axis.room
            sizes.append(exact if exact is not None and is_safe else bind(number, axis.room, axis.label))
        return self._cropped(whole, sizes)

    def _has_room(self, number: int, axis: int, start: Dim, end: Dim, inner: Set[Expr]) -> bool:
        if (changing := self._axes.get((number, axis))) is None:
            if is_known(equal(start, end)):
                return True
            given = users_range(label := f"{self._name}.{axis}")
            room = given.high if given else max(capacity(start), capacity(end))
            self._axes[number, axis] = changing = _ChangingAxis(label, start, room)
            # From a fixed size, only another try can tell growing from being replaced. Nested loops multiply tries.
            if not given and isinstance(start, Expr) and isinstance(growth := dim(end - start), int) and growth > 0:
                self._grow(changing, growth)
            return False
        step = dim(end - changing.inside)
        changing.step = step if self._is_read and inner.isdisjoint(lift(step).variables) else None
        changing.end = end if inner.isdisjoint(lift(end).variables) else None
        excess = 0 if users_range(changing.label) else capacity(end) - changing.room
        if changing.pace or excess <= 0:
            self.accelerates |= excess > changing.pace
            return True
        self._grow(changing, excess)
        return False

    def _grow(self, axis: _ChangingAxis, pace: int) -> None:
        """It has room for one iteration. Make room for the others."""
        needed = axis.room + max(self._horizon.iterations - 1, 0) * pace
        if needed > MAX_ELEMENTS:
            raise unbounded_size(axis.label, self._horizon.decider)
        axis.room, axis.pace = math.ceil(needed), pace

    def _padded(self, tensors: list[Tensor]) -> list[Tensor]:
        """A state that has outgrown its room is cut, but its size is not, so binding that fails the run."""
        self._count = len(tensors)
        rooms = [axis.room for axis in self._axes.values()]
        sizes = [from_dims([tensors[number].shape[axis]], (), I32) for number, axis in self._axes]
        return [*map(pad_to, tensors, self._shapes(tensors, rooms)), *sizes]

    def _next_from(self, tensors: Iterator[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        return [next(tensors) for _ in range(self._count)], [next(tensors) for _ in self._axes]

    def _cropped(self, tensors: list[Tensor], sizes: list[Dim]) -> Item:
        return self._packing.unpack(map(crop_to, tensors, self._shapes(tensors, sizes)))

    def _shapes(self, tensors: list[Tensor], sizes: list[Dim] | list[int]) -> list[list[Dim]]:
        given = dict(zip(self._axes, sizes, strict=True))
        return [[given.get((n, axis), size) for axis, size in enumerate(x.shape)] for n, x in enumerate(tensors)]
