"""Layouts that follow from more than a tensor's own kernel."""

import numpy as np
import pytest

import vkplan
from support import oracle
from support.compiling import checked
from support.layers import linear
from support.net import Net


def mixer():
    net = Net()
    x = linear(net, net.input(2, 20, 12), 12, 48)
    for _ in range(2):
        tokens = linear(net, net.add("Transpose", x, perm=[0, 2, 1]), 20, 20)
        x = net.add("Add", x, net.add("Transpose", tokens, perm=[0, 2, 1]))
        x = net.add("Add", x, linear(net, net.add("LayerNormalization", x, net.normal(48)), 48, 48))
    return net


def test_mixing_tokens_leaves_channels_innermost():
    stored = [tensor for tensor in checked(mixer(), precision="fp16").plan.tensors if tensor.role == "arena"]
    assert {tensor.shape[tensor.inner_axis] for tensor in stored} == {48}


@pytest.mark.skipif(oracle.ON_EVALUATOR, reason="the evaluator has no layouts")
@pytest.mark.parametrize("storage", ["buffer", "image"])
def test_mixed_tokens_are_stored_right(storage):
    net = mixer()
    with vkplan.load(vkplan.compile(net.model(), precision="fp16", storage=storage)) as session:
        (actual,), (expected,) = session.run(net.feeds).values(), net.expected()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=6e-3 * np.abs(expected).max())
