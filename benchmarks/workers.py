"""A process for each pair of engine and workload. They prepare side by side, and are timed one at a time."""

import functools
import os
import tempfile
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
from engines import ENGINES, WITHOUT_ONNX, Case, NotApplicable, Settings
from harness import WORK, Row, exported, gpu_facts, median_ms, model_path, processes, record, relative_error

READY = "ready"


def work(parent: Connection, engine: str, workload: str, settings: Settings, log: Path) -> None:
    """A worker's life: set up, send READY, wait for the word, measure, and send the result."""
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    os.chdir(log.parent)
    start = time.perf_counter()

    @functools.cache  # only the first call waits
    def wait_for_gpu() -> None:
        case.facts["prepare_s"] = round(time.perf_counter() - start, 1)
        parent.send(READY)
        parent.recv()

    case = Case(workload, settings, wait_for_gpu)
    try:
        with ENGINES[engine](case) as run:
            wait_for_gpu()
            timed = {"ms": median_ms(run, settings.seconds)} | gpu_facts()
            error = relative_error(case.to_array(run()), np.load(model_path(workload).with_name("y.npy")))
            parent.send(timed | {"error": error} | case.facts)
    except NotApplicable as reason:
        parent.send({"skipped": str(reason)})
    except Exception as error:
        traceback.print_exc()
        parent.send({"failed": f"{type(error).__name__}: {error}"[:300], "log": str(log)})


class Worker:
    def __init__(self, engine: str, workload: str, settings: Settings) -> None:
        self.names = {"workload": workload, "engine": engine, "on_device": settings.on_device}
        self.log = Path(tempfile.mkdtemp(prefix=f"{engine}-{workload}-", dir=WORK), "log.txt")
        self.pipe, child = processes.Pipe()
        self.process = processes.Process(target=work, args=(child, engine, workload, settings, self.log))
        self.process.start()
        child.close()

    def receive(self, deadline: float) -> Row | str:
        try:
            if self.pipe.poll(max(deadline - time.monotonic(), 0)):
                return self.pipe.recv()
            return {"failed": "timed out", "log": str(self.log)}
        except (EOFError, ConnectionError):
            self.process.join(10)
            return {"failed": f"crashed with exit code {self.process.exitcode}", "log": str(self.log)}

    def measure(self, timeout: float) -> Row:
        with suppress(ConnectionError):  # `receive` reports the crash
            self.pipe.send(None)
        return self.receive(time.monotonic() + timeout)

    def finish(self, result: Row, output: Path) -> None:
        self.process.kill()  # PyTorch takes seconds to leave by itself
        record(output, self.names | result)

    def clear_away(self) -> None:
        self.process.join(10)
        for file in self.log.parent.iterdir():  # converted models are large
            if file.is_file() and file != self.log:
                file.unlink()


def run_batch(
    pairs: list[tuple[str, str]], settings: Settings, to_prepare: float, to_time: float, output: Path
) -> None:
    """Record a row for each (engine, workload). The limits are in seconds: for all to prepare, and for each timing."""
    WORK.mkdir(exist_ok=True)
    deadline, workers, ready = time.monotonic() + to_prepare, {}, []
    try:
        workers |= {pair: Worker(*pair, settings) for pair in pairs if pair[0] in WITHOUT_ONNX}
        for name, _ in exported([(name, {}) for name in dict.fromkeys(name for _, name in pairs)], deadline):
            workers |= {pair: Worker(*pair, settings) for pair in pairs if pair[1] == name and pair not in workers}
        for pair in pairs:
            worker = workers[pair]
            if not model_path(pair[1]).exists():
                worker.finish({"failed": "the workload was not exported"}, output)
            elif (message := worker.receive(deadline)) == READY:
                ready.append(worker)
            else:
                worker.finish(message, output)
        for worker in ready:
            worker.finish(worker.measure(to_time), output)
    finally:
        for worker in workers.values():
            worker.process.kill()
        for worker in workers.values():
            worker.clear_away()
