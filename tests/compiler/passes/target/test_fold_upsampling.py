"""A convolution of a nearest-neighbour enlargement takes fewer products, and keeps its answer and special values."""

import numpy as np
import pytest

import vkplan
from support import oracle
from support.compiling import checked, compiled
from support.environment import require_matrices
from support.layers import weights
from support.net import Net
from vkplan.compiler.passes.target import fold_upsampling


def enlarged(space, scales, window, pads, mode="nearest", **attributes):
    net = Net()
    x = net.add("Resize", net.input(1, 8, *space), None, np.float32([1, 1, *scales]), mode=mode)
    net.add("Relu", net.add("Conv", x, weights(net, 12, 8, *window), net.normal(12), pads=pads, **attributes))
    return net


def is_folded(plan):
    return any(".phases" in tensor.name for tensor in plan.tensors)


@pytest.fixture
def at_any_size(monkeypatch):
    monkeypatch.setattr(fold_upsampling, "ROWS_PER_GROWTH", 0)
    monkeypatch.setattr(fold_upsampling, "MAX_PRODUCTS", 2)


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
