"""Loops as steps of the plan, in forms that leave parts out or hand them through."""

import numpy as np
import pytest

from support.compiling import compiled
from support.oracle import check, graph_of, run
from support.text_models import constants, parse, ramp
from vkplan.compiler.ir.control import Loop
from vkplan.runtime.format.records import Dispatch, Repeat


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


FIBONACCI = """b (float[n, 3] p, float[n, 3] q, float[n, 3] row) => (float[n, 3] r, float[n, 3] s, int8[n, 3] y) {
    r = Identity(q)  t = Add(p, q)  s = Sub(row, t)  y = Cast <to = 3> (row) }"""


@pytest.mark.parametrize("target", ["auto", "portable"])
def test_states_take_turns_for_any_number_of_iterations(target):
    nodes = f"a, b, y = Scan <num_scan_inputs = 1, body = {FIBONACCI}> (p, q, x)"
    model = parse("(float[n, 3] p, float[n, 3] q, float[t, n, 3] x) => (a, b, y)", nodes)
    runs = [{"p": ramp(n, 3), "q": -ramp(n, 3), "x": ramp(t, n, 3)} for t, n in [(1, 2), (2, 1), (7, 2), (10, 2)]]
    check(model, runs, dims={"t": (1, 10), "n": (1, 2)}, target=target)


@pytest.mark.parametrize("steps", [10, 11])
def test_an_iteration_spends_no_dispatch_on_counting_carrying_or_collecting(steps):
    body = "b (float[4] s, float[4] row) => (float[4] t, float[4] y) { t = Add(s, row)  y = Neg(t) }"
    nodes = f"a, y = Scan <num_scan_inputs = 1, body = {body}> (p, x)"
    model = parse(f"(float[4] p, float[{steps}, 4] x) => (a, y)", nodes)
    (repeat,) = (step for step in compiled(model).plan.steps if isinstance(step, Repeat))
    assert repeat.count * sum(isinstance(step, Dispatch) for step in repeat.body) == 10
    check(model, {"p": ramp(4), "x": ramp(steps, 4)})


def test_the_count_goes_on_when_a_kernel_has_nothing_to_do():
    body = """b (int64 i, bool go, float[n] p, float q) => (bool on, float[n] r, float s) {
        on = Identity(go)  r = Neg(p)  f = Cast <to = 1> (i)  s = Add(q, f) }"""
    model = parse(
        "(float[n] p, float q) => (a, b)", constants(trips=12) + f'a, b = Loop <body = {body}> (trips, "", p, q)'
    )
    check(model, [{"p": ramp(n), "q": np.float32(1)} for n in (0, 3)], dims={"n": (0, 3)})
