"""Keeping the device busy: it is driven from the calling thread, while others decode ahead and encode behind."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Generic, TypeVar

from vkplan.cli.files.picture import Traits
from vkplan.cli.inputs import Frame
from vkplan.cli.running.jobs import Job
from vkplan.runtime.format.errors import DeviceError, Error
from vkplan.runtime.memory import Array

T = TypeVar("T")
Results = tuple[dict[str, Array], Traits]

_WAITING_BYTES = 1 << 30  # for the files that are read ahead and those being written; but always one of each
_MOST_FILES = min(os.cpu_count() or 1, 8)
_FAULTS_OF_A_FILE = (Error, OSError, MemoryError)


@dataclass(frozen=True)
class Stages:
    read: Callable[[Job], Generator[Frame]]
    compute: Callable[[Job, Frame], dict[str, Array]]
    write: Callable[[Job, Iterable[Results]], None]


def convey(jobs: Iterable[Job], stages: Stages) -> Generator[Job]:
    """Yield the jobs in order, as each is done or has failed. A fault that is not of one file ends them all."""
    waiting = deque(jobs)
    reading: deque[_Passage] = deque()
    writing: deque[_Passage] = deque()
    width = 1
    try:
        while waiting or reading:
            while waiting and len(reading) <= width:
                reading.append(_Passage(waiting.popleft(), stages))
                reading[-1].start()
            reading[0].compute()
            writing.append(reading.popleft())
            if nbytes := writing[-1].frame_bytes:
                width = min(max(_WAITING_BYTES // nbytes, 1), _MOST_FILES)
            while writing and (len(writing) > width or writing[0].has_ended or not reading):
                job = writing[0].outcome()
                writing.popleft()
                yield job
    finally:
        for passage in reading:
            passage.cancel()
        for passage in (*reading, *writing):  # so that each leaves a whole file or none
            passage.join()


class _Cancelled(Exception):
    pass


class _Channel(Generic[T]):
    """Holds one item on its way from one thread to another."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._items: list[T] = []
        self._is_closed = self._is_cancelled = False

    def put(self, item: T) -> None:
        with self._changed:
            self._wait(lambda: not self._items)
            self._items.append(item)
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def cancel(self) -> None:
        with self._changed:
            self._is_cancelled = True
            self._items.clear()
            self._changed.notify_all()

    def __iter__(self) -> Iterator[T]:
        return self

    def __next__(self) -> T:
        with self._changed:
            self._wait(lambda: bool(self._items) or self._is_closed)
            if not self._items:
                raise StopIteration
            self._changed.notify_all()
            return self._items.pop()

    def _wait(self, is_ready: Callable[[], bool]) -> None:
        self._changed.wait_for(lambda: self._is_cancelled or is_ready())
        if self._is_cancelled:
            raise _Cancelled


class _Passage:
    """One job on its way through the stages. The first of them to fail stops the others."""

    def __init__(self, job: Job, stages: Stages) -> None:
        self._job, self._stages = job, stages
        self._frames: _Channel[Frame] = _Channel()
        self._results: _Channel[Results] = _Channel()
        self._endings: list[threading.Event] = []
        self.frame_bytes = 0

    def start(self) -> None:
        if self._job.error:
            self.cancel()
        else:
            self._in_thread(self._read)

    def compute(self) -> None:
        self._guarded(self._compute)
        self._check()

    @property
    def has_ended(self) -> bool:
        return all(ending.is_set() for ending in self._endings)

    def outcome(self) -> Job:
        self.join()
        self._check()
        return self._job

    def cancel(self) -> None:
        self._frames.cancel()
        self._results.cancel()

    def join(self) -> None:
        for ending in self._endings:  # not Thread.join, after whose interruption a live thread counts as ended
            ending.wait()

    def _read(self) -> None:
        with closing(self._stages.read(self._job)) as frames:
            for frame in frames:
                self._frames.put(frame)
        self._frames.close()

    def _compute(self) -> None:
        for frame in self._frames:
            results = self._stages.compute(self._job, frame)
            self.frame_bytes = sum(array.nbytes for array in (*frame.inputs.values(), *results.values()))
            self._results.put((results, frame.traits or Traits()))
            if not self._job.frames:
                self._in_thread(lambda: self._stages.write(self._job, self._results))
            self._job.frames += 1
        self._results.close()

    def _in_thread(self, stage: Callable[[], None]) -> None:
        ending = threading.Event()

        def run() -> None:
            try:
                self._guarded(stage)
            finally:
                ending.set()

        threading.Thread(target=run).start()
        self._endings.append(ending)

    def _guarded(self, stage: Callable[[], None]) -> None:
        try:
            stage()
        except _Cancelled:
            pass
        except Exception as error:
            if not self._job.error or not _is_of_a_file(error):
                # Kept to the end, a traceback would keep the file's pixels.
                self._job.error = _bare(error) if _is_of_a_file(error) else error
            self.cancel()

    def _check(self) -> None:
        if self._job.error and not _is_of_a_file(self._job.error):
            raise self._job.error


def _is_of_a_file(error: BaseException) -> bool:
    return isinstance(error, _FAULTS_OF_A_FILE) and not isinstance(error, DeviceError)


def _bare(error: Exception) -> Error:
    return Error("this machine ran out of memory; try smaller sizes" if isinstance(error, MemoryError) else str(error))
