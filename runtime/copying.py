"""Large copies on the host. One core cannot fill the bus, so several share them."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from queue import SimpleQueue
from typing import Any, TypeAlias

from numpy.typing import NDArray

from vkplan.runtime.teamwork import Helper, Work, share, spread

COPY_THREADS = min(4, os.cpu_count() or 1)
HEAD_START_BYTES = 448 << 10  # what the caller copies while a helper wakes
MIN_SHARE_BYTES = 64 << 10
JOB_THREADS = min(16, os.cpu_count() or 1)  # strided copies to fresh pages need more cores to keep up with a GPU
JOB_SHARE_BYTES = 2 << 20  # more leaves cores idle on one tile, and less keeps them waiting for the interpreter

Job: TypeAlias = tuple[Callable[..., object], tuple[NDArray[Any], ...]]  # work on each element of arrays of one shape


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


def do_together(jobs: Sequence[Job]) -> None:
    """No job may write what another touches."""
    threads = min(JOB_THREADS, 1 + sum(arrays[0].nbytes for _, arrays in jobs) // JOB_SHARE_BYTES)
    spread([partial(work, *part) for work, arrays in jobs for part in _shares(arrays)], threads, helper=_helper)


def _shares(arrays: Sequence[NDArray[Any]]) -> Iterator[Sequence[NDArray[Any]]]:
    """Cut along the outermost axes, so that each share lies together."""
    if (nbytes := arrays[0].nbytes) <= JOB_SHARE_BYTES:
        yield arrays
    elif rows := JOB_SHARE_BYTES * (length := len(arrays[0])) // nbytes:
        yield from ([array[start : start + rows] for array in arrays] for start in range(0, length, rows))
    else:
        for row in range(length):
            yield from _shares([array[row] for array in arrays])


@cache
def _helper(number: int) -> Helper:
    """A bare queue, since waking and waiting through an executor's futures takes as long as copying a megabyte."""
    queue: SimpleQueue[Work] = SimpleQueue()

    def serve() -> None:
        while True:
            queue.get()()

    threading.Thread(target=serve, name=f"vkplan-copy-{number}", daemon=True).start()
    return queue.put
