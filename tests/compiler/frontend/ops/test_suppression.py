"""NonMaxSuppression gives exactly onnxruntime's boxes, by each of its paths."""

import numpy as np
import pytest

from support.compiling import compiled
from support.marks import seeds
from support.sketch import Sketch
from vkplan.compiler.frontend.ops import suppression
from vkplan.runtime.format.records import While, walk

UNLIMITED = 2**63 - 1


@pytest.mark.parametrize(
    ("centred", "limit", "overlap", "floor"),
    [(0, UNLIMITED, 0.3, 0.2), (1, 4, 0.1, None), (0, 3, 0.5, 9), (1, 0, 0.5, 0)],
)
def test_thresholds_given_at_the_run(centred, limit, overlap, floor):
    sketch = Sketch()
    boxes = sketch.input(2, "n", 4, make=sketch.generator.random)
    scores = sketch.input(2, 3, "n", make=lambda shape: sketch.generator.integers(-5, 9, shape) / 8)
    thresholds = [sketch.data([value], np.float32) for value in (overlap, floor) if value is not None]
    sketch.output("NonMaxSuppression", boxes, scores, sketch.data([limit]), *thresholds, center_point_box=centred)
    sketch.check({"n": (1, 6, 60)})


@pytest.mark.parametrize("seed", seeds(4, 48))
def test_drawn_boxes_in_short_segments(monkeypatch, seed):
    """On a coarse grid, scores tie, boxes are empty or equal, and overlaps fall on the threshold."""
    sketch = Sketch(seed=seed)
    rng = sketch.generator
    monkeypatch.setattr(suppression, "MAX_SIEVED", int(rng.choice([7, 40, 70])))
    for name, is_passed in (("FEW_SEGMENTS", seed % 2), ("FEW_SCORES", seed // 2 % 2)):
        monkeypatch.setattr(suppression, name, 0 if is_passed else getattr(suppression, name))
    side, limit = rng.choice([4, 12]), [UNLIMITED, 50, 9][seed % 3]
    boxes = sketch.input(2, "n", 4, make=lambda shape: rng.integers(0, side, shape))
    scores = sketch.input(2, 3, "n", make=lambda shape: rng.integers(-5, 9, shape) + np.c_[[0, -7, -20]])
    thresholds = np.float32([rng.choice([0, 0.25, 0.5, 1])]), np.float32([-3])
    sketch.output("NonMaxSuppression", boxes, scores, [limit], *thresholds, center_point_box=seed // 4 % 2)
    sketch.check({"n": (0, 1, 70, 150)}, **{"target": "portable"} if seed % 4 == 3 else {})


@pytest.mark.parametrize("options", [{"target": "portable"}, {"precision": "fp16", "storage": "image"}], ids=str)
def test_a_long_chain_in_which_each_box_overlaps_the_next(options):
    """The coordinates are beyond fp16's digits."""
    starts = 5000 + np.arange(1100, dtype=np.float32)
    sketch = Sketch()
    boxes = sketch.data([np.c_[starts, 0 * starts, starts + 4, 0 * starts + 1]])
    selected = sketch.output("NonMaxSuppression", boxes, sketch.data([[-starts]]), [UNLIMITED], np.float32([0.5]))
    assert list(sketch.check(**options)[selected][:, 2]) == list(range(0, 1100, 2))


def test_boxes_that_are_not_finite():
    sketch = Sketch()
    values = np.array([np.nan, np.inf, -np.inf, 3e38, *range(4), *range(4)], np.float32)
    boxes = sketch.input(1, 200, 4, make=lambda shape: sketch.generator.choice(values, shape))
    sketch.output("NonMaxSuppression", boxes, sketch.input(1, 1, 200), [200], np.float32([0.2]))
    sketch.check()


@pytest.mark.parametrize(
    ("classes", "count", "limit", "asks"), [(1, 8400, 1000, False), (80, 100_000, UNLIMITED, True)]
)
def test_memory_grows_with_the_scores_and_only_many_segments_wait_for_the_host(classes, count, limit, asks):
    sketch = Sketch()
    inputs = sketch.input(1, count, 4), sketch.input(1, classes, count)
    sketch.output("NonMaxSuppression", *inputs, [limit], np.float32([0.5]))
    plan = compiled(sketch.model()).plan
    assert plan.arena_bytes < 64 * classes * count
    assert any(isinstance(step, While) for step in walk(plan.steps)) == asks
