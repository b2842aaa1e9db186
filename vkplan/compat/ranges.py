"""From the sizes that an application has used to the ranges that a plan should serve."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from vkplan.request.checks import MAX_SIZE

Shapes: TypeAlias = Mapping[str, tuple[int, ...]]
Extents: TypeAlias = Mapping[str, tuple[int | tuple[int, ...], ...]]

# Image models often need multiples of their total stride, and a known multiple makes for faster kernels.
_MULTIPLES = (32, 8, 1)
_LEAST_BATCH, _LEAST_LENGTH = 8, 256


@dataclass(frozen=True)
class Seen:
    """The sizes that one axis has had."""

    low: int
    high: int
    divisor: int

    def including(self, size: int) -> "Seen":
        return Seen(min(self.low, size), max(self.high, size), math.gcd(self.divisor, size))

    def extent(self, generous: bool, is_batch: bool) -> int | tuple[int, ...]:
        """A generous range ends at a power of two: growth then recompiles rarely, and processes share plans."""
        if self.low == self.high:
            return self.low
        multiple = next(each for each in _MULTIPLES if self.divisor % each == 0)
        if not generous:
            return (self.low, self.high, multiple)
        high = max(1 << (self.high * 3 // 2).bit_length(), _LEAST_BATCH if is_batch else _LEAST_LENGTH)
        return (min(self.low, multiple), min(high, MAX_SIZE // multiple * multiple), multiple)


@dataclass(frozen=True)
class History:
    """The shapes that a model's inputs have had. Their ranks do not change."""

    axes: Mapping[str, tuple[Seen, ...]]

    @staticmethod
    def of(shapes: Shapes) -> "History":
        return History({name: tuple(Seen(size, size, size) for size in shape) for name, shape in shapes.items()})

    def including(self, shapes: Shapes) -> "History":
        return History({name: tuple(map(Seen.including, self.axes[name], shape)) for name, shape in shapes.items()})

    def proposals(self) -> Iterator[Extents]:
        """Ranges that hold every shape so far: generous ones, then just enough."""
        for generous in (True, False):
            yield {
                name: tuple(axis.extent(generous, at == 0 and len(seen) > 1) for at, axis in enumerate(seen))
                for name, seen in self.axes.items()
            }
