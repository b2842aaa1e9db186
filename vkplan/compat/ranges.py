"""From the sizes that an application has used to the ranges that a plan should serve."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from vkplan.request.checks import MAX_SIZE

Shapes: TypeAlias = Mapping[str, tuple[int, ...]]  # of a run. For pinned integers, their values
Extents: TypeAlias = Mapping[str, tuple[int | tuple[int, ...], ...]]
Axis: TypeAlias = tuple[str, int]  # an input, and a place among its sizes
Cost: TypeAlias = Callable[[Shapes], float]  # the bytes that a plan would reserve to take these sizes

# Image models often need multiples of their total stride, and a known multiple makes for faster kernels.
_MULTIPLES = (32, 8, 1)
_LEAST_BATCH = 8


class Headroom(NamedTuple):
    """How far a range reaches past the largest size seen.

    Always by some factor, so that growth recompiles only logarithmically often, and to one of a few ends in each
    octave, so that processes share plans.
    """

    least: int
    ends_per_octave: int

    def end(self, size: int, is_batch: bool) -> int:
        step = math.floor(self.ends_per_octave * math.log2(max(size, 1)) + math.log2(1.5)) + 1
        least = self.least
        if is_batch:  # one that has outgrown a small batch may well be a length
            least = min(least // _LEAST_BATCH, _LEAST_BATCH) if size <= _LEAST_BATCH else least // 4
        return max(math.floor(math.exp2(step / self.ends_per_octave)), least)


AMPLE = [*(Headroom(least, 1) for least in (256, 128, 64, 32, 16)), *(Headroom(1, n) for n in (1, 2, 4))]
SCANT = [Headroom(1, 1 << n) for n in range(3, 12)]  # for many axes at once, or just below a limit


class Seen(NamedTuple):
    """The sizes that one axis has had."""

    low: int
    high: int
    divisor: int
    varies: bool = False  # in this history or another

    def including(self, size: int) -> "Seen":
        varies = self.varies or size != self.low
        return Seen(min(self.low, size), max(self.high, size), math.gcd(self.divisor, size), varies)

    def extent(self, headroom: Headroom | None, is_batch: bool, least: int) -> int | tuple[int, ...]:
        if not self.varies:
            return self.low
        multiple = next(each for each in _MULTIPLES if self.divisor % each == 0)
        low, high = self.low, self.high
        if headroom:
            # Rounding down may leave a short axis no room, but then its next size is a good factor larger anyway.
            low, high = min(low, max(multiple, least)), min(headroom.end(high, is_batch), MAX_SIZE)
        high = max(high // multiple * multiple, self.high)
        return (low, high, multiple) if low < high else low


@dataclass(frozen=True)
class History:
    """The sizes that a plan was made for."""

    axes: Mapping[str, tuple[Seen, ...]]
    costliest: Shapes
    length: int = 1

    @staticmethod
    def of(sizes: Shapes) -> "History":
        return History({name: tuple(Seen(n, n, n) for n in each) for name, each in sizes.items()}, sizes)

    def including(self, sizes: Shapes, cost: Cost) -> "History":
        axes = {name: tuple(map(Seen.including, self.axes[name], each)) for name, each in sizes.items()}
        return History(axes, max(self.costliest, sizes, key=cost), self.length + 1)

    def beside(self, others: Iterable["History"]) -> "History":
        """Expecting the axes to vary as they did there, though not to be as large."""
        axes = dict(self.axes)
        for other in others:
            for name, ours in axes.items():
                both = (theirs.including(each.high) for theirs, each in zip(other.axes[name], ours, strict=True))
                axes[name] = tuple(
                    Seen(min(a.low, b.low), a.high, math.gcd(a.divisor, b.divisor), a.varies or b.varies)
                    for a, b in zip(ours, both, strict=True)
                )
        return replace(self, axes=axes)

    def seen(self) -> Iterator[tuple[Axis, Seen]]:
        return (((name, at), each) for name, axes in self.axes.items() for at, each in enumerate(axes))

    def extents(self, headroom: Headroom | None = None, least: int = 1, pinned: Collection[str] = ()) -> Extents:
        """Ranges that hold every size so far. With headroom they reach down to `least` too."""
        return {
            name: tuple(
                axis.extent(headroom, at == 0 and len(seen) > 1 and name not in pinned, least)
                for at, axis in enumerate(seen)
            )
            for name, seen in self.axes.items()
        }


def largest(extents: Extents) -> Shapes:
    return {name: tuple(axis if isinstance(axis, int) else axis[1] for axis in axes) for name, axes in extents.items()}
