"""The compiler's kernels give the same bits however their grids are sliced."""

import math
import os
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vkplan
from support import layers, oracle
from support.compiling import LARGE_GPU, compiled
from support.drivers import swiftshader
from support.net import Net
from support.processes import run_script
from vkplan.compiler.codegen.selector import candidates
from vkplan.compiler.passes.target import choose_schedules
from vkplan.runtime.device import open_device
from vkplan.runtime.durations import SUBMIT_SECONDS
from vkplan.runtime.format.families import PRESETS
from vkplan.runtime.format.records import Dispatch
from vkplan.runtime.slices import slices_of

CORES = 2


@given(st.integers(1, 40), st.integers(1, 9), st.integers(1, 7), st.integers(1, 100))
def test_slices_cover_each_workgroup_once_and_fit_a_row(width, height, multiple, seconds):
    device = replace(PRESETS["intel"], cores=CORES, max_workgroups=40)
    dispatch = Dispatch(0, (), (width, height, 1), flops=seconds * 10**11, slice_multiple=multiple)
    slices = list(slices_of([dispatch], 0, device, {}))
    covered = [each.first_workgroup + n for each in slices for n in range(each.grid[0])]
    assert covered == list(range(width * height))
    assert all(each.first_workgroup % multiple == 0 and each.grid <= (40, 1, 1) for each in slices)


def test_the_idle_end_of_a_folded_grid_does_not_thin_the_estimate():
    folded = Dispatch(0, (), (65535, 2, 1), flops=99 * 10**9, slice_multiple=1)  # perhaps of 65,536 workgroups
    first, *_ = slices_of([folded], 0, PRESETS["intel"], {})
    assert first.grid == (65536 // 4, 1, 1)


@pytest.mark.parametrize(
    ("target", "side", "count"),
    [(LARGE_GPU, 8192, 1), (LARGE_GPU, 16384, 6), (PRESETS["intel"], 2048, 1), (PRESETS["intel"], 4096, 6)],
)
def test_only_a_very_large_product_is_sliced(target, side, count):
    square = (np.float32, (side, side))
    net = Net()
    net.ranged = {"a": square, "b": square}
    net.add("MatMul", "a", "b")
    slices = list(slices_of(compiled(net.model(), target).plan.steps, 0, target, {}))
    assert len(slices) == count and max(each.seconds for each in slices) < 1.05 * SUBMIT_SECONDS


def endless(plan):
    """The plan, with dispatches so long that their slices are the smallest there can be."""
    steps = (replace(step, flops=10**18) if isinstance(step, Dispatch) else step for step in plan.steps)
    return replace(plan, steps=tuple(steps))


def slices_in(plan):
    shares = [math.ceil(CORES / each.slice_multiple) * each.slice_multiple for each in plan.dispatches]
    return sum(math.ceil(math.prod(each.grid) / share) for each, share in zip(plan.dispatches, shares, strict=True))


def bits_of(session, net):
    return [array.tobytes() for array in session.run(net.feeds).values()]


def many_kernels():
    net = Net()
    x = net.input(1, 32, 40, 40)
    layers.conv(net, x, 32, 32, 3)
    net.add("Transpose", net.input(200, 300))
    net.add("CumSum", net.input(90, 700), np.array(1))
    net.add("Softmax", net.input(300, 200))
    net.add("Sin", net.input(30_000))
    net.add("MatMul", net.input(300, 64), net.normal(64, 200) / 8)
    shares = net.add("Softmax", net.add("MatMul", net.input(6, 70, 16), net.input(6, 16, 150)))
    net.add("MatMul", shares, net.input(6, 150, 16))
    return net


@pytest.fixture
def few_cores(monkeypatch):
    monkeypatch.setattr(open_device(), "target", replace(open_device().target, cores=CORES))


@pytest.mark.parametrize(("precision", "width"), [("fp32", 65535), ("fp16", 5)], ids=["straight", "folded"])
def test_every_kernel_gives_the_same_bits(driver, few_cores, precision, width):
    net = many_kernels()
    plan = vkplan.compile(net.model(), target=replace(vkplan.devices()[0], max_workgroups=width), precision=precision)
    assert any(each.grid[1] > 1 for each in plan.dispatches) == (width == 5)
    with vkplan.load(plan) as whole, vkplan.load(endless(plan)) as sliced:
        oracle.assert_same(whole.run(net.feeds), oracle.reference(net.model(), net.feeds), rtol=0.02, atol=0.1)
        expected = bits_of(whole, net)
        driver.calls.clear()
        assert bits_of(sliced, net) == expected
    assert slices_in(plan) > 3 * len(plan.dispatches)
    assert driver.calls.count("vkQueueSubmit") == slices_in(plan)


def test_a_run_that_stops_between_slices_leaves_split_sums_ready(driver, few_cores, monkeypatch):
    def in_three_parts(*arguments):
        tiled = (schedule for _, schedule in candidates(*arguments) if schedule.kernel == "tiled")
        return [(0, replace(next(tiled), splits=3))]

    monkeypatch.setattr(choose_schedules, "candidates", in_three_parts)
    net = Net()
    net.add("MatMul", net.input(300, 400), net.normal(400, 200) / 20)
    plan = vkplan.compile(net.model(), algorithm="tiled")
    with vkplan.load(plan) as whole, vkplan.load(endless(plan)) as sliced:
        driver.fail("vkQueueSubmit", KeyboardInterrupt(), after=1)
        with pytest.raises(KeyboardInterrupt):
            sliced.run(net.feeds)
        assert bits_of(sliced, net) == bits_of(whole, net)


def test_slices_on_swiftshader():
    source = """
from dataclasses import replace
import numpy as np, vkplan
from support.net import Net

net = Net()
net.add("Neg", net.input(100_000))
plan = vkplan.compile(net.model(), target=replace(vkplan.devices()[0], max_workgroups=25))
(dispatch,) = plan.steps
assert dispatch.grid[1] > 1
with vkplan.load(replace(plan, steps=(replace(dispatch, flops=10**18),))) as session:
    print(np.array_equal(*session.run(net.feeds).values(), -net.feeds["x0"]))
"""
    with mock.patch.dict(os.environ, swiftshader()):
        assert run_script(source) == "True\n"
