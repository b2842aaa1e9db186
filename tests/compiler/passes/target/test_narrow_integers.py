"""Ranges are followed through memory and sums, for a target without 64-bit integers."""

import os

import numpy as np
import pytest
from onnx import TensorProto

from support import oracle
from support.compiling import checked
from support.integer_graphs import IntegerGraph
from support.net import Net


def table(net, scale=1):
    numbers = net.rng.integers(-(2**20), 2**20, 500) * scale
    found = net.add("Gather", numbers, net.given(np.int32([3, 499, -7])))
    return net.add("Div", net.add("Mul", found, np.array(1000)), np.array(7))


def arg_max_in_memory(net, scale=1):
    found = net.add("Mul", net.add("ArgMax", net.input(40, 70), axis=1), np.array(20_000 * scale))
    return net.add("Sub", found, net.add("Transpose", found))


def running_count(net, scale=1):
    mask = net.add("Cast", net.given(net.rng.random((3, 900)) < 0.9), to=TensorProto.INT64)
    return net.add("CumSum", net.add("Mul", mask, np.array(1000 * scale)), np.array(1))


def row_extremes(net, scale=1):
    x = net.add("Mul", net.add("Cast", net.given(np.int16([[-(2**15), 7, 9]] * 2)), to=7), np.array(50 * scale))
    return net.add("Sub", net.add("ReduceMax", x, np.int64([1])), net.add("ReduceMin", x, np.int64([1])))


def histogram(net, scale=1):
    at = net.given(net.rng.integers(0, 2, 300, np.int32))
    return net.add("ScatterElements", np.int64([5, -5]), at, np.full(300, 7000 * scale), reduction="add")


def product(net, scale=1):
    x = net.add("Cast", net.given(net.rng.integers(-128, 128, (20, 70), np.int8)), to=TensorProto.INT64)
    return net.add("MatMul", x, net.rng.integers(-5000, 5000, (70, 24)) * scale)


BUILDS = [table, arg_max_in_memory, running_count, row_extremes, histogram, product]


def compiled_with(build, scale, **options):
    net = Net()
    net.add("Cast", build(net, scale), to=TensorProto.FLOAT)
    net.check(rtol=0, atol=0, **options)
    return checked(net, **options)


@pytest.mark.parametrize("build", BUILDS)
def test_no_two_words_are_left_where_one_is_enough(build):
    result = compiled_with(build, 1, target="portable")
    assert "int64" not in result.formats.values()
    assert not any("vk_wide" in shader.glsl or "ivec2 v" in shader.glsl for shader in result.plan.shaders)


@pytest.mark.parametrize("build", BUILDS)
def test_larger_numbers_keep_both(build):
    result = compiled_with(build, 2500, target="portable")
    assert any("vk_wide" in shader.glsl for shader in result.plan.shaders)


def test_a_target_with_int64_is_left_alone():
    """Its tuning records are keyed by the formats of a node's tensors."""
    net = Net()
    net.add("Cast", table(net), to=TensorProto.FLOAT)
    assert checked(net).formats["c0"] == "int64"


@pytest.mark.parametrize("seed", range(int(os.environ.get("VKPLAN_RANDOM_GRAPHS", "20"))))
def test_random_graphs_of_integers(seed):
    """Against the graph as imported, since onnxruntime takes sums and products of int64 in fp64."""
    sketch = IntegerGraph(seed).grow()
    model, dims = sketch.model(), {"n": (1, 70)}
    unchanged = oracle.EvaluatorSession(model, dims=dims)
    with oracle.session(model, dims=dims, target="portable") as session:
        for feeds in sketch.feeds({"n": [70, 1, 9]}):
            oracle.assert_same(session.run(feeds), unchanged.run(feeds))
