"""Ordering, running totals, and results whose size the data decides."""

import numpy as np
import pytest

from support.oracle import run
from support.sketch import Sketch

EXACT = {"rtol": 0, "atol": 0}


@pytest.mark.parametrize(("length", "k"), [(1, 1), (17, 17), (129, 5), (300, 300), (2500, 200)])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_top_k_is_stable(length, k, dtype):
    sketch = Sketch()
    sketch.output("TopK", sketch.input(2, length, dtype=dtype), [k], outputs=2)
    sketch.output("TopK", sketch.input(length, 3, dtype=dtype), [k], axis=0, largest=0, outputs=2)
    sketch.check(**EXACT)


def test_top_k_of_a_ranged_axis():
    sketch = Sketch()
    x = sketch.input("b", "n", dtype=np.int32)
    n = sketch.add("Shape", x, start=1)
    for k in ([1], n, sketch.add("Min", n, [20])):
        sketch.output("TopK", x, k, outputs=2)
    sketch.check({"b": (1, 3, 2, 1), "n": (1, 128, 131, 400)})


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_nan_sorts_last_and_zeros_tie(dtype):
    values = np.array([0.0, np.nan, -np.inf, -0.0, 2, -np.nan, np.inf, -1, 0.0], dtype)
    sketch = Sketch()
    _, order = sketch.output("TopK", sketch.data(values), [9], largest=0, outputs=2)
    np.testing.assert_array_equal(run(sketch.model(), sketch.feed())[order], np.argsort(values, kind="stable"))


@pytest.mark.parametrize("in_order", [0, 1])
def test_unique(in_order):
    sketch = Sketch()
    sketch.output("Unique", sketch.input("n", 2, dtype=np.int64), sorted=in_order, outputs=4)
    rows = sketch.input("n", 5, make=lambda shape: sketch.generator.integers(-1, 1, shape))
    sketch.output("Unique", rows, axis=0, sorted=in_order, outputs=4)
    sketch.check({"n": (1, 9, 70)}, **EXACT)


def test_unique_slices_of_a_ranged_length():
    sketch = Sketch()
    sketch.output(
        "Unique", sketch.input("n", 12, make=lambda shape: sketch.generator.integers(0, 2, shape)), axis=1, outputs=4
    )
    sketch.check({"n": (1, 2, 3)}, **EXACT)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_cumulative_sum(dtype):
    sketch = Sketch()
    x = sketch.input(3, "n", dtype=dtype)
    for axis, exclusive, reverse in [(1, 0, 0), (-1, 1, 0), (1, 1, 1), (0, 0, 1)]:
        sketch.output("CumSum", x, axis, exclusive=exclusive, reverse=reverse)
    sketch.check({"n": (1, 17, 700)}, atol=1e-4)


@pytest.mark.parametrize("share", [0, 0.4, 1])
def test_selected_sizes_flow_on(share):
    sketch = Sketch()
    x = sketch.input(3, "n", 2)
    mask = sketch.input(3, "n", dtype=np.bool_, make=lambda shape: sketch.generator.random(shape) < share)
    places = sketch.add("Transpose", sketch.output("NonZero", mask))
    sketch.output("Relu", sketch.add("GatherND", x, places))
    sketch.output("Compress", x, sketch.add("Gather", mask, 0), axis=1)
    sketch.output("Compress", x, sketch.add("Reshape", mask, [-1]))
    sketch.output("Compress", x, [False, True], axis=0)
    sketch.check({"n": (1, 5, 300)}, **EXACT)


@pytest.mark.parametrize(
    ("centred", "limit", "overlap", "floor"),
    [(0, 2**63 - 1, 0.3, 0.2), (1, 4, 0.1, None), (0, 3, 0.5, 9), (1, 0, 0.5, 0)],
)
def test_non_max_suppression(centred, limit, overlap, floor):
    sketch = Sketch()
    boxes = sketch.input(2, "n", 4, make=sketch.generator.random)
    scores = sketch.input(2, 3, "n", make=lambda shape: sketch.generator.integers(-5, 9, shape) / 8)
    thresholds = [sketch.data([value], np.float32) for value in (overlap, floor) if value is not None]
    sketch.output("NonMaxSuppression", boxes, scores, sketch.data([limit]), *thresholds, center_point_box=centred)
    sketch.check({"n": (1, 6, 60)})
