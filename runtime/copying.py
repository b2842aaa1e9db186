"""Large copies on the host. One core cannot fill the bus, so several share them."""

import os
import threading
from functools import cache
from queue import SimpleQueue
from typing import Any, TypeAlias

from numpy.typing import NDArray

COPY_THREADS = min(4, os.cpu_count() or 1)
HEAD_START_BYTES = 448 << 10  # what the caller copies while a helper wakes
MIN_SHARE_BYTES = 64 << 10

# Waking and waiting through an executor's futures takes as long as copying a megabyte, so a part has a bare lock.
_Part: TypeAlias = "tuple[NDArray[Any], NDArray[Any], threading.Lock, list[bool]]"


def copy_flat(destination: NDArray[Any], source: NDArray[Any]) -> None:
    """Copy between one-dimensional arrays of one size and type."""
    shared_bytes = source.nbytes - HEAD_START_BYTES
    threads = min(COPY_THREADS, shared_bytes // MIN_SHARE_BYTES)
    if threads < 2:
        destination[...] = source
        return
    step = shared_bytes // threads // source.itemsize // 64 * 64
    parts: list[_Part] = []
    try:
        for number in range(threads - 1):
            busy, span, queue = threading.Lock(), slice(number * step, (number + 1) * step), _helper(number)
            busy.acquire()
            part: _Part = (destination[span], source[span], busy, [])
            queue.put(part)
            parts.append(part)
        destination[len(parts) * step :] = source[len(parts) * step :]
        _wait(parts)
    except BaseException:
        _wait(parts)  # the memory may be freed next
        raise


def _wait(parts: list[_Part]) -> None:
    for _, _, busy, done in parts:
        if not done:
            busy.acquire()


@cache
def _helper(number: int) -> SimpleQueue[_Part]:
    queue: SimpleQueue[_Part] = SimpleQueue()

    def serve() -> None:
        while True:
            _copy(*queue.get())

    threading.Thread(target=serve, name=f"vkplan-copy-{number}", daemon=True).start()
    return queue


def _copy(destination: NDArray[Any], source: NDArray[Any], busy: threading.Lock, done: list[bool]) -> None:
    try:
        destination[...] = source
    finally:
        done.append(True)
        busy.release()
