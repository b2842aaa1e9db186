"""The file that `enable_profiling` asks for."""

import json
import os
import threading
import time
from pathlib import Path

from vkplan.runtime.format.errors import Error


class Trace:
    """An event for each run, in Chrome's format. Fused kernels have no time for each node."""

    def __init__(self, prefix: str) -> None:
        self.start_ns = time.time_ns()
        stamp = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{self.start_ns // 1000 % 1_000_000:06}"
        self._path = f"{prefix}_{stamp}.json"
        self._events: list[dict[str, object]] = []

    def add_run(self, start_ns: int) -> None:
        times = {"ts": (start_ns - self.start_ns) // 1000, "dur": (time.time_ns() - start_ns) // 1000}
        thread = {"pid": os.getpid(), "tid": threading.get_native_id()}
        self._events.append({"cat": "Session", "name": "model_run", "ph": "X", "args": {}, **thread, **times})

    def write(self) -> str:
        try:
            Path(self._path).write_text(json.dumps(self._events), encoding="utf-8")
        except OSError as error:
            raise Error(f"cannot write the profile '{self._path}': {error.strerror}") from error
        return self._path
