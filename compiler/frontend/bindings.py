"""The sizes and values that the user gives for what a model leaves open."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from vkplan.runtime.format.records import Symbol

# A size, or a range as (low, high) or (low, high, multiple).
Extent: TypeAlias = int | tuple[int, ...]


@dataclass(frozen=True)
class Bindings:
    """What the model leaves open."""

    shapes: Mapping[str, tuple[Extent, ...]] = field(default_factory=dict)  # by input
    # By dimension name. A range under a tensor's name bounds that tensor's size where it depends on the data.
    dims: Mapping[str, Extent] = field(default_factory=dict)
    constants: Mapping[str, Any] = field(default_factory=dict)  # inputs pinned to a value
    # For pinned integers, the extent of each value, which takes its place. See `varying_values.py`.
    varying: Mapping[str, tuple[Extent, ...]] = field(default_factory=dict)
    apart: frozenset[tuple[str, int]] = frozenset()  # axes of inputs that have their own size, whatever their name
    seed: int = 0  # for random operators that give none
    state: Literal["auto"] | Mapping[str, str] = field(default_factory=dict)  # by input, the output that follows it
    # Whether a cache that the caller feeds back may have spare rows whatever its declared sizes, as in onnxruntime.
    lenient_caches: bool = False
    # By input and axis: lengths that replace any other, in a graph that is only studied, and so may be of any size.
    opened: Mapping[tuple[str, int], Symbol] = field(default_factory=dict)
