"""Sharing work between threads so that none of it outlasts the call, however often that is interrupted.

The caller frees or reuses what the work touches as soon as it has control again. Joining a thread or waiting for a
future is no protection: Ctrl-C ends either wait, and a second one ends the handler that would wait again.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

Work: TypeAlias = Callable[[], object]
Helper: TypeAlias = Callable[[Work], object]  # has another thread call its argument

BYTES_FOR_A_THREAD = 4 << 20
MOST_READERS = 8  # more only contend for the memory, or for a disk


class _Errand:
    """Work for whichever thread takes its lock first."""

    def __init__(self, work: Work) -> None:
        self.work: Work | None = work
        self.error: Exception | None = None
        self.lock: Any = threading.RLock()

    def attempt(self) -> None:
        if self.lock.acquire(blocking=False):
            try:
                if self.work:
                    self.work()
            except Exception as error:
                self.error = error
            finally:
                self.work = None
                self.lock.release()


def share(own: Work, others: Sequence[tuple[Helper, Work]]) -> None:
    """Do `own` while each helper does its work, and then whatever a helper has not yet started."""
    if not others:
        own()
        return
    helper, work = others[0]
    errand = _Errand(work)
    # This is how a Condition takes its lock back: the standard library's one wait that a signal cannot end. Python
    # runs no signal handler between entering `finally` and that call, so the arguments are made ready here.
    take_back, held_by_us = errand.lock._acquire_restore, (1, threading.get_ident())
    try:
        helper(errand.attempt)
        share(own, others[1:])
    finally:
        take_back(held_by_us)
    unstarted, errand.work = errand.work, None  # a sleeping helper must not keep the work's arrays alive
    if errand.error:
        raise errand.error
    if unstarted:
        unstarted()


def spread(
    jobs: Sequence[Work], threads: int, meanwhile: Work | None = None, helper: Callable[[int], Helper] | None = None
) -> None:
    """Have this many threads take the jobs in turn. The caller is one of them, once it has done `meanwhile`.

    The others are new, unless `helper` gives one by its number.
    """
    waiting = deque(jobs)

    def serve(job: Work | None = None) -> None:
        try:
            while job := job or _next(waiting):
                job()
                job = None
        finally:
            waiting.clear()  # after a failure or an interrupt, the other threads stop too

    helpers = min(threads, len(jobs) + bool(meanwhile)) - 1
    share(lambda: serve(meanwhile), [(helper(number) if helper else _start_thread, serve) for number in range(helpers)])


def threads_for(nbytes: int) -> int:
    """How many are worth starting for one pass over this much memory."""
    return min(1 + nbytes // BYTES_FOR_A_THREAD, MOST_READERS, os.cpu_count() or 1)


def _next(waiting: deque[Work]) -> Work | None:
    with suppress(IndexError):
        return waiting.popleft()
    return None


def _start_thread(work: Work) -> None:
    threading.Thread(target=work, name="vkplan-helper").start()
