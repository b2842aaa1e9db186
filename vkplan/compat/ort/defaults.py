"""What holds for every session of the process."""

from dataclasses import dataclass
from typing import Literal

WARNING, ERROR, FATAL = 2, 3, 4  # of onnxruntime's severities, which start at 0


@dataclass
class Defaults:
    is_patched: bool = False
    # The options of `patch_onnxruntime`.
    device: int | str | None = None
    precision: Literal["fp32", "fp16"] = "fp32"
    keep_fp32: tuple[str, ...] = ()
    tune: bool = False
    providers: tuple[str, ...] = ()
    # What onnxruntime's own functions set.
    seed: int = 0
    severity: int = WARNING


DEFAULTS = Defaults()
