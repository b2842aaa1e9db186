"""Small models for testing the API and the commands."""

import numpy as np
from onnx import helper

from support.oracle import model_of


def node(operator, inputs, name, **attributes):
    """A node whose one output is its own name in lower case."""
    return helper.make_node(operator, inputs, [name.lower()], name=name, **attributes)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def doubling(shape=(2, 3), source="x", result="y", dtype=np.float32):
    return model_of([helper.make_node("Add", [source, source], [result], name="Double")], {source: (dtype, shape)})


def perceptron(rows=4, scale=1.0):
    """Three products, each with pointwise work after it. `scale` swells the middle one's results."""
    nodes = [
        node("MatMul", ["x", "w0"], "First"),
        node("Relu", ["first"], "Rectify"),
        node("MatMul", ["rectify", "w1"], "Second"),
        node("Abs", ["second"], "Fold"),
        node("Add", ["fold", "b"], "Shift"),
        node("MatMul", ["shift", "w2"], "Third"),
        node("Tanh", ["third"], "Squash"),
    ]
    weights = {
        "w0": normal(16, 32, seed=1) * np.float32(scale**0.5),
        "w1": normal(32, 24, seed=2) * np.float32(scale**0.5),
        "w2": normal(24, 8, seed=3) / np.float32(200 * scale),
        "b": normal(24, seed=4),
    }
    return model_of(nodes, {"x": (np.float32, (rows, 16))}, weights)


def convolutions(shape=(1, 3, "height", "width")):
    nodes = [
        node("Conv", ["x", "w0"], "Stem", pads=[1] * 4),
        node("Relu", ["stem"], "Rectify"),
        node("Conv", ["rectify", "w1"], "Body", pads=[1] * 4),
        node("Add", ["body", "rectify"], "Skip"),
        node("Conv", ["skip", "w2"], "Head"),
    ]
    weights = {"w0": normal(8, 3, 3, 3) / 5, "w1": normal(8, 8, 3, 3) / 8, "w2": normal(3, 8, 1, 1) / 3}
    return model_of(nodes, {"x": (np.float32, shape)}, weights)


def changed(array, place, value):
    array = array.copy()
    array[place] = value
    return array
