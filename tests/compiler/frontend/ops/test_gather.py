"""Gathers and scatters."""

import numpy as np
import onnx
import pytest

import vkplan
from support.oracle import graph_of, run
from support.sketch import Sketch


@pytest.mark.parametrize("as_data", [False, True])
@pytest.mark.parametrize("size", [7, "n"])
def test_negative_indices_count_from_the_end(as_data, size):
    sketch = Sketch()
    x, given = sketch.input(2, size, 3), sketch.data if as_data else np.asarray
    for indices in (-1, [[-1, 0, -7], [6, -3, 2]], [-2, -1, 0, 1], [[5, 3], [4, 2]], np.zeros((2, 0), np.int32)):
        sketch.output("Gather", x, given(indices), axis=-2)
    sketch.output("GatherElements", x, given(sketch.generator.integers(-7, 7, (2, 4, 2))), axis=1)
    sketch.output("GatherND", x, given([[[1, -7]], [[-2, 6]]]))
    sketch.output("GatherND", x, given([[[-1, 2]], [[3, -3]]]), batch_dims=1)
    sketch.check({"n": (7, 12)} if size == "n" else {}, rtol=0, atol=0)


def test_a_progression_of_indices_is_a_view():
    sketch = Sketch()
    sketch.output("Gather", sketch.input(9, 2), [[8, 6, 4], [7, 5, 3]])
    graph = graph_of(sketch.model())
    assert all(value.data is None for node in graph for value in node.inputs)


@pytest.mark.parametrize("index", [4, -5, 2**32])
@pytest.mark.parametrize("operator", ["Gather", "GatherND", "ScatterElements"])
def test_an_index_out_of_range_raises(operator, index):
    sketch = Sketch()
    updates = [sketch.input(1)] if operator == "ScatterElements" else []
    sketch.output(operator, sketch.input(4), sketch.data([index]), *updates)
    with pytest.raises(vkplan.Error, match=f"{operator}0.*out of range"):
        run(sketch.model(), sketch.feed())


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int64, np.uint8])
def test_scatter_combines_repeated_indices(dtype):
    sketch = Sketch()
    x, updates = sketch.input(4, "n", dtype=dtype), sketch.input(6, "n", dtype=dtype)
    each = sketch.input(6, "n", dtype=np.int64, make=lambda shape: sketch.generator.integers(-4, 4, shape))
    for reduction in ("add", "mul", "min", "max"):
        sketch.output("ScatterElements", x, each, updates, reduction=reduction)
        sketch.output("ScatterND", x, sketch.data([[0], [3], [-1], [0], [1], [0]]), updates, reduction=reduction)
    sketch.output("ScatterND", x, [[2], [0]], sketch.input(2, "n", dtype=dtype))
    sketch.check({"n": (1, 5)})


@pytest.mark.parametrize(
    ("dtype", "values", "mean"),
    [(np.int8, [127, 127, 126], 126), (np.int32, [-3, -4, 0], -3), (np.float32, [3e38] * 3, 3e38)],
)
@pytest.mark.skipif(onnx.defs.onnx_opset_version() < 29, reason="this onnx is older than the mean reduction")
def test_scatter_mean_rounds_down_and_does_not_overflow(dtype, values, mean):
    sketch = Sketch(opset=29)
    x, updates = sketch.data([values[0], 7], dtype), sketch.data(values[1:], dtype)
    y = sketch.output("ScatterElements", x, sketch.data([0, -2]), updates, reduction="mean")
    np.testing.assert_allclose(run(sketch.model(), sketch.feed())[y], [mean, 7], rtol=1e-6)
