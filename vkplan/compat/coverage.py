"""Which runs a plan serves."""

import hashlib
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from operator import contains
from typing import TypeAlias

from vkplan.compat.ranges import Axis, Extents, Shapes
from vkplan.runtime.memory import Array
from vkplan.runtime.signature import Tensor
from vkplan.runtime.tensors import DeviceTensor
from vkplan.samples import sizes_of

Feeds: TypeAlias = Mapping[str, Tensor | None]  # None for an optional input that is absent
Form: TypeAlias = Mapping[str, str]  # for each input, all about it that no range can cover

_LONGEST_SHAPE = 8


def on_host(value: Tensor) -> Array:
    return value.numpy() if isinstance(value, DeviceTensor) else value


def is_like_a_shape(value: Tensor) -> bool:
    return len(value.shape) <= 1 and math.prod(value.shape) <= _LONGEST_SHAPE


def measured(feeds: Feeds, pinned: Collection[str]) -> tuple[Form, Shapes]:
    """An input's sizes are its shape. Those of a few pinned integers are their values, since they decide shapes."""
    form, sizes = {}, {}
    for name, value in feeds.items():
        if value is None:
            form[name] = "absent"
        elif name not in pinned:
            form[name], sizes[name] = f"rank {len(value.shape)}", value.shape
        elif value.dtype.kind in "iu" and is_like_a_shape(value):
            form[name], sizes[name] = f"integers {value.shape}", tuple(on_host(value).ravel().tolist())
        else:
            form[name] = f"{value.shape} {hashlib.sha256(on_host(value).tobytes()).hexdigest()}"
    return form, sizes


@dataclass(frozen=True)
class Coverage:
    pinned: Collection[str]
    form: Form
    extents: Extents

    @cached_property
    def _allowed(self) -> dict[str, tuple[range, ...]]:
        return {name: tuple(map(sizes_of, axes)) for name, axes in self.extents.items()}

    @property
    def ranged(self) -> list[Axis]:
        return [
            (name, at) for name, axes in self.extents.items() for at, axis in enumerate(axes) if isinstance(axis, tuple)
        ]

    def serves(self, feeds: Feeds) -> bool:
        form, sizes = measured(feeds, self.pinned)
        return form == self.form and all(all(map(contains, axes, sizes[name])) for name, axes in self._allowed.items())

    def includes(self, other: "Coverage") -> bool:
        def ends() -> Iterator[bool]:
            for name, axes in self._allowed.items():
                for ours, theirs in zip(axes, other._allowed[name], strict=True):
                    yield all(size in ours for size in (*theirs[:2], theirs[-1]))

        return self.form == other.form and all(ends())
