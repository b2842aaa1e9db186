"""What the compiler's choices are worth: device time under each forced algorithm, elempack and storage."""

import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import click
import numpy as np
import onnx
from onnx import helper, numpy_helper

import vkplan

sys.path.insert(0, str(Path(__file__).parent))

from harness import export_all, model_path, processes, record

# Channels in and out, groups, the input's side, the kernel's side and the stride.
DECONVOLUTIONS = {
    "96→48, 128², 4×4 stride 2": (96, 48, 1, 128, 4, 2),
    "512→256, 4², 4×4 stride 2": (512, 256, 1, 4, 4, 2),
    "128→64, 128², 2×2 stride 2": (128, 64, 1, 128, 2, 2),
    "128→64, 64², 3×3 stride 2": (128, 64, 1, 64, 3, 2),
    "64→64, 64², 5×5 stride 3": (64, 64, 1, 64, 5, 3),
    "64→3, 256², 4×4 stride 2": (64, 3, 1, 256, 4, 2),
    "64 depthwise, 128², 4×4 stride 2": (64, 64, 64, 128, 4, 2),
}
ALGORITHMS = [{}, *({"algorithm": name} for name in ("gather", "col2im", "phases"))]
NETWORKS = ("mobilenet-v2", "unet")
LAYOUTS = [{}, {"elempack": 1}, {"elempack": 4}, {"elempack": 8}, {"storage": "image"}]


def deconvolution(inputs: int, outputs: int, groups: int, side: int, kernel: int, stride: int) -> onnx.ModelProto:
    """The layer, named `timed`, between two others, so that its tensors are laid out as inside a network."""
    shapes = {"first": (inputs, 8, 1, 1), "w": (inputs, outputs // groups, kernel, kernel), "last": (1, outputs, 1, 1)}
    generator, pads = np.random.default_rng(0), [(kernel - stride + 1) // 2] * 4
    weights = [numpy_helper.from_array(generator.random(shape, np.float32) - 0.5, n) for n, shape in shapes.items()]
    nodes = [
        helper.make_node("Conv", ["x", "first"], ["a"]),
        helper.make_node("ConvTranspose", ["a", "w"], ["b"], "timed", group=groups, strides=[stride] * 2, pads=pads),
        helper.make_node("Elu", ["b"], ["c"]),
        helper.make_node("Conv", ["c", "last"], ["y"]),
    ]
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, (1, 8, side, side))
    return helper.make_model(helper.make_graph(nodes, "g", [x], [helper.make_empty_tensor_value_info("y")], weights))


def prepare(name: str, options: dict[str, Any]) -> vkplan.Plan:
    plan = vkplan.compile(model_path(name) if name in NETWORKS else deconvolution(*DECONVOLUTIONS[name]), **options)
    with vkplan.load(plan):  # fills the pipeline cache
        return plan


def microseconds(name: str, plan: vkplan.Plan) -> float:
    x = np.random.default_rng(0).standard_normal(plan.inputs[0].shape, np.float32)
    with vkplan.load(plan) as session:
        profile = session.profile({"x": x}, runs=21)
    own = (seconds for each, seconds in zip(plan.dispatches, profile.dispatches, strict=True) if "timed" in each.nodes)
    return round(1e6 * (profile.device if name in NETWORKS else sum(own)), 1)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("-o", "--output", type=click.Path(path_type=Path), default="build/choices.jsonl", help="Appended to.")
def main(output: Path) -> None:
    export_all((name, {}) for name in NETWORKS)
    cases = [
        (name, {"precision": precision} | choice)
        for names, choices in ((NETWORKS, LAYOUTS), (DECONVOLUTIONS, ALGORITHMS))
        for name in names
        for precision in ("fp16", "fp32")
        for choice in choices
    ]
    with ProcessPoolExecutor(mp_context=processes) as pool:
        plans = list(pool.map(prepare, *zip(*cases, strict=True)))
    for (name, options), plan in zip(cases, plans, strict=True):
        record(output, {"workload": name, **options, "device_us": microseconds(name, plan)})


if __name__ == "__main__":
    main()
