"""Any legal schedule gives onnxruntime's answer, not only the one that this device would be given."""

import random
from dataclasses import replace

import numpy as np
import pytest

import vkplan
from support import oracle
from support.compiling import every_candidate
from support.environment import require_matrices
from support.marks import seeds
from support.net import Net
from vkplan.compiler.codegen.kernels import cost_model
from vkplan.compiler.codegen.kernels.contraction import Tile
from vkplan.compiler.passes.target import choose_schedules
from vkplan.runtime.format.target import PORTABLE, UNSHARED_FRAGMENTS

pytestmark = pytest.mark.skipif(oracle.ON_EVALUATOR, reason="the evaluator has no schedules")

SMALLEST = 0.25  # the share of schedules that a software driver compiles in good time


def product(net):
    y = net.add("Add", net.add("MatMul", net.input(37, 408), net.normal(408, 52) / 20), net.normal(52))
    net.add("Relu", net.add("Add", y, net.input(37, 52)))


def product_of_inputs(net):
    net.add("MatMul", net.input(2, 35, 200), net.input(2, 200, 27))


def window(net):
    y = net.add("Conv", net.input(1, 72, 11, 19), net.normal(20, 72, 3, 2) / 20, net.normal(20), pads=[1, 0, 1, 1])
    net.add("Add", y, net.input(1, 20, 11, 19))


def square_window(net):
    y = net.add("Conv", net.input(2, 44, 11, 18), net.normal(37, 44, 3, 3) / 20, net.normal(37), pads=[1, 0, 1, 2])
    net.add("Add", y, net.input(2, 37, 11, 18))


def normalisation(net):
    net.add("LayerNormalization", net.input(9, 1000), net.normal(1000), net.normal(1000))


def column_sums(net):
    net.add("ReduceSum", net.input(300, 24), np.array([0]))


def attention(net):
    shares = net.add("Softmax", net.add("MatMul", net.input(2, 45, 16), net.input(2, 16, 150)))
    net.add("MatMul", shares, net.input(2, 150, 16))


CASES = [
    (product, "matrix"),
    (product_of_inputs, "matrix"),
    (window, "halo"),
    (product, "tiled"),
    (window, "tiled"),
    (product, "halves"),
    (product_of_inputs, "halves"),
    (window, "halves"),
    (product, "direct"),
    (product_of_inputs, "direct"),
    (window, "direct"),
    (square_window, "winograd"),
    (normalisation, "reduce"),
    (column_sums, "reduce"),
    (attention, "attention"),
]


def check(monkeypatch, build, kernel, pick, **options):
    """`pick` is given the kernel's schedules, best guess first."""
    net, on_tensor_cores = Net(), kernel in ("matrix", "halo", "attention")
    if on_tensor_cores:
        require_matrices()
    build(net)
    in_halves = on_tensor_cores or kernel == "halves" or (kernel == "direct" and build is not product)
    if kernel in ("tiled", "halves", "direct", "winograd"):
        options["algorithm"] = kernel

    def one_candidate(*arguments):
        return [(0, pick([schedule for _, schedule in every_candidate(*arguments) if schedule.kernel == kernel]))]

    monkeypatch.setattr(choose_schedules, "candidates", one_candidate)
    plan = vkplan.compile(net.model(), precision="fp16" if in_halves else "fp32", **options)
    assert [dispatch.kernel for dispatch in plan.dispatches] == [kernel]
    (expected,) = net.expected()
    with vkplan.load(plan) as session:
        for _ in range(2):  # a kernel that splits K must leave its counters ready
            (actual,) = session.run(net.feeds).values()
            error = (1e-2 if in_halves else 1e-5) * np.abs(expected).max()
            np.testing.assert_allclose(actual, expected, rtol=0, atol=error, err_msg=plan.dispatches[0].schedule)
    return plan


@pytest.mark.parametrize("seed", seeds(1, 3))
@pytest.mark.parametrize(("build", "kernel"), CASES)
def test_a_drawn_schedule(monkeypatch, build, kernel, seed):
    is_slow = vkplan.devices()[0].kind == "software" and kernel != "reduce"

    def pick(schedules):
        return random.Random(seed).choice(schedules[: 1 + int(len(schedules) * SMALLEST)] if is_slow else schedules)

    check(monkeypatch, build, kernel, pick)


@pytest.mark.parametrize("build", [product, product_of_inputs])
@pytest.mark.parametrize("splits", [1, 3, 4])
def test_two_steps_in_flight(monkeypatch, build, splits):
    def pick(schedules):
        return replace(min(schedules, key=lambda each: each.fragments_k * each.groups_k), ahead=2, splits=splits)

    check(monkeypatch, build, "matrix", pick)


@pytest.mark.parametrize(("build", "kernel"), [(product, "matrix"), (window, "halo")])
def test_weights_are_swizzled_only_where_the_device_allows(monkeypatch, build, kernel):
    device = vkplan.devices()[0]
    plan = check(monkeypatch, build, kernel, lambda schedules: schedules[0])
    assert len(plan.setup) == plan.features.count(UNSHARED_FRAGMENTS) == device.features.count(UNSHARED_FRAGMENTS)
    other = replace(device, features=tuple(name for name in device.features if name != UNSHARED_FRAGMENTS))
    assert not check(monkeypatch, build, kernel, lambda schedules: schedules[0], target=other).setup


def test_the_cost_model_has_weights_for_just_its_features():
    work = cost_model.Work(Tile(16, 16, 16, 32, 1, 16, 64), 1, 64, 4096, 256, 0, 256, 256)
    weighted = {name for weights in cost_model.WEIGHTS.values() for name in weights}
    assert weighted == set(cost_model.features(work, 1, 1, PORTABLE))
