"""Loops as steps of the plan, in forms that leave parts out or hand them through."""

import numpy as np
import pytest

from support.oracle import check, graph_of, run
from support.text_models import constants, parse, ramp
from vkplan.compiler.ir.control import Loop


@pytest.mark.parametrize("trips", [0, 3, 20])
@pytest.mark.parametrize("operands", ["trips", 'trips, ""'])
def test_a_loop_may_have_only_a_trip_count(operands, trips):
    body = "b (int64 i, bool go) => (bool on, float[4] s) { on = Identity(go)  f = Cast <to = 1> (i)  s = Mul(x, f) }"
    model = parse("(float[4] x) => (y)", constants(trips=trips) + f"y = Loop <body = {body}> ({operands})")
    np.testing.assert_array_equal(run(model, {"x": ramp(4)})["y"], np.outer(ramp(trips), ramp(4)), strict=True)


HANDING_THROUGH = """b (int64 i, bool go, float[4] w, float[4] s, int64[1] axes, float[4] z) =>
    (bool on, float[4] w, float[4] t, int64[1] same, float[4] z, float[1] total) {
    on = Identity(go)  once = Identity(axes)  same = Identity(once)
    scaled = Mul(s, w)  t = Add(scaled, z)  total = ReduceSum(t, axes) }"""


@pytest.mark.parametrize("trips", [0, 3, 20])
def test_states_that_never_change_stay_constants(trips):
    """ReduceSum needs its axes at compile time, so as a true state they would have the loop unrolled."""
    numbers = constants(trips=trips, halves=[0.5] * 4, at0=[0])
    nodes = f'a, y, c, d, sums = Loop <body = {HANDING_THROUGH}> (trips, "", halves, x, at0, x)'
    model = parse("(float[4] x) => (a, y, c, d, sums)", numbers + nodes)
    check(model, {"x": ramp(4)})
    loops = [node for node in graph_of(model) if isinstance(node, Loop)]
    assert [len(loop.initial) for loop in loops] == [1] * (trips == 20)


def test_states_that_change_places_are_not_taken_for_fixed():
    body = """b (int64 i, bool go, float[4] p, float[4] q) => (bool on, float[4] r, float[4] s) {
        on = Identity(go)  r = Identity(q)  s = Identity(p) }"""
    nodes = f'n = Neg(x)  y, z = Loop <body = {body}> (trips, "", x, n)'
    check(parse("(float[4] x) => (y, z)", constants(trips=11) + nodes), {"x": ramp(4)})


def test_a_loop_may_have_only_fixed_states():
    body = "b (int64 i, bool go, float[4] p) => (bool on, float[4] q) { on = Identity(go)  q = Identity(p) }"
    model = parse("(float[4] x, int64 trips) => (y)", f'y = Loop <body = {body}> (trips, "", x)')
    check(model, [{"x": ramp(4), "trips": np.array(trips)} for trips in (0, 5)])
