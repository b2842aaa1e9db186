"""The bundled upscaler over a large picture in tiles, against the time that as many pixels take without cutting."""

import sys
import time
from pathlib import Path
from statistics import median

import click
import numpy as np
import onnxruntime

import vkplan
from vkplan.runtime.device import open_device

sys.path.insert(0, str(Path(__file__).parent))

from harness import Row, gpu_facts, in_new_process, median_ms, record, relative_error

MODEL = Path(__file__).parents[1] / "models" / "upscaler.onnx"
BORDER = 16  # more than the model's receptive field


def picture(height: int, width: int) -> np.ndarray:
    return np.random.default_rng(0).random((1, 3, height, width), np.float32)


def error_of(x: np.ndarray, y: np.ndarray, tile: int) -> float:
    """The worst, against onnxruntime, of a band across and a band down, each of which crosses every join."""
    reference, errors = onnxruntime.InferenceSession(MODEL), []
    for axis in (2, 3):
        start = min(tile, x.shape[axis]) // 2
        (expected,) = reference.run(None, {"image": x.take(range(start - BORDER, start + 2 * BORDER), axis)})
        got = y.take(range(2 * start, 2 * start + 2 * BORDER), axis)
        errors.append(relative_error(got, expected.take(range(2 * BORDER, 4 * BORDER), axis)))
    return max(errors)


def calls_ms(run, count: int) -> list[float]:
    """An answer is freed outside the timing."""
    times = []
    for _ in range(count):
        start = time.perf_counter()
        answer = run()
        times.append(round(1e3 * (time.perf_counter() - start), 1))
        del answer
    return times


def device_mib() -> float:
    device = open_device(None)
    local = (device.allocations[number] for number, heap in enumerate(device.memory.heaps) if heap.is_local)
    return round(sum(sum(held.values()) for held in local) / 2**20, 1)


def tiled(height: int, width: int, tile: int, precision: str, rounds: int) -> Row:
    x = picture(height, width)
    with vkplan.load(vkplan.compile(MODEL, dims={"height": (1, tile), "width": (1, tile)}, precision=precision)) as run:
        one = {"image": picture(tile, tile)}
        per_pixel = median_ms(lambda: run.run(one), 1.0) / tile**2
        first, *later = calls_ms(lambda: run.run_tiled({"image": x}), 1 + rounds)
        out = run.run_tiled({"image": x})
        error = error_of(x, out["upscaled"], tile)
        reusing = calls_ms(lambda: run.run_tiled({"image": x}, out=out), rounds)
        times = {"first_ms": first, "tiled_ms": median(later), "reusing_out_ms": median(reusing)}
        return times | {
            "plain_runs_ms": round(per_pixel * height * width, 1),
            "device_mib": device_mib(),
            "error": error,
        }


def whole(height: int, width: int, tile: int, precision: str, rounds: int) -> Row:
    x = picture(height, width)
    try:
        with vkplan.load(vkplan.compile(MODEL, dims={"height": height, "width": width}, precision=precision)) as run:
            first, *later = calls_ms(lambda: run.run({"image": x}), 1 + rounds)
            error = error_of(x, run.run({"image": x})["upscaled"], tile)
            return {"whole_first_ms": first, "whole_ms": median(later), "whole_mib": device_mib(), "whole_error": error}
    except vkplan.Error as refusal:
        return {"whole_refused": str(refusal)}


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--height", default=6000)
@click.option("--width", default=8000)
@click.option("--tile", default=1024)
@click.option("-r", "--rounds", default=5)
@click.option("-o", "--output", type=click.Path(path_type=Path), default="build/tiling.jsonl", help="Appended to.")
def main(height: int, width: int, tile: int, rounds: int, output: Path) -> None:
    for precision in ("fp32", "fp16"):
        arguments = height, width, tile, precision, rounds
        row = {"precision": precision, **in_new_process(tiled, *arguments), **in_new_process(whole, *arguments)}
        record(output, row | gpu_facts())


if __name__ == "__main__":
    main()
