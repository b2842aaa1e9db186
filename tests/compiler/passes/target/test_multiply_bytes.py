"""Quantised layers multiply bytes, keep bytes between them, and give onnxruntime's answers."""

import random
from copy import copy
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization

import vkplan
from support import oracle
from support.compiling import checked, compiled, every_candidate
from support.emulation import nearest_target, runnable
from support.layers import conv, ints
from support.marks import seeds
from support.net import Net
from support.quantised import QuantisedNet, image_network
from vkplan.compiler.ir.nodes import Contract
from vkplan.compiler.passes.target import choose_schedules
from vkplan.runtime.device import open_device
from vkplan.runtime.format.errors import DeviceError
from vkplan.runtime.format.families import PRESETS
from vkplan.runtime.format.target import DOT_PRODUCTS, INT8
from vkplan.runtime.requirements import check_requirements

NVIDIA = PRESETS["nvidia"]
TYPES = [(np.int8, np.int8, True), (np.uint8, np.int8, True), (np.uint8, np.uint8, False), (np.int8, np.uint8, True)]
on_device = pytest.mark.skipif(oracle.ON_EVALUATOR, reason="the evaluator has no schedules")


def products_of(result):
    return [node for node in result.graph if isinstance(node, Contract)]


def run_as(preset, net, **options):
    plan = vkplan.compile(net.model(), target=nearest_target(preset), **options)
    with vkplan.load(runnable(plan, preset)) as session:
        return plan, list(session.run(net.feeds).values())


@pytest.mark.parametrize("types", TYPES[:2])
def test_a_network_keeps_bytes_and_has_a_dispatch_for_each_layer(types):
    net = QuantisedNet(*types)
    image_network(net)
    result = checked(net, target=NVIDIA, precision="fp16")
    assert len(result.kernels) == 8
    assert [node.in_bytes for node in products_of(result)] == [False] + [True] * 6
    between = [value for node in result.graph for value in node.outputs if not result.graph.is_output(value)]
    assert {value.dtype.name for value in between} == {"int8"}
    assert not any("vk_exact_div" in shader.glsl for shader in result.plan.shaders)


@pytest.mark.parametrize(("types", "precision"), [(TYPES[0], "fp16"), (TYPES[2], "fp32")])
def test_a_network_on_this_device(types, precision):
    net = QuantisedNet(*types)
    image_network(net)
    net.check(rtol=0, atol=0, precision=precision)


@on_device
@pytest.mark.parametrize(
    "preset", [pytest.param(name, marks=() if name == "nvidia" else pytest.mark.slow) for name in PRESETS]
)
def test_a_network_on_each_preset(preset):
    net = QuantisedNet(np.uint8)
    image_network(net)
    plan, outputs = run_as(preset, net, precision="fp16")
    assert (INT8 in plan.features) == bool(PRESETS[preset].byte_fragments)
    np.testing.assert_array_equal(outputs, net.expected())


def drawn_layer(draw, net):
    fan_in, fan_out = draw.choice([3, 8, 16, 20, 24, 32, 48, 64, 80]), draw.choice([1, 5, 12, 16, 24, 40])
    kind = draw.choice(["conv", "conv", "conv", "grouped", "deconv", "linear", "both vary"])
    if kind == "linear":
        return net.linear(net.rounded(net.input(draw.choice([1, 3, 37]), 3 * fan_in)), 3 * fan_in, fan_out)
    if kind == "both vary":
        left, right = net.input(2, draw.choice([1, 19]), fan_in), net.input(2, fan_in, fan_out)
        return net.add("MatMul", net.rounded(left), net.rounded(right))
    group = draw.choice([2, 4, fan_in]) if kind == "grouped" and fan_in % 4 == 0 else 1
    x = net.rounded(net.input(draw.choice([1, 2]), fan_in, draw.randint(5, 11), draw.randint(5, 19)))
    if draw.random() < 0.2:
        x = net.rounded(net.add("Pad", x, ints(0, 0, 1, 0, 0, 0, 2, 1)), like=x)
    if kind == "deconv":
        return net.deconv(x, fan_in, fan_out, draw.choice([2, 3, 4]))
    geometry = draw.choice([{}, {"stride": 2}, {"dilations": [2, 2]}, {"pads": [0, 2, 1, 0]}])
    return net.conv(x, fan_in, fan_out if group == 1 else fan_in, draw.choice([1, 3]), group=group, **geometry)


def drawn_net(seed):
    draw = random.Random(seed)
    net = QuantisedNet(*draw.choice(TYPES), seed=seed)
    y = drawn_layer(draw, net)
    if draw.random() < 0.8:
        net.rounded(net.add("Relu", y) if draw.random() < 0.3 else y, 1 / 16)
    return net


def draw_schedules(monkeypatch, seed, kernel=None):
    draw = random.Random(seed)

    def one_candidate(node, *rest):
        every = every_candidate(node, *rest)
        return [draw.choice([each for each in every if each[1].kernel == kernel] or every)]

    monkeypatch.setattr(choose_schedules, "candidates", one_candidate)


@pytest.mark.parametrize("seed", seeds(16, 216))
def test_drawn_layers_keep_their_meaning(seed):
    net = drawn_net(seed)
    result = compiled(net.model(), NVIDIA)
    assert all(node.left.dtype.name == "int32" or node.half or not node.k for node in products_of(result))
    np.testing.assert_array_equal(list(result.evaluate(net.feeds).values()), net.expected())


@pytest.mark.parametrize("seed", seeds(6, 126))
def test_drawn_layers_and_schedules_on_this_device(monkeypatch, seed):
    draw_schedules(monkeypatch, seed, "halo" if seed % 2 else None)
    drawn_net(seed).check(rtol=0, atol=0)


def exact_products(left, right, seed):
    """With zero points for the tensor, for rows and for columns, and sums beyond a float's digits."""
    net = QuantisedNet(seed=seed)
    x, zero = net.given(net.codes(left, 1, 40, 7, 18)), net.zeros(left)
    net.add("ConvInteger", x, net.codes(right, 20, 40, 3, 3), zero, net.zeros(right), pads=[1] * 4)
    rows, columns = net.codes(left, 21, 1100) | 96, net.codes(right, 1100, 12) | 96
    net.add("MatMulInteger", net.given(rows), columns, net.given(net.zeros(left) - 60), net.zeros(right, 12) - 60)
    net.add("MatMulInteger", net.given(net.codes(left, 2, 18, 70)), net.given(net.codes(right, 2, 70, 9)), zero)
    return net


def assert_exact(net, outputs):
    """onnxruntime saturates sums of pairs on some processors, and lacks some of these types."""
    for actual, expected in zip(outputs, ReferenceEvaluator(net.model()).run(None, net.feeds), strict=True):
        np.testing.assert_array_equal(actual, expected)


@on_device
@pytest.mark.parametrize("seed", seeds(1, 4))
@pytest.mark.parametrize("preset", [pytest.param("nvidia", marks=pytest.mark.slow), "amd-rdna3", "intel-xe2"])
def test_drawn_schedules_on_matrices_of_bytes(monkeypatch, preset, seed):
    draw_schedules(monkeypatch, seed, "halo")
    net = exact_products(*TYPES[(seed + len(preset)) % 4][:2], seed)
    plan, outputs = run_as(preset, net)
    assert {"halo", "matrix"} <= {dispatch.kernel for dispatch in plan.dispatches}
    assert_exact(net, outputs)


@on_device
@pytest.mark.parametrize(("algorithm", "has_dots"), [("tiled", True), ("tiled", False), ("direct", True)])
def test_dot_products_and_plain_integers(algorithm, has_dots):
    device, net = vkplan.devices()[0], exact_products(np.uint8, np.int8, 0)
    target = replace(device, features=tuple(each for each in device.features if has_dots or each != DOT_PRODUCTS))
    plan = vkplan.compile(net.model(), target=target, algorithm=algorithm)
    assert (DOT_PRODUCTS in plan.features) == (DOT_PRODUCTS in target.features)
    with vkplan.load(plan) as session:
        assert_exact(net, session.run(net.feeds).values())


def test_a_device_with_other_matrices_of_bytes_refuses_the_plan():
    plan, adapter = compiled(exact_products(np.int8, np.int8, 0).model(), NVIDIA).plan, copy(open_device().adapter)
    adapter.target = replace(NVIDIA, byte_fragments=((8, 8, 32),))
    with pytest.raises(DeviceError, match="16×16×32 cooperative matrices of int8"):
        check_requirements(plan, adapter)


def test_ranged_sizes():
    net = QuantisedNet()
    net.rounded(net.conv(net.rounded(net.conv(net.rounded(net.input(1, 16, "h", "w")), 16, 32, 3)), 32, 8))
    net.check_sizes(atol=0, h=[1, 9, 4], w=[13, 2, 20])


def test_a_scale_along_the_sum_stays_inside_it():
    net = QuantisedNet()
    weights, _ = net.kernel((24, 16), 0, 24)
    net.add("MatMul", net.rounded(net.input(9, 24)), weights)
    assert not products_of(checked(net, target=NVIDIA))[0].in_bytes


@pytest.mark.parametrize("scale", [0.1, 1 / 3, 0.0234375, 7e-5])
def test_a_quantiser_of_its_own_is_exact_next_to_every_tie(scale):
    ties = (np.arange(-130, 130, dtype=np.float32) + 0.5) * np.float32(scale)
    near = (ties.view(np.int32)[:, None] + np.arange(-4, 5, dtype=np.int32)).view(np.float32)
    x = np.concatenate([near.ravel(), np.float32([0, -0.0, 1e9, -1e9, -2e7, 3e38, -3e38, np.inf, -np.inf])])
    net = Net()
    net.add("QuantizeLinear", net.given(x), np.array(scale, np.float32), np.array(3, np.int8))
    with np.errstate(over="ignore"):
        expected = np.clip(np.rint(x / np.float32(scale)) + 3, -128, 127)
    np.testing.assert_array_equal(oracle.run(net.model(), net.feeds, precision="fp16")["QuantizeLinear0_0"], expected)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_what_onnxruntime_quantises(tmp_path, form):
    """At arbitrary scales, a sum that falls next to a tie may round the other way."""
    net = Net(opset=21)
    x = net.add("Relu", conv(net, net.input(1, 16, 9, 9), 16, 32, 3, bias=net.normal(32)))
    net.add("Add", conv(net, x, 32, 32, 3, bias=net.normal(32)), x)
    model, feeds = onnx.shape_inference.infer_shapes(net.model()), iter([net.feeds])
    reader = type("Reader", (quantization.CalibrationDataReader,), {"get_next": lambda _: next(feeds, None)})()
    options = {"activation_type": quantization.QuantType.QUInt8, "per_channel": True, "reduce_range": True}
    quantization.quantize_static(model, tmp_path / "q.onnx", reader, quantization.QuantFormat[form], **options)
    model = onnx.load(tmp_path / "q.onnx")
    assert [node.in_bytes for node in products_of(compiled(model, NVIDIA))] == [True, True]
    (actual,), (expected,) = oracle.run(model, net.feeds).values(), oracle.reference(model, net.feeds).values()
    step = np.diff(np.unique(expected)).min()
    assert np.abs(actual - expected).max() < 1.01 * step and (actual != expected).mean() < 0.01


def test_a_model_typed_fp16():
    net, scale = QuantisedNet(), np.array(1 / 32, np.float16)
    x = net.add("DequantizeLinear", net.given(net.codes(np.uint8, 9, 48)), scale, np.array(120, np.uint8))
    y = net.add("MatMul", x, net.add("DequantizeLinear", net.codes(np.int8, 48, 16), np.array(scale / 16)))
    net.add("QuantizeLinear", y, np.array(scale * 4), np.array(-3, np.int8))
    assert products_of(compiled(net.model(), NVIDIA))[0].in_bytes
    (actual,), (expected,) = net.run(), ReferenceEvaluator(net.model()).run(None, net.feeds)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_a_resize_reads_and_writes_bytes(mode):
    net = QuantisedNet()
    x = net.rounded(net.conv(net.rounded(net.input(1, 16, 5, 6)), 16, 16))
    x = net.rounded(net.add("Resize", x, None, np.float32([1, 1, 2, 2]), mode=mode), like=x)
    net.rounded(net.conv(x, 16, 16, 3))
    result = checked(net, target=NVIDIA)
    assert len(result.kernels) == 3 + (mode == "linear")
    assert {node.outputs[0].dtype.name for node in list(result.graph)[:-1]} == {"int8"}
