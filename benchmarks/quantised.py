"""Device time of models that onnxruntime has quantised to int8, beside that of the same models in floats.

Both are compiled with precision="fp16". Transformers are quantised dynamically, and the others statically, as QDQ with
a scale for each channel. One code that rounds the other way spreads through a deep network, so an int8 plan is right
if it is about as near to the float model as onnxruntime's own int8 is, and as near to that.
"""

import sys
from pathlib import Path

import click
import numpy as np
from onnxruntime import quantization

import vkplan

sys.path.insert(0, str(Path(__file__).parent))

from harness import answers_of_onnxruntime, export_all, model_path, processes, record, relative_error

STATIC = ("resnet50", "resnet50-b32", "mobilenet-v2", "unet", "upscaler")
DYNAMIC = ("vit-b16", "bert-base")
LEEWAY = 1.2  # times onnxruntime's own error


class OneInput(quantization.CalibrationDataReader):
    def __init__(self, x: np.ndarray) -> None:
        self._feeds = iter([{"x": x}])

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def prepare(name: str) -> None:
    """Loading a plan once fills the cache of pipelines."""
    floats = model_path(name)
    codes, x = floats.with_name("int8.onnx"), np.load(floats.with_name("x.npy"))
    if name in DYNAMIC:
        quantization.quantize_dynamic(floats, codes, op_types_to_quantize=["MatMul"])
    else:
        quantization.quantize_static(floats, codes, OneInput(x), per_channel=True)
    np.save(codes.with_suffix(".npy"), answers_of_onnxruntime(codes, {"x": x})[0])
    for model in (floats, codes):
        plan = vkplan.compile(model, precision="fp16")
        plan.save(model.with_suffix(".vkplan"))
        vkplan.load(plan).close()


def measure(name: str, results: Path) -> None:
    floats = model_path(name)
    x, expected, theirs = (np.load(floats.with_name(f"{stem}.npy")) for stem in ("x", "y", "int8"))
    row = {"workload": name, "onnxruntime_error": relative_error(theirs, expected)}
    for form, model in {"fp16": floats, "int8": floats.with_name("int8.onnx")}.items():
        with vkplan.load(model.with_suffix(".vkplan")) as session:
            (y,) = session.run({"x": x}).values()
            milliseconds = round(1e3 * session.profile({"x": x}, runs=9).device, 3)
        row |= {f"{form}_ms": milliseconds, f"{form}_error": relative_error(y, expected)}
    is_right = max(row["int8_error"], relative_error(y, theirs)) <= LEEWAY * row["onnxruntime_error"]
    record(results, row if is_right else {"workload": name, "failed": f"int8 is wrong: {row}"})


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice(STATIC + DYNAMIC))
@click.option("-o", "--results", type=click.Path(path_type=Path), default="build/quantised.jsonl")
def main(names: tuple[str, ...], results: Path) -> None:
    names = names or STATIC + DYNAMIC
    export_all((name, {}) for name in names)
    with processes.Pool(len(names)) as pool:
        pool.map(prepare, names, chunksize=1)
    for name in names:
        measure(name, results)


if __name__ == "__main__":
    main()
