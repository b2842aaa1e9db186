"""A cheap Map that only a product on tensor cores reads costs no dispatch."""

import numpy as np
import pytest

import vkplan
from support import oracle
from support.compiling import checked
from support.environment import require_matrices
from support.layers import conv
from support.net import Net
from vkplan.compiler.passes import inline_prologues


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    monkeypatch.setattr(inline_prologues, "SMALL", 0)


def gated(columns=24, taps=1, is_also_an_output=False):
    net = Net()
    x = net.add("Mul", net.input(3, 44, 5, 7), net.input(3, 44, 1, 1))
    conv(net, x, 44, columns, taps)
    if is_also_an_output:
        net.add("Identity", x)
    return net


@pytest.mark.parametrize(
    ("layer", "precision", "dispatches"),
    [
        ({}, "fp16", 1),
        ({}, "fp32", 2),
        ({"taps": 3}, "fp16", 2),
        ({"columns": 2048}, "fp16", 2),
        ({"is_also_an_output": True}, "fp16", 2),
    ],
    ids=str,
)
def test_only_where_little_is_worked_out_again(layer, precision, dispatches):
    assert len(checked(gated(**layer), precision=precision).kernels) == dispatches


@pytest.mark.skipif(oracle.ON_EVALUATOR, reason="the evaluator has no kernels")
def test_an_infinite_gate_reaches_only_its_own_image():
    require_matrices()
    net = gated()
    net.feeds["x1"][1, -1] = np.inf
    plan, (expected,) = vkplan.compile(net.model(), precision="fp16", algorithm="matrix"), net.expected()
    assert len(plan.dispatches) == 1
    with vkplan.load(plan) as session:
        (actual,) = session.run(net.feeds).values()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-2)
