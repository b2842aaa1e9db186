"""How the compiler scales: its time on a real model and on many nodes, and its memory on large weights."""

import os
import resource
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import click
import numpy as np

import vkplan

sys.path.insert(0, str(Path(__file__).parent))

from generated import GRAPHS, heavy_model
from harness import (
    SUITE,
    WIDE,
    Row,
    answers_of_onnxruntime,
    export_all,
    in_new_process,
    model_path,
    record,
    relative_error,
)

TIME_BAR = 1.2  # times the ratio of the node counts
MEMORY_BAR = 2.5  # times the model's size
ERROR_BARS = {"fp32": 1e-4, "fp16": 2e-2}


def time_compile(graph: str, nodes: int, options: dict[str, Any]) -> Row:
    """The CPU time of all threads. A small model goes first, so that imports do not flatter the ratio."""
    vkplan.compile(GRAPHS[graph](20), **options)
    model = GRAPHS[graph](nodes)
    start = time.process_time()
    plan = vkplan.compile(model, **options)
    plan.to_bytes()
    seconds = round(time.process_time() - start, 2)
    return {"nodes": len(model.graph.node), "cpu_s": seconds, "dispatches": len(plan.dispatches)}


def usage_of_command(*arguments: str | Path) -> resource.struct_rusage:
    command = [sys.executable, "-m", "vkplan", *map(str, arguments)]
    silence = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    _, status, usage = os.wait4(os.posix_spawn(sys.executable, command, os.environ, file_actions=silence), 0)
    if status:
        raise RuntimeError(f"vkplan {arguments[0]} ended with status {os.waitstatus_to_exitcode(status)}")
    return usage


def peak_bytes_of_command(*arguments: str | Path) -> int:
    return usage_of_command(*arguments).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def run_plan(plan: Path, inputs: dict[str, np.ndarray], expected: np.ndarray) -> Row:
    start = time.perf_counter()
    with vkplan.load(plan) as session:
        load_s = round(time.perf_counter() - start, 2)
        (output,) = session.run(inputs).values()
    return {"load_s": load_s, "error": relative_error(output, expected)}


precision_option = click.option(
    "--precision", "precisions", type=click.Choice(list(ERROR_BARS)), multiple=True, default=list(ERROR_BARS)
)
target_option = click.option("--target", default="auto", help="As for vkplan compile.")
output_option = click.option(
    "-o", "--output", type=click.Path(path_type=Path), default="build/scale.jsonl", help="Appended to."
)


@click.group(help=__doc__, context_settings={"show_default": True})
def main() -> None:
    pass


@main.command("time")
@click.argument("model", default="resnet50")
@click.option("--cores", type=click.IntRange(1), default=2, help="The most to use, where the system can limit them.")
@precision_option
@target_option
@output_option
def time_command(model: str, cores: int, precisions: tuple[str, ...], target: str, output: Path) -> None:
    """Time `vkplan compile` from its start to its exit, on a workload or an ONNX file. The best of three counts."""
    if is_workload := model in SUITE + WIDE:
        export_all([(model, {})])
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    with tempfile.TemporaryDirectory(prefix="vkplan-scale-") as folder:
        files = (model_path(model) if is_workload else model, "-o", Path(folder, "model.vkplan"))
        for precision in precisions:
            times = []
            for _ in range(3):
                start = time.perf_counter()
                usage = usage_of_command("compile", *files, "--precision", precision, "--target", target)
                times.append((round(time.perf_counter() - start, 2), round(usage.ru_utime + usage.ru_stime, 2)))
            wall, cpu = min(times)
            record(output, {"workload": model, "wall_s": wall, "cpu_s": cpu, "precision": precision, "target": target})


@main.command()
@click.argument("graphs", nargs=-1, type=click.Choice(list(GRAPHS)))
@click.option("--sizes", type=(int, int), default=(2_000, 20_000), help="Nodes in the small model and the large one.")
@precision_option
@target_option
@output_option
def nodes(
    graphs: tuple[str, ...], sizes: tuple[int, int], precisions: tuple[str, ...], target: str, output: Path
) -> None:
    """Compile a model of many nodes and a smaller one of the same kind, and compare their CPU times."""
    for graph in graphs or GRAPHS:
        for precision in precisions:
            options = {"precision": precision, "target": target}
            small, large = (in_new_process(time_compile, graph, size, options) for size in sizes)
            ratio, bar = round(large["cpu_s"] / small["cpu_s"], 2), round(TIME_BAR * sizes[1] / sizes[0], 2)
            result = {"small": small, "large": large, "ratio": ratio, "bar": bar, "holds": ratio <= bar}
            record(output, {"workload": graph} | result | options)


@main.command()
@click.option("--gib", default=2.1, help="The least size of the weights.")
@click.option("--run", is_flag=True, help="Also load and run each plan, and compare it with onnxruntime.")
@precision_option
@target_option
@output_option
def weights(gib: float, run: bool, precisions: tuple[str, ...], target: str, output: Path) -> None:
    """Compile a model with large external weights, and compare the command's peak memory with their size."""
    with tempfile.TemporaryDirectory(prefix="vkplan-scale-") as folder:
        model, plan = Path(folder, "model.onnx"), Path(folder, "model.vkplan")
        inputs = in_new_process(heavy_model, model, int(gib * 2**30))
        size = sum(file.stat().st_size for file in Path(folder).iterdir())
        expected = in_new_process(answers_of_onnxruntime, model, inputs)[0] if run else None
        for precision in precisions:
            row: Row = {"workload": "weights", "model_gib": round(size / 2**30, 3)}
            try:
                start = time.perf_counter()
                peak = peak_bytes_of_command("compile", model, "-o", plan, "--precision", precision, "--target", target)
                row |= {"compile_s": round(time.perf_counter() - start, 1), "peak_gib": round(peak / 2**30, 3)}
                row |= {"ratio": round(peak / size, 2), "bar": MEMORY_BAR, "holds": peak <= MEMORY_BAR * size}
                if run:
                    row |= in_new_process(run_plan, plan, inputs, expected)
                    row["right"] = row["error"] <= ERROR_BARS[precision]
            except Exception as error:  # the other precision is still worth measuring
                row["failed"] = f"{type(error).__name__}: {error}"
            record(output, row | {"precision": precision, "target": target})


if __name__ == "__main__":
    main()
