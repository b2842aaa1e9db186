"""What the benchmarks share: the names of the workloads, their files, the timing method and the results file."""

import json
import multiprocessing
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

SUITE = ("resnet50", "resnet50-b32", "mobilenet-v2", "unet", "upscaler", "flow-warp", "dcgan", "vit-b16", "bert-base")
# Never used to set a heuristic, so that they show how vkplan does on a model it has not met.
HELD_OUT = ("convnext-tiny", "efficientnet-b0", "whisper-tiny")

WORK = Path(tempfile.gettempdir(), "vkplan-benchmarks")

# A forked child would inherit its parent's driver state.
processes = multiprocessing.get_context("spawn")

Row = dict[str, Any]


def timings_ms(run: Callable[[], object], seconds: float) -> list[float]:
    """Time each call for `seconds`, after a warm-up just as long: an idle GPU drops its clock."""

    def repeat() -> list[float]:
        times: list[float] = []
        deadline = time.perf_counter() + seconds
        while time.perf_counter() < deadline or len(times) < 5:
            start = time.perf_counter()
            run()
            times.append(1e3 * (time.perf_counter() - start))
        return times

    repeat()
    return repeat()


def median_ms(run: Callable[[], object], seconds: float) -> float:
    return round(float(np.median(timings_ms(run, seconds))), 4)


def relative_error(result: np.ndarray, expected: np.ndarray) -> float:
    return float(f"{np.linalg.norm(result.reshape(expected.shape) - expected) / np.linalg.norm(expected):.2e}")


def record(path: Path, row: Row) -> None:
    """Append and print a result at once, so that a killed run keeps what it has measured."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8") as file:
        print(json.dumps(row), file=file)
    print(json.dumps(row), flush=True)


def export_all(models: Iterable[tuple[str, dict[int, str]]]) -> None:
    """Export each (workload, dynamic axes) that is not on disk yet, all at once. One that fails leaves no file."""
    missing = [model for model in models if not model_path(*model).exists()]
    workers = [processes.Process(target=_export, args=model) for model in missing]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


def _export(name: str, axes: dict[int, str]) -> None:
    from workloads import export  # only the processes that need PyTorch wait for its import

    export(name, axes, model_path(name, axes))


def model_path(name: str, axes: dict[int, str] | None = None) -> Path:
    """Beside the model lie its input, x.npy, and PyTorch's fp32 answer on the CPU, y.npy."""
    return WORK / "-".join([name, *(axes or {}).values()]) / "model.onnx"
