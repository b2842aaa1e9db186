"""The type, shape and range of an output, over one run or many."""

import math
from typing import Any

import numpy as np

from vkplan.cli.files.arrays import standard
from vkplan.runtime.memory import Array


class Summary:
    def __init__(self, name: str) -> None:
        self._facts: dict[str, Any] = {"name": name}
        self._low, self._high, self._total, self._count = math.inf, -math.inf, 0.0, 0

    def add(self, array: Array) -> None:
        self._facts |= {"dtype": array.dtype.name, "shape": array.shape}
        if not array.size:
            return
        values = standard(array).real
        with np.errstate(all="ignore"):
            self._low = float(np.minimum(self._low, float(values.min())))  # not min, which may drop a NaN
            self._high = float(np.maximum(self._high, float(values.max())))
            self._total += float(values.sum(dtype=np.float64))
        self._count += array.size

    def report(self) -> dict[str, Any]:
        numbers = (self._low, self._total / self._count, self._high) if self._count else (math.nan,) * 3
        return self._facts | dict(zip(("min", "mean", "max"), numbers, strict=True))
