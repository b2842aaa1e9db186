"""An exported plan against the same plan from Python: the time of a run and of a start, and the library's size."""

import re
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import click
import numpy as np

import vkplan

sys.path.insert(0, str(Path(__file__).parent))

from harness import SUITE, Row, choice_of, export_all, gpu_facts, median_ms, model_path, record, relative_error

ROUNDS = 5


def call(*command: object) -> str:
    return subprocess.run([*map(str, command)], check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


def built(plan: Path) -> Path:
    """The folder of the `run` program and of the library."""
    folder = plan.with_suffix("")
    call(sys.executable, "-m", "vkplan", "export", plan, "-o", folder, "--name", "model")
    call("cmake", "-S", folder, "-B", folder / "build")
    call("cmake", "--build", folder / "build", "--parallel")
    return folder / "build"


def from_c(build: Path, runs: int) -> dict[str, float]:
    start = time.perf_counter()
    report = call(build / "run", build / "x.bin", build / "y.bin", "--time", runs)
    times = {name: float(ms) for name, ms in re.findall(r"(\w+): ([\d.]+) ms", report)}
    return times | {"process": 1e3 * (time.perf_counter() - start)}


def measure(name: str, precision: str, seconds: float) -> Row:
    model = model_path(name)
    x, plan = np.load(model.with_name("x.npy")), model.with_name(f"{precision}.vkplan")
    vkplan.compile(model, precision=precision).save(plan)
    build = built(plan)
    call("strip", "--strip-unneeded", "-o", build / "stripped.a", build / "libvkplan_model.a")
    x.tofile(build / "x.bin")
    from_c(build, 1)  # fills the pipeline cache
    starts = [from_c(build, 1) for _ in range(ROUNDS)]  # while nothing else has the device open
    python, c = [], []
    with vkplan.load(plan) as session:
        inputs = {session.inputs[0].name: x}
        (y,) = session.run(inputs).values()
        for _ in range(ROUNDS):
            python.append(median_ms(lambda: session.run(inputs), seconds))
            c.append(from_c(build, max(round(2e3 * seconds / python[-1]), 1))["run"])
    return {
        "python_ms": median(python),
        "c_ms": median(c),
        "load_ms": median(each["load"] for each in starts),
        "process_ms": round(median(each["process"] for each in starts), 1),
        "library_bytes": (build / "stripped.a").stat().st_size,
        "same_bytes": (build / "y.bin").read_bytes() == y.tobytes(),
        "error": relative_error(y, np.load(model.with_name("y.npy"))),
    }


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("-w", "--workloads", **choice_of({"resnet50": ("resnet50",), "suite": SUITE}))
@click.option("-s", "--seconds", default=0.3, help="The length of each round's timing, and of its warm-up.")
@click.option("-o", "--output", type=click.Path(path_type=Path), default="build/from_c.jsonl", help="Appended to.")
def main(workloads: list[str], seconds: float, output: Path) -> None:
    export_all((name, {}) for name in workloads)
    for name in workloads:
        for precision in ("fp32", "fp16"):
            record(
                output, {"workload": name, "precision": precision, **measure(name, precision, seconds), **gpu_facts()}
            )


if __name__ == "__main__":
    main()
