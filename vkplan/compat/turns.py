"""Processes that share a cache take turns to compile a model, so that the later ones find the plan made."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from vkplan.runtime.cache import cache_folder

MOST_SECONDS = 300  # the other process may have been stopped
_POLL_SECONDS = 0.05


@contextmanager
def turn_to_compile(family: str, on_waiting: Callable[[], None]) -> Iterator[None]:
    """A turn only saves work. Where no lock can be had, as on Windows, the block runs without one."""
    path, deadline = cache_folder() / "locks" / family, time.monotonic() + MOST_SECONDS
    with ExitStack() as held:
        with suppress(OSError):
            while not _try_lock(path, held) and time.monotonic() < deadline:
                on_waiting()
                time.sleep(_POLL_SECONDS)
        yield


def _try_lock(path: Path, held: ExitStack) -> bool:
    """The system releases the lock of a process that dies."""
    if sys.platform != "win32":
        import fcntl

        path.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as opened:
            file = opened.enter_context(open(path, "ab"))
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if not os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    return False  # its last holder removed this file
            except (BlockingIOError, FileNotFoundError):
                return False
            held.push(opened.pop_all())
            held.callback(_remove, path)  # which also frees it of any forked child that has the file open
    return True


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
