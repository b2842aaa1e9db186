"""What the user asked of the passes and the kernels."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from vkplan.runtime.format.target import PORTABLE, Target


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
    prices_all: bool = True  # or only the schedules that may be the best guess
    also_prices: tuple[object, ...] = ()  # the fields of one more schedule
