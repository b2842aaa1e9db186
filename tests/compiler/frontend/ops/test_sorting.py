"""Ordering, running totals, and results whose size the data decides."""

from functools import cache

import numpy as np
import pytest

from support.compiling import compiled
from support.marks import seeds
from support.oracle import run, session
from support.sketch import Sketch
from vkplan.compiler.frontend.ops import argsort, sort_costs

EXACT = {"rtol": 0, "atol": 0}


@pytest.mark.parametrize(("length", "k"), [(1, 1), (17, 17), (129, 5), (300, 300), (2500, 200)])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_top_k_is_stable(length, k, dtype):
    sketch = Sketch()
    sketch.output("TopK", sketch.input(2, length, dtype=dtype), [k], outputs=2)
    sketch.output("TopK", sketch.input(length, 3, dtype=dtype), [k], axis=0, largest=0, outputs=2)
    sketch.check(**EXACT)


@pytest.fixture
def cheap_passes(monkeypatch):
    """Short rows then take the passes of long ones."""
    monkeypatch.setattr(sort_costs, "PASS", 64)
    for choice in (sort_costs.merging, sort_costs.selecting):
        monkeypatch.setattr(sort_costs, choice.__name__, choice := cache(choice.__wrapped__))
        monkeypatch.setattr(argsort, choice.__name__, choice)


@pytest.mark.parametrize("seed", seeds(4, 40))
def test_top_k_of_drawn_rows_with_ties_and_extremes(cheap_passes, seed):
    rng, dtype = np.random.default_rng(seed), [np.float32, np.int32, np.uint64, np.int8, np.float16][seed % 5]
    extremes = (
        [-np.inf, np.inf, np.nan, -0.0] if np.dtype(dtype).kind == "f" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    )
    pool = np.array([*extremes, *range(rng.choice([1, 4, 100]))], dtype)
    longest, k, largest = int(rng.integers(200, 900)), int(rng.choice([1, 3, 20, 150])), seed // 2 % 2
    sketch = Sketch()
    x = sketch.input(2, "n", dtype=dtype, make=lambda shape: rng.choice(pool, shape))
    _, order = sketch.output("TopK", x, [k], largest=largest, outputs=2)
    with session(sketch.model(), dims={"n": (k, longest)}) as opened:
        for feed in sketch.feeds({"n": (k, k + 5, longest)}):
            ranks = np.unique(feed[x], return_inverse=True)[1].reshape(2, -1)
            expected = np.argsort(-ranks if largest else ranks, kind="stable")[:, :k]
            np.testing.assert_array_equal(opened.run(feed)[order], expected)


def test_a_few_of_a_long_row_are_selected_with_little_memory():
    sketch = Sketch()
    sketch.output("TopK", sketch.input(1, 672_000), [300], outputs=2)
    assert compiled(sketch.model()).plan.arena_bytes < 672_000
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
