"""Models that have something for each part of the page of `inspect --html` to show."""

import numpy as np
from onnx import helper

from support.oracle import model_of
from support.small_models import node, normal
from support.text_models import constants, parse

PREFIX = "/backbone/features/stage.1/"


def classifier(blocks=12, side=8):
    """Its nodes have numbered names, and its tensors long ones that differ in the middle, as exporters write them."""
    nodes, weights, last = [], {"shape": np.array([1, 8, 1, 1]), "pads": np.array([0, 0, 1, 1] * 2)}, "x"

    def add(operator, number, *inputs, **attributes):
        result = f"{PREFIX}block.{number}/layers/inner/{operator}_output_0"
        nodes.append(helper.make_node(operator, inputs, [result], f"{operator}.{number}", **attributes))
        return result

    for number in reversed(range(blocks)):  # so that Conv.1 comes after Conv.10
        weights |= {f"w{number}": normal(8, 8, 3, 3, seed=number) / 8, f"b{number}": normal(8, seed=number)}
        bias = add("Reshape", number, add("Neg", number, f"b{number}"), "shape")
        y = add("Conv", number, add("Pad", number, add("Identity", number, last), "pads"), f"w{number}")
        y = add("Relu", number, add("Add", number, y, bias))
        last = add("Sum", number, y, last) if number % 3 == 0 else y
    add("Abs", "unused", last)
    wide = add("Conv", "wide", last, "widening")
    nodes.append(helper.make_node("GlobalAveragePool", [add("Conv", "narrow", wide, "narrowing")], ["y"], "Pool "))
    weights |= {"widening": normal(64, 8, 1, 1), "narrowing": normal(8, 64, 1, 1)}
    return model_of(nodes, {"x": (np.float32, (1, 8, side, side))}, weights, ["y"])


def control_flow():
    """A branch within a loop, both decided by the data, and a tensor that every iteration reads."""
    sides = """then_branch = t () => (up) { [Grow] up = MatMul(s, scaled) },
               else_branch = e () => (down) { [Shrink] down = Softmax(s) }"""
    body = f"""b (int64 i, bool go, float[4, 4] s) => (bool on, float[4, 4] next) {{
        [Total] total = ReduceSum <keepdims = 0> (s)  [Small] small = Less(total, limit)
        [Choose] chosen = If <{sides}> (small)  [Mix] next = MatMul(chosen, chosen)  on = Identity(go) }}"""
    nodes = f'[Scale] scaled = MatMul(x, x)  [Repeat] y = Loop <body = {body}> (trips, "", x)'
    return parse("(float[4, 4] x, int64 trips) => (float[4, 4] y)", constants(limit=1.0) + nodes)


def quantised_recurrence():
    """A layer of 4-bit weights, whose result is the next run's state."""
    sizes = {"K": 64, "N": 64, "bits": 4, "block_size": 32}
    nodes = [node("MatMulNBits", ["h", "codes", "scales"], "Layer", domain="com.microsoft", **sizes)]
    nodes += [node("Add", ["layer", "x"], "Next"), node("Softmax", ["next"], "Y")]
    weights = {"codes": np.arange(2048).astype(np.uint8).reshape(64, 2, 16), "scales": normal(64, 2)}
    return model_of(nodes, dict.fromkeys("xh", (np.float32, (32, 64))), weights, ["y", "next"])
