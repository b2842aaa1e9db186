"""The seconds that a large decoder takes to compile, save and load, by phase, and the host's peak memory in each.

MODEL is a workload of llamas.py, or an ONNX file with the same names for its dimensions. Each measurement has a process
of its own. The load is timed with the file and the pipelines in their caches.
"""

import resource
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import click

import vkplan
from vkplan.runtime.device import open_device
from vkplan.runtime.plan import read_plan

sys.path.insert(0, str(Path(__file__).parent))

from harness import Row, in_new_process, record


class Stopwatch:
    def __init__(self, phase: str) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self._phase, self._start = phase, time.perf_counter()

    def begin(self, phase: str) -> None:
        now = time.perf_counter()
        self.seconds[self._phase] += now - self._start
        self._phase, self._start = phase, now

    def stop(self) -> Row:
        self.begin("")
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        phases = {name: round(seconds, 2) for name, seconds in self.seconds.items() if seconds >= 0.05}
        return {"seconds": round(sum(self.seconds.values()), 2), "peak_bytes": peak, "phases": phases}


def located(model: str) -> Path:
    from llamas import WORKLOADS, model_file  # it imports onnx, which a process that only loads should not

    return model_file(model) if model in WORKLOADS else Path(model)


def compile_and_save(model: Path, path: Path, target: str) -> Row:
    from llamas import COMPILE_OPTIONS

    watch = Stopwatch("start")
    from vkplan.compiler.pipeline import PASSES

    def progress(stage: str, done: int, total: int) -> None:
        if stage == "optimise" and done == total - 1:
            stage = "schedules, kernels and memory"  # they follow the last pass with no report of their own
        watch.begin(PASSES[done].__name__ if stage == "optimise" else stage)

    plan = vkplan.compile(model, target=target, progress=progress, **COMPILE_OPTIONS)
    watch.begin("save")
    plan.save(path)
    return watch.stop() | {"dispatches": len(plan.dispatches), "shaders": len(plan.shaders)}


def load(path: Path) -> Row:
    watch = Stopwatch("load")
    with vkplan.load(path):
        return watch.stop()


def load_in_turn(path: Path) -> Row:
    """The parts of a load, which overlap when it is given a path."""
    watch = Stopwatch("device")
    open_device(None)
    watch.begin("manifest and checksums")
    plan = read_plan(path)
    watch.begin("weights, pipelines and recording")
    with vkplan.load(plan):
        return watch.stop()


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("model", default="8b-q4")
@click.option("--target", default="auto", help="As for vkplan compile.")
@click.option("-o", "--output", type=click.Path(path_type=Path), default="build/large_files.jsonl", help="Appended to.")
def main(model: str, target: str, output: Path) -> None:
    source = in_new_process(located, model)
    with tempfile.TemporaryDirectory(prefix="vkplan-large-") as folder:
        path = Path(folder, "model.vkplan")

        def report(step: str, row: Row) -> None:
            size = path.stat().st_size
            ratio = round(row["peak_bytes"] / size, 2)
            record(output, {"workload": model, "step": step} | row | {"file_bytes": size, "peak_over_file": ratio})

        report("compile", in_new_process(compile_and_save, source, path, target))
        for step, measure in {"first load": load, "load": load, "load in turn": load_in_turn}.items():
            report(step, in_new_process(measure, path))


if __name__ == "__main__":
    main()
