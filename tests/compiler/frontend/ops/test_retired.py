"""Operators that ONNX has dropped and onnxruntime still runs."""

import numpy as np
import pytest

import vkplan
from support.oracle import assert_same, graph_of, reference, run, single
from support.sketch import Sketch
from support.small_models import normal


@pytest.mark.parametrize("opset", [7, 9])
def test_pointwise_ones(opset):
    sketch = Sketch(opset, seed=opset)
    x = sketch.input("n", 3, "h", 2)
    alpha, beta = sketch.generator.uniform(-2, 2, 2).tolist()
    for operator in ("Affine", "Scale", "ThresholdedRelu"):
        sketch.output(operator, x, **{"scale" if operator == "Scale" else "alpha": alpha})
    for operator in ("Affine", "ScaledTanh", "ParametricSoftplus"):
        sketch.output(operator, x, alpha=alpha, beta=beta)
    sketch.output("ImageScaler", x, bias=[0.1, -2.0, 3.0])
    sketch.output("ImageScaler", x, scale=alpha, bias=[beta, 0.0, 1.0])
    sketch.check({"n": (1, 2), "h": (5, 1)})


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_they_keep_their_type_and_outlive_their_opset(dtype):
    x = normal(1, 2, 3, 3)
    model, original = (
        single("ImageScaler", {"x": x.astype(kind)}, opset=opset, scale=0.5, bias=[1.0, 2.0])
        for kind, opset in ((dtype, 13), (np.float32, 7))
    )
    expected = {"y0": reference(original, {"x": x})["y0"].astype(dtype)}
    assert_same(run(model, {"x": x.astype(dtype)}), expected, atol=4e-3)


def test_crop():
    sketch = Sketch(7)
    x = sketch.input(2, 2, "h", "w")
    for _ in range(4):
        border, scale = sketch.generator.integers(0, 3, 4).tolist(), sketch.generator.integers(1, 3, 2).tolist()
        sketch.output("Crop", x, border=border)
        sketch.output("Crop", x, border=border, scale=scale)
    sketch.output("Crop", x, border=[2, 1, 2, 0])
    sketch.check({"h": (9, 4), "w": (4, 7)}, rtol=0, atol=0)


def test_a_crop_fails_only_the_runs_that_it_does_not_fit():
    model = single("Crop", {"x": normal(1, 1, 4, 4)}, opset=7, shapes={"x": [1, 1, "h", 4]}, border=[0, 2, 0, 1])
    assert run(model, {"x": normal(1, 1, 5, 4)}, dims={"h": (1, 5)})["y0"].shape == (1, 1, 2, 4)
    with pytest.raises(vkplan.InputError, match="the crop does not fit within axis 2"):
        run(model, {"x": normal(1, 1, 2, 4)}, dims={"h": (1, 5)})


def test_dynamic_slice():
    sketch = Sketch(9)
    x = sketch.input(5, "n")
    sketch.output("DynamicSlice", x, [1, -3], [-1, 99])
    sketch.output("DynamicSlice", x, sketch.data([1], np.int32), sketch.data([-1], np.int32), np.int32([1]))
    sketch.check({"n": (3, 6)}, rtol=0, atol=0)


@pytest.mark.parametrize("shape", [("n", 3, 4), ("n", 3, 2, 4), ("n", 2, 3, 2, 2)])
def test_the_first_mean_variance_normalization(shape):
    sketch = Sketch(8)
    x = sketch.input(*shape)
    for across in (0, 1):
        for variance in (0, 1):
            sketch.output("MeanVarianceNormalization", x, across_channels=across, normalize_variance=variance)
    sketch.check({"n": (1, 3)})


@pytest.mark.parametrize(
    ("operator", "attributes", "message"),
    [
        ("ImageScaler", {"bias": [1.0]}, "the bias is"),
        ("Crop", {"border": [1, 1]}, "border must be 4 sizes"),
        ("Crop", {"border": [0, -1, 0, 0]}, "border must be 4 sizes"),
        ("Crop", {"border": [1, 1, 0, 0], "scale": [4, 1]}, "does not fit"),
        ("ScaledTanh", {"beta": 1.0}, "alpha"),
    ],
)
def test_an_invalid_node_is_named(operator, attributes, message):
    with pytest.raises(vkplan.ModelError, match=f"node '{operator}.*{message}"):
        graph_of(single(operator, {"x": normal(1, 3, 4, 4)}, opset=7, **attributes))
