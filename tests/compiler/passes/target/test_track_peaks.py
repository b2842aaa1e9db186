"""DynamicQuantizeLinear takes its range from its input's writer, and is done by its reader."""

import numpy as np
import pytest

import vkplan
from support import oracle
from support.compiling import compiled
from support.emulation import emulated, is_native, nearest_target
from support.layers import heads_of, ints, number
from support.net import Net
from support.quantised import QuantisedNet
from vkplan.runtime.format.families import PRESETS

WIDTH = 64


def block(net, x):
    x = net.add("LayerNormalization", x, 1 + net.normal(WIDTH) / 4, net.normal(WIDTH) / 4)
    heads = heads_of(net, net.dynamic_linear(x, WIDTH, WIDTH), 2)
    scores = net.add("MatMul", heads, net.add("Transpose", heads, perm=(0, 1, 3, 2)))
    mixed = net.add("MatMul", net.add("Softmax", net.add("Div", scores, number(16))), heads)
    x = net.add("Reshape", net.add("Transpose", mixed, perm=(0, 2, 1, 3)), ints(0, 0, WIDTH))
    return net.dynamic_linear(net.add("Gelu", net.dynamic_linear(x, WIDTH, 96)), 96, WIDTH)


def assert_close(actual, expected, most):
    """A number next to a tie may round the other way, which moves its row's results."""
    assert np.linalg.norm(actual - expected) < most * np.linalg.norm(expected)


def test_a_block_has_one_dispatch_more_than_in_floats():
    net = QuantisedNet()
    block(net, net.input(1, 40, WIDTH))
    result = compiled(net.model(), PRESETS["nvidia"], precision="fp16")
    assert result.kernels == ["elementwise", "reduce", "matrix", "attention", "matrix", "matrix"]
    assert_close(*result.evaluate(net.feeds).values(), *net.expected(), 3e-3)


@pytest.mark.skipif(oracle.ON_EVALUATOR, reason="the evaluator has no schedules")
def test_a_block_on_matrices_of_bytes():
    net = QuantisedNet()
    block(net, net.input(1, 40, WIDTH))
    plan = vkplan.compile(net.model(), target=nearest_target("nvidia"), precision="fp16")
    with vkplan.load(plan if is_native("nvidia") else emulated(plan)) as session:
        assert_close(*session.run(net.feeds).values(), *net.expected(), 1e-2)


def test_a_block_at_ranged_sizes():
    net = QuantisedNet()
    block(net, net.input(1, "tokens", WIDTH))
    with oracle.session(net.model(), dims={"tokens": (1, 50)}) as session:
        for tokens in (37, 1, 50):
            feeds = {"x0": net.normal(1, tokens, WIDTH)}
            assert_close(*session.run(feeds).values(), *oracle.reference(net.model(), feeds).values(), 3e-3)


@pytest.mark.parametrize("writer", ["Mod", "MaxPool", "MatMul"])
def test_each_run_has_its_own_exact_range(writer):
    """Lanes beyond the tensor's ends, which hold the bias alone, must not count; nor must the run before."""
    net = Net()
    operands = {"MatMul": [np.eye(13, dtype=np.float32)], "Mod": [number(1000)]}.get(writer, [])
    attributes = {"MaxPool": {"kernel_shape": [2]}, "Mod": {"fmod": 1}}.get(writer, {})
    y = net.add(writer, net.input(2, 11, 13), *operands, **attributes)
    net.add("DynamicQuantizeLinear", net.add("Add", y, number(100)), outputs=3)
    assert any(store.is_peak for node in compiled(net.model()).graph for store in node.all_stores)
    x = net.feeds["x0"]
    runs = [{"x0": each - 100} for each in (9 * x, x, np.abs(x) + 1, -np.abs(x) - 1, 0 * x)]
    oracle.check(net.model(), runs, rtol=1e-6, atol=0)


def test_tiny_scales_keep_their_digits_under_fp16():
    net = QuantisedNet()
    codes, scale, zero = net.add("DynamicQuantizeLinear", net.given(net.normal(9, 32) / 50), outputs=3)
    sums = net.add("Cast", net.add("MatMulInteger", codes, net.codes(np.int8, 32, 16) // 2, zero), to=1)
    net.add("Mul", sums, net.add("Mul", scale, number(1e-4)))
    net.check(rtol=1e-5, atol=0, precision="fp16")
