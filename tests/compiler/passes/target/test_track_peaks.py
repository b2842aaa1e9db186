"""DynamicQuantizeLinear takes its range from its input's writer, and is done by its reader."""

import numpy as np
import onnx
import pytest

import vkplan
from support import oracle
from support.compiling import compiled
from support.emulation import nearest_target, runnable
from support.layers import heads_of, ints, number
from support.net import Net
from support.quantised import QuantisedNet
from vkplan.compiler.ir.nodes import Contract
from vkplan.compiler.plan import program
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
    with vkplan.load(runnable(plan, "nvidia")) as session:
        assert_close(*session.run(net.feeds).values(), *net.expected(), 1e-2)


@pytest.mark.parametrize(("precision", "most"), [("fp32", 3e-3), pytest.param("fp16", 2e-2, marks=pytest.mark.slow)])
def test_a_block_at_ranged_sizes(precision, most):
    net = QuantisedNet()
    block(net, net.input(1, "tokens", WIDTH))
    with oracle.session(net.model(), dims={"tokens": (1, 50)}, precision=precision) as session:
        for tokens in (37, 1, 50):
            feeds = {"x0": net.normal(1, tokens, WIDTH)}
            assert_close(*session.run(feeds).values(), *oracle.reference(net.model(), feeds).values(), most)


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


def test_both_columns_of_a_pair_count():
    """A rotation that has joined its product stores each half of the tensor on its own."""
    net = Net()
    y = net.add("MatMul", net.input(5, 16), np.eye(16, dtype=np.float32))
    low, high = (net.add("Slice", y, ints(start), ints(start + 8), ints(1)) for start in (0, 8))
    turned = net.add("Concat", net.add("Neg", high), low, axis=1)
    gains = np.float32([1] * 8 + [64] * 8)
    y = net.add("Mod", net.add("Mul", net.add("Add", y, turned), gains), number(1000), fmod=1)
    net.add("DynamicQuantizeLinear", y, outputs=3)
    assert sum(store.is_peak for node in compiled(net.model()).graph for store in node.all_stores) == 4
    net.check(rtol=1e-6, atol=0)


@pytest.mark.parametrize("options", [{"target": "portable"}, {"storage": "image"}], ids=str)
def test_more_peaks_than_one_dispatch_clears(monkeypatch, options):
    monkeypatch.setattr(program, "MAX_CLEARED", 3)
    net = QuantisedNet()
    x = net.input(6, 16)
    for _ in range(3):
        x = net.add("Tanh", net.dynamic_linear(x, 16, 16))
    assert_close(*oracle.run(net.model(), net.feeds, **options).values(), *net.expected(), 3e-3)


def test_each_iteration_of_a_loop_has_its_own_range():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21]> shrinking (float[7, 9] x, int64 count) => (float[7, 9] y) {
            y = Loop (count, "", x) <body = step (int64 i, bool go, float[7, 9] a) => (bool on, float[7, 9] b) {
                on = Identity(go)
                most = Constant<value_float = 1000.0>()
                share = Constant<value_float = 0.25>()
                kept = Mod<fmod = 1>(a, most)
                codes, scale, zero = DynamicQuantizeLinear(kept)
                back = DequantizeLinear(codes, scale, zero)
                b = Mul(back, share)
            }>
        }""")
    assert any(store.is_peak for node in compiled(model).graph.primitives() for store in node.all_stores)
    oracle.check(model, {"x": Net().normal(7, 9), "count": np.array(5)}, rtol=1e-5, atol=0)


def test_one_row_and_many_share_their_weights():
    net = QuantisedNet()
    x = net.add("Tanh", net.input("tokens", 256))
    codes, _, zero = net.add("DynamicQuantizeLinear", x, outputs=3)
    for _ in range(3):
        net.add("MatMulInteger", codes, net.codes(np.int8, 256, 128) // 2, zero)
    result = compiled(net.model(), PRESETS["nvidia"], dims={"tokens": (1, 64)}, precision="fp16")
    assert {"matvec", "matrix"} <= set(result.kernels)
    assert sum(len(constant.data) for constant in result.plan.constants) < 1.05 * 3 * 256 * 128
    assert sum(isinstance(node, Contract) for node in result.graph) == 1


def test_like_layers_share_their_shaders():
    def shaders(layers):
        net = QuantisedNet()
        x = net.input(1, 40, WIDTH)
        for _ in range(layers):
            x = block(net, x)
        return len(compiled(net.model(), PRESETS["nvidia"], precision="fp16").plan.shaders)

    assert shaders(3) == shaders(2)


@pytest.mark.skipif(oracle.ON_EVALUATOR, reason="the evaluator has no schedules")
@pytest.mark.parametrize("preset", ["portable", pytest.param("nvidia", marks=pytest.mark.slow)])
def test_a_window_is_padded_with_the_zero_point_of_the_run(preset):
    net = QuantisedNet()
    x = net.add(
        "MaxPool", net.given(net.normal(1, 32, 8, 19).astype(np.float16).astype(np.float32)), kernel_shape=[2, 2]
    )
    codes, _, zero = net.add("DynamicQuantizeLinear", x, outputs=3)
    y = net.add("ConvInteger", codes, net.codes(np.uint8, 16, 32, 3, 3), zero, np.array(128, np.uint8), pads=[1] * 4)
    plan = vkplan.compile(net.model([y]), target=nearest_target(preset), precision="fp16")
    with vkplan.load(runnable(plan, preset)) as session:
        assert_close(*session.run(net.feeds).values(), *net.expected([y]), 1e-3)
