"""A constant's bytes as they lie on the device, and the way back from those."""

import numpy as np

from vkplan.compiler.ir.dense_copy import dense_copy
from vkplan.compiler.ir.dtypes import Array
from vkplan.compiler.ir.moves import moved_back
from vkplan.compiler.ir.quantised import WORD_BITS
from vkplan.compiler.ir.values import Value
from vkplan.runtime.format.packing import Move, Packing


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
    return _joined(data, layout.bits)


def packing_of(value: Value) -> Packing:
    """What the passes did to the constant's order, and then its layout."""
    assert value.data is not None
    layout, shape = value.stored, np.atleast_1d(value.data).shape
    laid_out = Move(shape, tuple(map(int, layout.padded(shape))), tuple(layout.order(len(shape))))
    earlier = value.packing or Packing(layout.bits, ())
    bits = min(earlier.bits, WORD_BITS)
    return Packing(bits, earlier.narrowed(bits).moves + Packing(layout.bits, (laid_out,)).narrowed(bits).moves)


def unpacked(data: bytes | memoryview, packing: Packing) -> memoryview | None:
    """The tensor in its own order, or None if the moves do not account for all that is in the data."""
    elements = _parted(data, packing.bits)[: packing.padded_count]
    nonzero = np.count_nonzero(elements)
    for move in reversed(packing.moves):
        elements = moved_back(elements, move)
    return _joined(elements, packing.bits) if np.count_nonzero(elements) == nonzero else None


def _joined(elements: Array, bits: int) -> memoryview:
    raw = elements.ravel().view(np.uint8)
    if bits < 8:
        groups = np.pad(raw & (1 << bits) - 1, (0, -len(raw) % (8 // bits))).reshape(-1, 8 // bits)
        raw = groups[:, 0].copy()
        for place in range(1, 8 // bits):
            raw |= groups[:, place] << place * bits
    return raw.data


def _parted(data: bytes | memoryview, bits: int) -> Array:
    if bits >= 8:
        return np.frombuffer(data, f"<u{bits // 8}")
    raw = np.frombuffer(data, np.uint8)
    return np.stack([raw >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)], axis=1).ravel()
