"""From the sizes that an application has used to the ranges that a plan should serve."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from vkplan.request.checks import MAX_SIZE

Shapes: TypeAlias = Mapping[str, tuple[int, ...]]
Extents: TypeAlias = Mapping[str, tuple[int | tuple[int, ...], ...]]
Cost: TypeAlias = Callable[[Shapes], float]  # the bytes that a plan would reserve to take these shapes

# Image models often need multiples of their total stride, and a known multiple makes for faster kernels.
_MULTIPLES = (32, 8, 1)
_LEAST_BATCH = 8
# A plan may reserve this much, or else this many times what the largest run so far has needed.
FREE_BYTES, SLACK = 32 << 20, 8


class Headroom(NamedTuple):
    """How far a range reaches past the largest size seen.

    Always by some factor, so that growth recompiles only logarithmically often, and to one of a few ends in each
    octave, so that processes share plans.
    """

    least: int
    ends_per_octave: int

    def end(self, size: int, is_batch: bool) -> int:
        step = math.floor(self.ends_per_octave * math.log2(size) + math.log2(1.5)) + 1
        least = min(self.least // _LEAST_BATCH, _LEAST_BATCH) if is_batch else self.least
        return max(math.floor(math.exp2(step / self.ends_per_octave)), least)


_HEADROOMS = [*(Headroom(least, 1) for least in (256, 128, 64, 32, 16)), *(Headroom(1, n) for n in (1, 2, 4, 8, 16))]


@dataclass(frozen=True)
class Seen:
    """The sizes that one axis has had."""

    low: int
    high: int
    divisor: int

    def including(self, size: int) -> "Seen":
        return Seen(min(self.low, size), max(self.high, size), math.gcd(self.divisor, size))

    def extent(self, headroom: Headroom | None, is_batch: bool) -> int | tuple[int, ...]:
        if self.low == self.high:
            return self.low
        multiple = next(each for each in _MULTIPLES if self.divisor % each == 0)
        if headroom is None:
            return (self.low, self.high, multiple)
        # Rounding down may leave a short axis no room, but then its next size is a good factor larger anyway.
        high = min(headroom.end(self.high, is_batch), MAX_SIZE) // multiple * multiple
        return (min(self.low, multiple), high, multiple)


@dataclass(frozen=True, eq=False)
class History:
    """The shapes that a model's inputs have had. Their ranks do not change."""

    axes: Mapping[str, tuple[Seen, ...]]
    costliest: Shapes

    @staticmethod
    def of(shapes: Shapes) -> "History":
        axes = {name: tuple(Seen(size, size, size) for size in shape) for name, shape in shapes.items()}
        return History(axes, shapes)

    def including(self, shapes: Shapes, cost: Cost) -> "History":
        axes = {name: tuple(map(Seen.including, self.axes[name], shape)) for name, shape in shapes.items()}
        return History(axes, max(self.costliest, shapes, key=cost))

    def extents(self, headroom: Headroom | None = None) -> Extents:
        """Ranges that hold every shape so far."""
        return {
            name: tuple(axis.extent(headroom, at == 0 and len(seen) > 1) for at, axis in enumerate(seen))
            for name, seen in self.axes.items()
        }

    def proposals(self) -> list[Extents]:
        """Ranges with headroom, the widest first."""
        every = list(map(self.extents, _HEADROOMS))
        return [extents for at, extents in enumerate(every) if extents not in every[:at]]

    def affords(self, extents: Extents, cost: Cost) -> bool:
        return cost(largest(extents)) <= max(FREE_BYTES, SLACK * cost(self.costliest))


def largest(extents: Extents) -> Shapes:
    return {name: tuple(axis if isinstance(axis, int) else axis[1] for axis in axes) for name, axes in extents.items()}
