"""Time vkplan and its peers on this machine's GPU, and check each output against PyTorch's fp32 answer.

Every pair of engine and workload gets a process of its own. A batch of them converts, compiles and loads in parallel;
when all are ready, they are timed one at a time while the others sleep. A peer that is missing or fails gets a row that
says so.
"""

import functools
import json
import os
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import click
import numpy as np

sys.path.insert(0, str(Path(__file__).parent))

from engines import ENGINES, Case, NotApplicable
from harness import HELD_OUT, SUITE, WORK, Row, export_all, median_ms, model_path, processes, record, relative_error

READY = "ready"


def gpu_facts() -> Row:
    """The card and its clock right now, where NVIDIA's library can tell."""
    with suppress(Exception):
        import pynvml

        pynvml.nvmlInit()
        gpu = pynvml.nvmlDeviceGetHandleByIndex(0)
        return {"gpu": pynvml.nvmlDeviceGetName(gpu), "mhz": pynvml.nvmlDeviceGetClockInfo(gpu, pynvml.NVML_CLOCK_SM)}
    return {}


def work(parent: Connection, engine: str, workload: str, seconds: float, options: dict[str, Any], log: Path) -> None:
    """A worker's life: set up, send READY, wait for the word, measure, and send the result."""
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    os.chdir(log.parent)

    @functools.cache  # only the first call waits
    def wait_for_gpu() -> None:
        parent.send(READY)
        parent.recv()

    try:
        x, expected = (np.load(model_path(workload).with_name(name)) for name in ("x.npy", "y.npy"))
        case = Case(workload, x, seconds, options, wait_for_gpu)
        with ENGINES[engine](case) as run:
            wait_for_gpu()
            error = relative_error(run(), expected)
            parent.send({"ms": median_ms(run, seconds), "error": error} | gpu_facts() | case.facts)
    except NotApplicable as reason:
        parent.send({"skipped": str(reason)})
    except Exception as error:
        traceback.print_exc()
        parent.send({"failed": f"{type(error).__name__}: {error}"[:300], "log": str(log)})


class Worker:
    def __init__(self, engine: str, workload: str, seconds: float, options: dict[str, Any]) -> None:
        self.names = {"workload": workload, "engine": engine}
        self.log = Path(tempfile.mkdtemp(prefix=f"{engine}-{workload}-", dir=WORK), "log.txt")
        self.pipe, child = processes.Pipe()
        self.process = processes.Process(target=work, args=(child, engine, workload, seconds, options, self.log))
        self.process.start()
        child.close()

    def receive(self, deadline: float) -> Row | str:
        try:
            if self.pipe.poll(max(deadline - time.monotonic(), 0)):
                return self.pipe.recv()
            self.process.kill()
            return {"failed": "timed out", "log": str(self.log)}
        except (EOFError, ConnectionError):
            self.process.join()
            return {"failed": f"crashed with exit code {self.process.exitcode}", "log": str(self.log)}

    def measure(self, timeout: float) -> Row:
        with suppress(ConnectionError):  # `receive` reports the crash
            self.pipe.send(None)
        return self.receive(time.monotonic() + timeout)

    def finish(self, result: Row, output: Path) -> None:
        record(output, self.names | result)
        self.process.join(10)
        self.process.kill()
        for file in self.log.parent.iterdir():  # converted models are large
            if file.is_file() and file != self.log:
                file.unlink()


def run_batch(workers: list[Worker], timeout: float, output: Path) -> None:
    deadline, ready = time.monotonic() + timeout, []
    try:
        for worker in workers:
            if (message := worker.receive(deadline)) == READY:
                ready.append(worker)
            else:
                worker.finish(message, output)
        for worker in ready:
            worker.finish(worker.measure(timeout), output)
    finally:
        for worker in workers:
            worker.process.kill()


def choice_of(groups: dict[str, tuple[str, ...]]) -> dict[str, Any]:
    """Settings for an option that takes names, or the names of groups, separated by commas."""
    known = {name: (name,) for group in groups.values() for name in group} | groups

    def parse(_context: click.Context, _option: click.Parameter, text: str) -> list[str]:
        if unknown := [word for word in text.split(",") if word not in known]:
            raise click.BadParameter(f"{', '.join(unknown)} is not one of {', '.join(known)}")
        return list(dict.fromkeys(name for word in text.split(",") for name in known[word]))

    return {"callback": parse, "default": next(iter(groups)), "help": f"Any of: {', '.join(known)}."}


def engines_named(*prefixes: str) -> tuple[str, ...]:
    return tuple(engine for engine in ENGINES if engine.startswith(prefixes))


ENGINE_GROUPS = {"all": tuple(ENGINES), "vkplan": engines_named("vkplan"), "vulkan-peers": engines_named("ncnn", "ort")}


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("-w", "--workloads", **choice_of({"suite": SUITE, "held-out": HELD_OUT}))
@click.option("-e", "--engines", **choice_of(ENGINE_GROUPS))
@click.option("-s", "--seconds", default=1.0, help="The length of each timing, and of its warm-up.")
@click.option("-j", "--jobs", type=click.IntRange(1), default=os.cpu_count(), help="The size of a batch.")
@click.option("--timeout", default=600.0, help="Seconds allowed for a batch's set-up, and for each timing.")
@click.option("--compile-options", type=json.loads, default="{}", metavar="JSON", help="Passed to vkplan.compile.")
@click.option("-o", "--output", type=click.Path(path_type=Path), default="build/compare.jsonl", help="Appended to.")
def main(
    workloads: list[str],
    engines: list[str],
    seconds: float,
    jobs: int,
    timeout: float,
    compile_options: dict[str, Any],
    output: Path,
) -> None:
    WORK.mkdir(exist_ok=True)
    export_all((workload, {}) for workload in workloads)
    pairs = [(engine, workload) for engine in engines for workload in workloads]
    for start in range(0, len(pairs), jobs):
        run_batch([Worker(*pair, seconds, compile_options) for pair in pairs[start : start + jobs]], timeout, output)
    click.echo(f"For the table and chart: python {Path(__file__).with_name('report.py')} {output}")


if __name__ == "__main__":
    main()
