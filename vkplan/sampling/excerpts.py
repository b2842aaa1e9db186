"""The parts of a sample's inputs and outputs that a plan holds."""

import math
from itertools import count

import numpy as np

from vkplan.runtime.format.records import Given
from vkplan.runtime.memory import Array

INPUT_BYTES = 64 << 10  # of each input
OUTPUT_ELEMENTS = 4096  # of all the outputs together
LEAST_OUTPUT_ELEMENTS = 256  # of each, however many there are


def whole(name: str, array: Array) -> Given:
    return Given(name, array.shape, array.tobytes())


def excerpt(name: str, array: Array) -> Given:
    """The most varied band of a large input, since a picture's first rows are often blank."""
    may_be_indices = array.dtype.kind in "iu" and array.itemsize > 1  # which must not repeat in a scatter
    if array.nbytes <= INPUT_BYTES or may_be_indices:
        return whole(name, array)
    room = INPUT_BYTES // array.itemsize
    # Whole rows keep their meaning. Their number divides no axis, or channels would come out equal and hide a mix-up.
    axis = next(at for at in range(1, array.ndim + 1) if 8 * math.prod(array.shape[at:]) <= room)
    row, height = math.prod(array.shape[axis:]), math.prod(array.shape[:axis])
    length = row * next(rows for rows in range(room // row, 0, -1) if math.gcd(rows, height) == 1)
    bands = array.reshape(-1)[: array.size // length * length].reshape(-1, length)
    return Given(name, array.shape, max(bands, key=_variety).tobytes())


def _variety(band: Array) -> float:
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.abs(np.diff(band.astype(np.float64))), posinf=0).sum())


def stride_for(size: int, outputs: int) -> int:
    """One that shares no factor with the size, and so does not keep to some of the columns or channels."""
    least = math.ceil(size / max(OUTPUT_ELEMENTS // outputs, LEAST_OUTPUT_ELEMENTS))
    return next(stride for stride in count(max(least, 1)) if math.gcd(stride, size) == 1)
