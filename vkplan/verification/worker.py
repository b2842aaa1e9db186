"""A process to call a driver in. One that crashes, hangs or stays lost then takes only one call with it."""

import logging
import multiprocessing
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self, TypeVar

from vkplan.runtime.format.errors import Error

Result = TypeVar("Result")


class CallFailed(Error):
    """The function raised, or its process died or ran out of time."""


class Worker:
    """The process starts at the first call, and again after each that fails."""

    def __init__(self, seconds_a_call: float) -> None:
        self._seconds = seconds_a_call
        self._process: Any = None

    def call(self, function: Callable[..., Result], *arguments: object) -> Result:
        if self._process is None:
            self._start()
        try:
            self._pipe.send((function, arguments))
            if self._pipe.poll(self._seconds):
                result: Result
                result, trouble = self._pipe.recv()
            else:
                trouble = f"no answer came in {self._seconds:g} s"
        except (EOFError, OSError):
            self._process.join(self._seconds)
            trouble = f"the process crashed, with exit code {self._process.exitcode}"
        if trouble is None:
            return result
        self.stop()
        raise CallFailed(trouble)

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")  # Vulkan does not survive a fork
        self._pipe, far_end = context.Pipe()
        process = context.Process(target=_serve, args=(far_end,), daemon=True)
        with far_end:
            process.start()
        self._process = process

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join(self._seconds)
            self._pipe.close()
            self._process = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


def _serve(pipe: Any) -> None:
    # The parent answers an interrupt, and does the talking.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    logging.getLogger("vkplan").setLevel(logging.ERROR)
    with suppress(EOFError, OSError):  # the parent has gone
        while True:
            function, arguments = pipe.recv()
            answer: tuple[object, str | None]
            try:
                answer = function(*arguments), None
            except Exception as error:
                answer = None, str(error) if isinstance(error, Error) else f"{error!r:.500}"
            pipe.send(answer)
