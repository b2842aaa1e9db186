"""Loop states whose shapes change. Each is carried at its largest, and its true sizes as further states."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from vkplan.compiler.frontend.analysis.intervals import users_range
from vkplan.compiler.frontend.analysis.static_values import bind, unbounded_size
from vkplan.compiler.frontend.limits import MAX_ELEMENTS
from vkplan.compiler.frontend.ops.movement import crop_to, pad_to
from vkplan.compiler.frontend.ops.shapes import filled, replaced
from vkplan.compiler.frontend.tensor import Tensor
from vkplan.compiler.ir.dtypes import I32
from vkplan.compiler.ir.expr import lift


@dataclass(frozen=True)
class ChangingAxis:
    state: int
    axis: int
    label: str  # under which the user can give its range
    capacity: int


def changing_axes(
    names: Sequence[str], before: Sequence[Tensor], after: Sequence[Tensor], iterations: float, decider: Tensor
) -> Iterator[ChangingAxis]:
    """Judged by the first iteration, and taken to go on at its pace. A run that outgrows the guess fails."""
    for state, (name, old, new) in enumerate(zip(names, before, after, strict=True)):
        for axis, (start, end) in enumerate(zip(old.shape, new.shape, strict=False)):
            if start == end:
                continue
            label, capacity, pace = f"{name}.{axis}", lift(start).high, lift(end).high - lift(start).high
            if (given := users_range(label)) is not None:
                capacity = given.high
            elif pace > 0:
                if capacity + iterations * pace > MAX_ELEMENTS:
                    raise unbounded_size(label, decider.value)
                capacity += int(max(iterations, 0)) * pace
            yield ChangingAxis(state, axis, label, capacity)


def padded(states: Sequence[Tensor], axes: Sequence[ChangingAxis]) -> list[Tensor]:
    """A state that has outgrown its room is cut, but its size is not, so `cropped` fails the run."""
    tensors = list(states)
    for each in axes:
        x = tensors[each.state]
        tensors[each.state] = pad_to(x, replaced(x.shape, each.axis, each.capacity))
    return [*tensors, *(filled((), lift(states[each.state].shape[each.axis]).cast(I32)) for each in axes)]


def cropped(states: Sequence[Tensor], axes: Sequence[ChangingAxis]) -> list[Tensor]:
    count = len(states) - len(axes)
    tensors = list(states[:count])
    for each, size in zip(axes, states[count:], strict=True):
        x = tensors[each.state]
        tensors[each.state] = crop_to(x, replaced(x.shape, each.axis, bind(size, each.capacity, each.label)))
    return tensors
