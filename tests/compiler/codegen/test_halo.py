"""Halo tiles give onnxruntime's answer for windows of any rank, stride and dilation, however their taps are framed."""

import numpy as np
import pytest

import vkplan
from support import oracle
from support.compiling import every_candidate
from support.environment import require_matrices
from support.layers import weights
from support.net import Net
from vkplan.compiler.passes.target import choose_schedules

pytestmark = pytest.mark.skipif(oracle.ON_EVALUATOR, reason="the evaluator has no schedules")


@pytest.fixture(autouse=True)
def poisoned(monkeypatch):
    require_matrices()
    monkeypatch.setenv("VKPLAN_POISON", "1")


def convolution(space, window, batch=1, channels=16, pads=None, **attributes):
    net = Net()
    reach = (np.array(window) - 1) * attributes.get("dilations", 1)
    x = net.input(batch, channels, *space)
    kernel = weights(net, 12, channels // attributes.get("group", 1), *window)
    net.add("Conv", x, kernel, net.normal(12), pads=pads or (reach // 2).tolist() * 2, **attributes)
    return net


def choose(monkeypatch, wanted):
    def best_wanted(*arguments):
        return [next(each for each in every_candidate(*arguments) if each[1].kernel != "halo" or wanted(each[1]))]

    monkeypatch.setattr(choose_schedules, "candidates", best_wanted)


def check(monkeypatch, net, wanted=lambda schedule: True):
    choose(monkeypatch, wanted)
    plan = vkplan.compile(net.model(), precision="fp16", algorithm="halo")
    assert plan.dispatches[-1].kernel == "halo"
    (expected,) = net.expected()
    with vkplan.load(plan) as session:
        (actual,) = session.run(net.feeds).values()
    error = 6e-3 * np.abs(expected[np.isfinite(expected)]).max()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=error, err_msg=plan.dispatches[-1].schedule)
    return plan.shaders[plan.dispatches[-1].shader].glsl


WINDOWS = {
    "narrow images": {"space": (5, 3), "window": (3, 3), "batch": 3},
    "dilated": {"space": (13, 19), "window": (3, 3), "dilations": [2, 3]},
    "strided": {"space": (13, 20), "window": (3, 3), "strides": [2, 2], "batch": 2},
    "strides of three": {"space": (11, 29), "window": (4, 5), "strides": [3, 3]},
    "strided and dilated alike": {"space": (12, 12), "window": (3, 3), "strides": [2, 2], "dilations": [2, 4]},
    "strided and dilated apart": {"space": (14, 12), "window": (3, 3), "strides": [2, 1], "dilations": [3, 1]},
    "long and dilated": {"space": (150,), "window": (11,), "dilations": [3]},
    "long and strided": {"space": (75,), "window": (8,), "strides": [4], "batch": 2},
    "volume": {"space": (4, 5, 9), "window": (3, 3, 3), "group": 2},
    "in time": {"space": (6, 3, 5), "window": (3, 1, 1)},
    "across": {"space": (5, 11), "window": (1, 7)},
    "wider than the image": {"space": (6, 7), "window": (3, 3), "dilations": [8, 8]},
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name == "strides of three")) for name in WINDOWS]
)
def test_a_window_with_special_values_at_its_corners(monkeypatch, name):
    net = convolution(**WINDOWS[name])
    (data,) = net.feeds.values()
    data[0, 3].flat[-1], data[-1, 9].flat[0] = np.nan, np.inf
    check(monkeypatch, net, lambda schedule: schedule.fragments_m > 1 and schedule.sliding == 2)


@pytest.mark.parametrize(("sliding", "splits"), [(0, 3), (1, 1)])
def test_planes_of_padding_are_skipped(monkeypatch, sliding, splits):
    net = convolution((20, 32), (3, 3), channels=24, dilations=[12, 17])
    glsl = check(monkeypatch, net, lambda schedule: (schedule.sliding, schedule.splits) == (sliding, splits))
    assert "#define SKIPS 1" in glsl


def test_a_tile_that_sees_only_padding(monkeypatch):
    check(monkeypatch, convolution((2, 4, 16), (2, 2, 3), pads=[4, 0, 1, 4, 0, 1]))


@pytest.mark.parametrize("attributes", [{"strides": [2, 2]}, {"dilations": [2, 3]}, {"dilations": [9, 9]}], ids=str)
def test_ranged_sizes(monkeypatch, attributes):
    net, is_wide = Net(), attributes.get("dilations") == [9, 9]
    pads = attributes.get("dilations", [1, 1]) * 2
    net.add("Conv", net.input("batch", 8, "height", 16), weights(net, 8, 8, 3, 3), pads=pads, **attributes)
    choose(monkeypatch, lambda schedule: schedule.sliding == (0 if is_wide else 2))
    plan = vkplan.compile(net.model(), precision="fp16", algorithm="halo", dims={"batch": (1, 2), "height": (1, 30)})
    assert {dispatch.kernel for dispatch in plan.dispatches} == {"halo"}
    assert any("#define SKIPS 1" in shader.glsl for shader in plan.shaders) == is_wide
    with vkplan.load(plan) as session:
        for batch, height in [(2, 30), (1, 1), (2, 11)]:
            feeds = {plan.inputs[0].name: net.normal(batch, 8, height, 16)}
            (actual,), (expected,) = session.run(feeds).values(), oracle.reference(net.model(), feeds).values()
            np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-2, strict=True)


@pytest.mark.parametrize("sizes", [(16, 8, 24), (5, 16, 3)])
def test_a_window_over_a_concatenation(monkeypatch, sizes):
    net = Net()
    pieces = [net.add("Conv", net.input(1, 3, 6, 9), weights(net, size, 3, 1, 1)) for size in sizes]
    net.add("Conv", net.add("Concat", *pieces, axis=1), weights(net, 8, sum(sizes), 3, 3), pads=[1] * 4)
    check(monkeypatch, net)
