"""Pinned integers get ranges from their third value on, whichever operator reads them."""

import numpy as np
import pytest

from support.growing import agree
from support.small_models import normal
from support.text_models import constants, parse

# What reads `v`, and the least and the greatest of each of its values.
READERS = {
    "y, at = TopK(x, v)": [(1, 12)],
    "y = Tile(x, v)": [(1, 4), (1, 9)],
    "u = Unsqueeze(x, zero)  y = Expand(u, v)": [(1, 30), (1, 1), (1, 1)],
    "c = ConstantOfShape <value = float[1] {2}> (v)  s = ReduceSum(x)  y = Add(c, s)": [(1, 9), (1, 9)],
    "y = Pad(x, v)": [(1, 9), (0, 0), (1, 9), (1, 9)],
    'y = Pad <mode = "reflect"> (x, v)': [(0, 0), (1, 11), (0, 0), (1, 11)],
    'y = Resize <mode = "cubic", antialias = 1> (x, "", "", v)': [(2, 30), (2, 30)],
    'y = Resize <coordinate_transformation_mode = "align_corners", mode = "linear"> (x, "", "", v)': [(1, 9), (1, 30)],
    "y = CenterCropPad(x, v)": [(1, 20), (1, 20)],
    "n = Squeeze(v)  h = HannWindow(n)  s = ReduceSum(x)  y = Mul(h, s)": [(2, 40)],
    "rest = Sub(twelve, v)  parts = Concat <axis = 0> (v, rest)  y, z = Split <axis = 1> (x, parts)": [(1, 11)],
    "shape = Concat <axis = 0> (v, any)  t = Tile(x, both)  y = Reshape(t, shape)": [(1, 6)],
}


@pytest.mark.parametrize(
    "body", [pytest.param(b, marks=[pytest.mark.slow] * (n % 6 > 0)) for n, b in enumerate(READERS)]
)
def test_sixteen_values_make_a_few_plans(work, body):
    low, high = np.transpose(READERS[body])
    numbers = constants(zero=[0], twelve=[12], any=[-1], both=[1, 5])
    model, random = parse(f"(float[6,12] x, int64[{len(low)}] v) => (y)", numbers + body), np.random.default_rng(0)
    agree(model, [{"x": normal(6, 12), "v": random.integers(low, high + 1)} for _ in range(16)])
    assert work.compilations <= 4
