"""A constant's bytes as they lie on the device."""

import numpy as np

from vkplan.compiler.ir.dense_copy import dense_copy
from vkplan.compiler.ir.values import Value


def stored_bytes(value: Value) -> memoryview:
    """Without a copy, where the constant is in that form already."""
    assert value.data is not None
    layout, data = value.stored, np.atleast_1d(value.data)
    data = np.moveaxis(data, layout.inner, -1)
    if extra := -data.shape[-1] % layout.elempack:
        padded = np.zeros((*data.shape[:-1], data.shape[-1] + extra), layout.format.numpy)
        padded[..., :-extra] = data
        data = padded
    if data.dtype != layout.format.numpy or not data.flags.c_contiguous:
        data = dense_copy(data, layout.format.numpy)
    raw = data.ravel().view(np.uint8)
    if layout.bits < 8:
        groups = np.pad(raw & (1 << layout.bits) - 1, (0, -len(raw) % (8 // layout.bits))).reshape(-1, 8 // layout.bits)
        raw = np.bitwise_or.reduce(groups << np.arange(0, 8, layout.bits, dtype=np.uint8), axis=1)
    return raw.data
