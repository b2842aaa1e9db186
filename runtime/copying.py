"""Large copies on the host. One core cannot fill the bus, so several share them."""

import os
import threading
from functools import cache, partial
from queue import SimpleQueue
from typing import Any

from numpy.typing import NDArray

from vkplan.runtime.teamwork import Helper, Work, share

COPY_THREADS = min(4, os.cpu_count() or 1)
HEAD_START_BYTES = 448 << 10  # what the caller copies while a helper wakes
MIN_SHARE_BYTES = 64 << 10


def copy_flat(destination: NDArray[Any], source: NDArray[Any]) -> None:
    """Copy between one-dimensional arrays of one size and type."""
    shared_bytes = source.nbytes - HEAD_START_BYTES
    threads = min(COPY_THREADS, shared_bytes // MIN_SHARE_BYTES)
    if threads < 2:
        destination[...] = source
        return

    def part(start: int, end: int | None) -> Work:
        return partial(destination[start:end].__setitem__, ..., source[start:end])

    step = shared_bytes // threads // source.itemsize // 64 * 64
    others = [(_helper(number), part(number * step, (number + 1) * step)) for number in range(threads - 1)]
    share(part(len(others) * step, None), others)


@cache
def _helper(number: int) -> Helper:
    """A bare queue, since waking and waiting through an executor's futures takes as long as copying a megabyte."""
    queue: SimpleQueue[Work] = SimpleQueue()

    def serve() -> None:
        while True:
            queue.get()()

    threading.Thread(target=serve, name=f"vkplan-copy-{number}", daemon=True).start()
    return queue.put
