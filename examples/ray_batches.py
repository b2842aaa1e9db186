"""Run a plan over a data set with Ray Data, one session an actor.

    pip install ".[ray]"
    python examples/ray_batches.py resnet50.onnx

The plan is compiled once, on the driver, and reaches the actors by pickle. Its first axis is a range, so the last,
shorter batch needs no padding and no second plan.
"""

import argparse
from typing import Any

import numpy as np
import ray

import vkplan

BATCH_SIZE = 8


class Infer:
    """Ray makes one of these in each actor, and calls it with every batch that it sends there."""

    def __init__(self, plan: vkplan.Plan) -> None:
        self.session = vkplan.load(plan)

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        """Columns named as the plan's inputs go in. The others stay, and the outputs join them."""
        inputs = {port.name: batch.pop(port.name) for port in self.session.inputs}
        return batch | self.session.run(inputs)


def infer(plan: vkplan.Plan, data: ray.data.Dataset, actors: int = 2, gpus_each: float = 0) -> ray.data.Dataset:
    return data.map_batches(
        Infer,
        fn_constructor_args=[plan],
        batch_size=BATCH_SIZE,
        compute=ray.data.ActorPoolStrategy(size=actors),
        num_gpus=gpus_each,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Run an image model over random images.")
    parser.add_argument("model", help="an ONNX model with one input of [batch, 3, height, width]")
    parser.add_argument("--size", type=int, default=224, help="the images' height and width")
    parser.add_argument("--actors", type=int, default=2)
    parser.add_argument("--target", default="auto", help="the workers' device, if it is not this machine's")
    arguments = parser.parse_args()

    name = vkplan.InferenceSession(arguments.model).get_inputs()[0].name
    shape = (3, arguments.size, arguments.size)
    plan = vkplan.compile(arguments.model, shapes={name: ((1, BATCH_SIZE), *shape)}, target=arguments.target)
    images = np.random.default_rng(0).random((50, *shape), np.float32)
    data = ray.data.from_items([{"id": number, name: image} for number, image in enumerate(images)])
    rows = infer(plan, data, arguments.actors).take_all()
    output = plan.outputs[0].name
    print(f"{len(rows)} rows, each with {output!r} of shape {rows[0][output].shape}")


if __name__ == "__main__":
    main()
