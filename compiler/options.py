"""What the user asked of a compilation."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from vkplan.runtime.target import PORTABLE, Target

# A size, or a range as (low, high) or (low, high, multiple).
Extent: TypeAlias = int | tuple[int, ...]


@dataclass(frozen=True)
class Bindings:
    """What the model leaves open."""

    shapes: Mapping[str, tuple[Extent, ...]] = field(default_factory=dict)  # by input
    # By dimension name. A range under a tensor's name bounds that tensor's size where it depends on the data.
    dims: Mapping[str, Extent] = field(default_factory=dict)
    constants: Mapping[str, Any] = field(default_factory=dict)  # inputs pinned to a value
    seed: int = 0  # for random operators that give none


@dataclass(frozen=True)
class Options:
    """Everything that a pass may consult besides the graph."""

    target: Target = PORTABLE
    precision: Literal["fp32", "fp16"] = "fp32"
    storage: Literal["auto", "buffer", "image"] = "auto"
    elempack: Literal["auto", 1, 4, 8] = "auto"
    algorithms: frozenset[str] = frozenset()  # used wherever they are legal
    keep_fp32: frozenset[str] = frozenset()  # ONNX nodes that fp16 must leave alone
    tune_for: Mapping[str, int] = field(default_factory=dict)  # the usual value of a symbol, by name
