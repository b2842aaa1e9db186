"""Reading a large file where the system's cache holds it, so that the process has no copy of its own."""

import mmap
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

MIN_MAPPED_BYTES = 4 << 20  # less is as quick to read


class _Mapping(mmap.mmap):
    """Read-only, so its pages can be dropped at any time. Those of a caller's mapping may hold the only copy."""


def contents_of(file: BinaryIO) -> memoryview:
    """All of a file's bytes. A mapping lasts for as long as any view of it."""
    if os.fstat(file.fileno()).st_size >= MIN_MAPPED_BYTES:
        with suppress(OSError):  # some file systems cannot map
            return memoryview(_Mapping(file.fileno(), 0, access=mmap.ACCESS_READ))
    return memoryview(file.read())


def bytes_of(data: bytes | memoryview) -> NDArray[np.uint8]:
    return np.frombuffer(data, np.uint8)


def pieces(data: NDArray[Any], length: int) -> Iterator[tuple[int, NDArray[Any]]]:
    """Pieces along the first axis, and their starts. A mapped one leaves the process's memory once it has been used."""
    mapping = _mapping_behind(data)
    for start in range(0, len(data), length):
        piece = data[start : start + length]
        yield start, piece
        if mapping is not None and hasattr(mmap, "MADV_DONTNEED"):  # Windows trims such pages by itself
            offset = piece.ctypes.data - bytes_of(memoryview(mapping)).ctypes.data
            before = offset % mmap.PAGESIZE
            with suppress(OSError):  # refused where the process locks its memory
                mapping.madvise(mmap.MADV_DONTNEED, offset - before, before + piece.nbytes)


def _mapping_behind(owner: object) -> _Mapping | None:
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
    return owner if isinstance(owner, _Mapping) else None
