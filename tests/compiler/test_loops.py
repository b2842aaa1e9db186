"""Loops as steps of the plan, in forms that leave parts out."""

import numpy as np
import pytest

from support.oracle import run
from support.text_models import constants, parse, ramp


@pytest.mark.parametrize("trips", [0, 3, 20])
@pytest.mark.parametrize("operands", ["trips", 'trips, ""'])
def test_a_loop_may_have_only_a_trip_count(operands, trips):
    body = "b (int64 i, bool go) => (bool on, float[4] s) { on = Identity(go)  f = Cast <to = 1> (i)  s = Mul(x, f) }"
    model = parse("(float[4] x) => (y)", constants(trips=trips) + f"y = Loop <body = {body}> ({operands})")
    np.testing.assert_array_equal(run(model, {"x": ramp(4)})["y"], np.outer(ramp(trips), ramp(4)), strict=True)
