"""Time single operators on the device, untuned, and check their outputs against onnxruntime's in fp32.

They are prepared side by side and timed one at a time. This needs no PyTorch.
"""

import math
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import onnx
from onnx import helper

import vkplan

sys.path.insert(0, str(Path(__file__).parent))

from generated import Writer
from harness import Row, answers_of_onnxruntime, gpu_facts, median_ms, processes, record, relative_error

Arrays = dict[str, np.ndarray]
TYPES = {"fp16": np.float16, "fp32": np.float32}
ERROR_BARS = {"fp16": 3e-3, "fp32": 1e-4}  # onnxruntime adds a group's million terms in fp32
HEADS, TOKENS, HEAD_SIZE = 384, 512, 64
MAP, GROUPS = (1, 128, 512, 512), 32
SIDE = 4096
BOXES, KEPT = 8_400, 1_000
SCORES, TOP = 672_000, 300

# Each adds its nodes, with constants of the given type, and returns its inputs and the names of its outputs.
Build = Callable[[Writer, type], tuple[Arrays, list[str]]]


def normal(writer: Writer, *shape: int) -> np.ndarray:
    """Values that halves hold exactly, so that both precisions get the same."""
    return writer.rng.standard_normal(shape, np.float32).astype(np.float16).astype(np.float32)


def attention(writer: Writer, dtype: type) -> tuple[Arrays, list[str]]:
    products = writer.add("MatMul", "q", writer.add("Transpose", "k", perm=[0, 1, 3, 2]))
    weights = writer.add("Softmax", writer.add("Mul", products, dtype(HEAD_SIZE**-0.5)), axis=-1)
    inputs = {name: normal(writer, 1, HEADS, TOKENS, HEAD_SIZE) for name in "qkv"}
    return inputs, [writer.add("MatMul", weights, "v")]


def add_group_norm(writer: Writer, x: str, dtype: type) -> str:
    """As PyTorch exports it."""
    grouped = writer.add("Reshape", x, [0, GROUPS, -1])
    normed = writer.add("InstanceNormalization", grouped, np.ones(GROUPS, dtype), np.zeros(GROUPS, dtype))
    scale, shift = np.linspace([0.5, -1], [1.5, 1], MAP[1], dtype=dtype).T[..., None, None]
    return writer.add("Add", writer.add("Mul", writer.add("Reshape", normed, MAP), scale), shift)


def group_norm(writer: Writer, dtype: type) -> tuple[Arrays, list[str]]:
    return {"x": normal(writer, *MAP)}, [add_group_norm(writer, "x", dtype)]


def convolutions(writer: Writer, dtype: type, with_norm: bool) -> tuple[Arrays, list[str]]:
    """Two 3×3 layers with SiLU between them. Thin layers at the ends leave their layouts to the compiler."""

    def conv(x: str, inputs: int, outputs: int, taps: int) -> str:
        weights = writer.weights(outputs, inputs, taps, taps, fan_in=inputs * taps**2).astype(dtype)
        return writer.add("Conv", x, weights, pads=[taps // 2] * 4)

    channels = MAP[1]
    x = conv(conv("x", 8, channels, 1), channels, channels, 3)
    x = add_group_norm(writer, x, dtype) if with_norm else x
    x = conv(writer.add("Mul", x, writer.add("Sigmoid", x)), channels, channels, 3)
    return {"x": normal(writer, MAP[0], 8, *MAP[2:])}, [conv(x, channels, 8, 1)]


def product(writer: Writer, dtype: type) -> tuple[Arrays, list[str]]:
    y = writer.add("MatMul", "x", writer.weights(SIDE, SIDE, fan_in=SIDE).astype(dtype))
    return {"x": normal(writer, SIDE, SIDE)}, [y]


def suppression(writer: Writer, _: type) -> tuple[Arrays, list[str]]:
    """A detector's boxes on a 640×640 image. Over a third of those that it looks at overlap a better one."""
    centres, sides = writer.rng.uniform(0, 640, (1, BOXES, 2)), writer.rng.uniform(30, 90, (1, BOXES, 2))
    boxes = np.concatenate([centres - sides / 2, centres + sides / 2], axis=-1)
    kept = writer.add("NonMaxSuppression", "boxes", "scores", [KEPT], np.float32([0.5]))
    return {"boxes": boxes, "scores": writer.rng.permutation(BOXES)[None, None] / BOXES}, [kept]


def top_k(writer: Writer, _: type) -> tuple[Arrays, list[str]]:
    values = writer.add("TopK", "x", [TOP])
    writer.nodes[-1].output.append("indices")
    return {"x": writer.rng.standard_normal((1, SCORES))}, [values, "indices"]


class Operator(NamedTuple):
    build: Build
    precisions: tuple[str, ...] = tuple(TYPES)
    flops: int = 0
    moved: int = 0  # elements read and written
    less: str = ""  # the case whose time is not this one's own


NORM_TRAFFIC = 3 * math.prod(MAP)  # two reads and a write, however many it takes
OPERATORS = {
    "attention": Operator(attention, flops=4 * HEADS * TOKENS**2 * HEAD_SIZE),
    "product": Operator(product, flops=2 * SIDE**3),
    "group-norm": Operator(group_norm, moved=NORM_TRAFFIC),
    "convolutions": Operator(partial(convolutions, with_norm=False)),
    "group-norm-between": Operator(partial(convolutions, with_norm=True), moved=NORM_TRAFFIC, less="convolutions"),
    "non-max-suppression": Operator(suppression, ("fp32",)),
    "top-k": Operator(top_k, ("fp32",)),
}


def model_of(name: str, dtype: type) -> tuple[onnx.ModelProto, Arrays]:
    inputs, outputs = OPERATORS[name].build(writer := Writer(), dtype)
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    model = writer.model([helper.make_tensor_value_info(name, kind, x.shape) for name, x in inputs.items()], outputs)
    for output in model.graph.output:
        output.ClearField("type")
    return model, {name: x.astype(dtype) for name, x in inputs.items()}


def prepare(name: str, precision: str, folder: Path) -> None:
    """Leave the plan, its inputs and the right outputs in the folder, and its pipelines in the cache."""
    folder.mkdir()
    model, inputs = model_of(name, TYPES[precision])
    vkplan.compile(model, precision=precision).save(folder / "plan")
    vkplan.load(folder / "plan").close()
    np.savez(folder / "inputs", **inputs)
    model, inputs = model_of(name, np.float32)
    np.savez(folder / "outputs", *answers_of_onnxruntime(model.SerializeToString(), inputs))


def error_of(result: np.ndarray, expected: np.ndarray) -> float:
    """Indices are right or wrong."""
    if expected.dtype.kind == "i":
        return float(not np.array_equal(result, expected))
    return relative_error(result, expected)


def measure(precision: str, folder: Path, seconds: float) -> Row:
    """`ms` is a whole call from Python, and `device_ms` is between the device's timestamps."""
    with vkplan.load(folder / "plan") as session:
        inputs = {name: session.to_device(x) for name, x in np.load(folder / "inputs.npz").items()}
        outputs = session.run(inputs)
        error = float(np.max([*map(error_of, outputs.values(), np.load(folder / "outputs.npz").values())]))
        ms = median_ms(partial(session.run, inputs, on_device=list(outputs)), seconds)
        device_ms = round(1e3 * session.profile(inputs, runs=11, warm_up=0).device, 4)
    return {"ms": ms, "device_ms": device_ms, "error": error, "right": error <= ERROR_BARS[precision]} | gpu_facts()


def rates(operator: Operator, precision: str, milliseconds: float) -> Row:
    amounts = {"tflop_s": operator.flops, "tb_s": operator.moved * np.dtype(TYPES[precision]).itemsize}
    return {name: round(amount / milliseconds / 1e9, 3) for name, amount in amounts.items() if amount}


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice(list(OPERATORS)))
@click.option("-s", "--seconds", default=0.2, help="The length of each timing, and of its warm-up.")
@click.option("--deadline", default=300.0, help="Seconds for all to prepare.")
@click.option("-o", "--output", type=click.Path(path_type=Path), default="build/operators.jsonl", help="Appended to.")
def main(names: tuple[str, ...], seconds: float, deadline: float, output: Path) -> None:
    wanted = {each for name in names or OPERATORS for each in (name, OPERATORS[name].less)}
    cases = [(name, precision) for name in OPERATORS if name in wanted for precision in OPERATORS[name].precisions]
    end, device_ms = time.monotonic() + deadline, {}
    with tempfile.TemporaryDirectory(prefix="vkplan-operators-") as work:
        with processes.Pool(min(len(cases), processes.cpu_count())) as pool:
            jobs = {case: pool.apply_async(prepare, (*case, Path(work, "-".join(case)))) for case in cases}
            for job in jobs.values():
                job.wait(max(end - time.monotonic(), 0))
        for (name, precision), job in jobs.items():
            operator, row = OPERATORS[name], {"operator": name, "precision": precision}
            try:
                job.get(timeout=0)
                row |= measure(precision, Path(work, f"{name}-{precision}"), seconds)
                device_ms[name, precision] = own = row["device_ms"]
                if operator.less:
                    row["added_ms"] = own = round(own - device_ms[operator.less, precision], 4)
                row |= rates(operator, precision, own) if own > 0 and row["right"] else {}
            except Exception as error:  # the others are still worth measuring
                row["failed"] = f"{type(error).__name__}: {error}"[:300]
            record(output, row)


if __name__ == "__main__":
    main()
