"""How far a tensor is from the right answer."""

import math

import numpy as np

from vkplan.runtime.memory import Array

HALF_MAX, HALF_TINY = float(np.finfo(np.float16).max), float(np.finfo(np.float16).smallest_normal)
TOLERANCES = {"fp32": 1e-4, "fp16": 2e-2}


def is_float(array: Array) -> bool:
    return "float" in array.dtype.name


def error_of(actual: Array, expected: Array) -> float:
    """Relative L2 for floats, and the share of wrong elements for the rest. A wrong shape, NaN or infinity is inf."""
    if actual.shape != expected.shape:
        return math.inf
    if not is_float(expected):
        return np.count_nonzero(actual != expected) / max(expected.size, 1)
    ours, theirs = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(theirs)
    if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True) or not np.isfinite(ours[finite]).all():
        return math.inf
    ours, theirs = ours[finite], theirs[finite]
    unit = np.abs(theirs).max(initial=0) or 1.0  # so that no square overflows; against all zeros the error is absolute
    with np.errstate(over="ignore"):
        return float(np.linalg.norm(ours / unit - theirs / unit) / (np.linalg.norm(theirs / unit) or 1.0))


def peak_of(array: Array) -> float:
    """The largest finite magnitude."""
    values = np.abs(array.astype(np.float64))
    return float(values.max(initial=0, where=np.isfinite(values)))
