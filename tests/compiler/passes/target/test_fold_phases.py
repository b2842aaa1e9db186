"""A convolution whose phases become columns takes fewer products, and keeps its answer and special values."""

import numpy as np
import pytest

import vkplan
from support import oracle
from support.compiling import checked, compiled
from support.environment import require_matrices
from support.layers import conv, ints, weights
from support.net import Net
from vkplan.compiler.passes.target import fold_phases


def enlarged(space, scales, window, pads, mode="nearest", **attributes):
    net = Net()
    x = net.add("Resize", net.input(1, 8, *space), None, np.float32([1, 1, *scales]), mode=mode)
    net.add("Relu", net.add("Conv", x, weights(net, 12, 8, *window), net.normal(12), pads=pads, **attributes))
    return net


def is_folded(plan):
    return any(".phases" in tensor.name for tensor in plan.tensors)


@pytest.fixture
def at_any_size(monkeypatch):
    monkeypatch.setattr(fold_phases, "ROWS_PER_GROWTH", 0)
    monkeypatch.setattr(fold_phases, "MAX_PRODUCTS", 2)


@pytest.mark.parametrize(
    ("space", "scales", "window", "pads"),
    [
        ((5, 7), (2, 2), (3, 3), [1, 1, 1, 1]),
        ((5, 7), (2, 2), (3, 4), [0, 2, 1, 0]),
        ((4, 6), (1, 3), (3, 5), [1, 2, 1, 2]),
        ((9,), (4,), (3,), [1, 1]),
        ((3, 4, 5), (2, 2, 2), (3, 3, 3), [1] * 6),
    ],
)
def test_the_answer_is_kept(at_any_size, space, scales, window, pads):
    assert is_folded(checked(enlarged(space, scales, window, pads), precision="fp16").plan)


@pytest.mark.parametrize(
    ("mode", "pad", "folds"), [("reflect", 1, True), ("edge", 1, True), ("edge", 2, True), ("reflect", 2, False)]
)
def test_over_a_padding_made_from_the_image(at_any_size, mode, pad, folds):
    net = Net()
    x = net.add("Resize", net.input(1, 8, 5, 7), None, np.float32([1, 1, 2, 2]), mode="nearest")
    net.add("Conv", net.add("Pad", x, ints(*[0, 0, pad, pad] * 2), mode=mode), weights(net, 12, 8, 3, 3))
    plan = checked(net, precision="fp16").plan
    assert is_folded(plan) == folds


def last_layer(height, columns, taps):
    net = Net()
    conv(net, net.input(1, 8, height, 20), 8, columns, taps, bias=net.normal(columns))
    return net


@pytest.mark.parametrize(
    ("columns", "taps", "folds"), [(3, 9, True), (1, 5, True), (8, 7, True), (3, 3, False), (9, 9, False)]
)
def test_few_columns_under_a_large_window(at_any_size, columns, taps, folds):
    assert is_folded(checked(last_layer(11, columns, taps), precision="fp16").plan) == folds


@pytest.mark.skipif(oracle.ON_EVALUATOR, reason="the evaluator has no kernels")
def test_a_special_value_stays_out_of_the_phases_that_do_not_see_it(at_any_size):
    require_matrices()
    net = last_layer(13, 3, 5)
    net.feeds["x0"][0, 2, 6, 9] = np.inf
    plan, (expected,) = vkplan.compile(net.model(), precision="fp16"), net.expected()
    assert is_folded(plan)
    with vkplan.load(plan) as session:
        (actual,) = session.run(net.feeds).values()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-2)


@pytest.mark.parametrize(
    ("space", "scales", "attributes", "folds"),
    [
        (32, 2, {}, True),
        (4, 2, {}, False),
        (32, 1.5, {}, False),
        (32, 2, {"mode": "linear"}, False),
        (32, 2, {"dilations": [2, 2]}, False),
    ],
)
def test_only_where_it_holds_and_pays(space, scales, attributes, folds):
    net = enlarged((space,) * 2, (scales,) * 2, (3, 3), [1] * 4, **attributes)
    assert is_folded(compiled(net.model(), precision="fp16").plan) == folds


@pytest.mark.skipif(oracle.ON_EVALUATOR, reason="the evaluator has no kernels")
@pytest.mark.parametrize("kernel", ["halo", "matrix"])
def test_an_infinity_under_weights_of_both_signs_is_nan(at_any_size, kernel):
    require_matrices()
    net = Net()
    x = net.add("Resize", net.input(1, 8, 5, 6), None, np.float32([1, 1, 2, 2]), mode="nearest")
    net.add("Conv", x, weights(net, 12, 8, 3, 3), pads=[1] * 4)
    (data,) = net.feeds.values()
    data[0, 2, 1, 1], data[0, 5, 4, 5] = np.inf, -np.inf
    plan, (expected,) = vkplan.compile(net.model(), precision="fp16", algorithm=kernel), net.expected()
    assert is_folded(plan) and np.isnan(expected).any() and np.isinf(expected).any()
    with vkplan.load(plan) as session:
        (actual,) = session.run(net.feeds).values()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-2)
