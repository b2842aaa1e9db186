"""Copying large weights into another order or type."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from vkplan.compiler.ir.dtypes import Array
from vkplan.runtime.teamwork import spread, threads_for

TILE_BYTES = 128 << 10  # a tile and its copy stay in a core's cache


def dense_copy(source: Array, dtype: np.dtype[Any]) -> Array:
    """As `source.astype(dtype, order="C")`, which transposes on one core, with a cache miss for each element."""
    result = np.empty(source.shape, dtype)
    copy_into(result, source)
    return result


def copy_into(destination: Array, source: Array) -> None:
    """Between arrays of one shape."""
    if source.nbytes <= TILE_BYTES:
        destination[...] = source
        return
    settings = np.geterr()  # each thread has its own

    def copy(part: Array, goal: Array) -> None:
        with np.errstate(**settings):
            if part.strides[-1] == part.itemsize:
                goal[...] = part
                return
            for tile, place in _halved(part, goal, TILE_BYTES):
                # Gathered in the source's own order first: rows that lie a power of two apart evict each other.
                place[...] = tile.astype(goal.dtype, order="K")

    threads = threads_for(source.nbytes)
    spread([partial(copy, *pair) for pair in _halved(source, destination, source.nbytes // threads)], threads)


def _halved(source: Array, destination: Array, most_bytes: int) -> Iterator[tuple[Array, Array]]:
    """Matching parts of both, cut along the longest axis until they are small enough."""
    if source.nbytes <= max(most_bytes, TILE_BYTES):
        yield source, destination
        return
    longest = max(source.shape)
    before = (slice(None),) * source.shape.index(longest)
    for half in (slice(longest // 2), slice(longest // 2, None)):
        yield from _halved(source[*before, half], destination[*before, half], most_bytes)
