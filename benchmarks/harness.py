"""What the benchmarks share: the names of the workloads, their files, the timing method and the results file."""

import json
import multiprocessing
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import click
import numpy as np

SUITE = ("resnet50", "resnet50-b32", "mobilenet-v2", "unet", "upscaler", "flow-warp", "dcgan", "vit-b16", "bert-base")
# Never used to set a heuristic, so that they show how vkplan does on a model it has not met.
HELD_OUT = ("convnext-tiny", "efficientnet-b0", "whisper-tiny")
# The kinds of model that people deploy, at sizes that keep a large GPU busy. Only the last three are held out.
WIDE = (
    *("mlp-4096", "bert-b32-s512", "whisper-small", "swin-t", "detector", "deeplab-v3"),
    *("resnext50-b16", "convnext-b16", "dense-upscaler", "latent-decoder", "vocoder", "bilstm"),
)
WIDE_FURTHER = ("diffusion-unet", "video-r3d-b4", "efficientnet-b16")
WIDE_HELD_OUT = ("beit-b16", "mobilevit-b16", "res2net-b16")

WORK = Path(tempfile.gettempdir(), "vkplan-benchmarks")

# A forked child would inherit its parent's driver state.
processes = multiprocessing.get_context("spawn")

Row = dict[str, Any]
Export = tuple[str, dict[int, str]]  # a workload, and the dynamic axes of its input


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """So that no cache is warm, and this process stays small: a child's peak memory starts at its parent's."""
    with ProcessPoolExecutor(1, processes) as pool:
        return pool.submit(function, *arguments).result()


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


def gpu_facts() -> Row:
    """The card and its clock right now, where NVIDIA's library can tell."""
    with suppress(Exception):
        import pynvml

        pynvml.nvmlInit()
        gpu = pynvml.nvmlDeviceGetHandleByIndex(0)
        return {"gpu": pynvml.nvmlDeviceGetName(gpu), "mhz": pynvml.nvmlDeviceGetClockInfo(gpu, pynvml.NVML_CLOCK_SM)}
    return {}


def answers_of_onnxruntime(model: Path | bytes, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 2
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"]).run(None, inputs)


def choice_of(groups: dict[str, tuple[str, ...]]) -> dict[str, Any]:
    """Settings for an option that takes names, or the names of groups, separated by commas."""
    known = {name: (name,) for group in groups.values() for name in group} | groups

    def parse(_context: click.Context, _option: click.Parameter, text: str) -> list[str]:
        if unknown := [word for word in text.split(",") if word not in known]:
            raise click.BadParameter(f"{', '.join(unknown)} is not one of {', '.join(known)}")
        return list(dict.fromkeys(name for word in text.split(",") for name in known[word]))

    return {"callback": parse, "default": next(iter(groups)), "help": f"Any of: {', '.join(known)}."}


def record(path: Path, row: Row) -> None:
    """Append and print a result at once, so that a killed run keeps what it has measured."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8") as file:
        print(json.dumps(row), file=file)
    print(json.dumps(row), flush=True)


def export_all(models: Iterable[Export]) -> None:
    list(exported(list(models)))


def exported(models: list[Export], deadline: float | None = None) -> Iterator[Export]:
    """Export all at once those that are not on disk, and yield each as it ends. A failed or late one has no file."""
    missing = [model for model in models if not model_path(*model).exists()]
    running = {}
    for model in missing:
        (process := processes.Process(target=_export, args=model, daemon=True)).start()
        running[process.sentinel] = process, model
    yield from (model for model in models if model not in missing)
    while running:
        in_time = wait(running, deadline and max(deadline - time.monotonic(), 0))
        for process, model in map(running.pop, in_time or list(running)):
            process.kill()
            yield model


def _export(name: str, axes: dict[int, str]) -> None:
    from workloads import export  # only the processes that need PyTorch wait for its import

    export(name, axes, model_path(name, axes))


def model_path(name: str, axes: dict[int, str] | None = None) -> Path:
    """Beside the model lie its input, x.npy, and PyTorch's fp32 answer, y.npy."""
    return WORK / "-".join([name, *(axes or {}).values()]) / "model.onnx"
