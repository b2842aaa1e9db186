"""Under fp16, what is at risk of overflowing or of losing needed digits stays fp32, and the rest is halved."""

from dataclasses import replace

import numpy as np
import pytest
from onnx import TensorProto

from support import layers, oracle
from support.compiling import compiled
from support.layers import conv, ints, number, weights
from support.net import Net
from vkplan.runtime.format.target import PORTABLE

SIDE = 32


@pytest.fixture
def net():
    return Net()


def layer(net, x=None):
    return net.add("MatMul", x or net.input(SIDE, SIDE), weights(net, SIDE, SIDE))


def stored_format(net, x, **options):
    """Of a tensor that three readers at other places make sure reaches memory."""
    for axis in (0, 1, -1):
        net.add("CumSum", x, number(axis, np.int32), reverse=axis < 0)
    return compiled(net.model(), precision="fp16", **options).formats[x]


def positions(net):
    return net.add("Cast", net.given(np.arange(SIDE**2).reshape(SIDE, SIDE)), to=TensorProto.FLOAT)


def long_sum(net, operator):
    return net.add(operator, net.input(SIDE, SIDE, 300), ints(2))


AT_RISK = {
    "an exponential": lambda net: net.add("Exp", layer(net)),
    "a square": lambda net: net.add("Mul", *[layer(net)] * 2),
    "a power": lambda net: net.add("Pow", layer(net), net.input(1)),
    "a large constant": lambda net: net.add("Add", layer(net), number(-1e9)),
    "a large table": lambda net: net.add("Add", layer(net), net.normal(SIDE) * 1e6),
    "a long sum": lambda net: long_sum(net, "ReduceSum"),
    "a long product": lambda net: long_sum(net, "ReduceProd"),
    "a scaled position": lambda net: net.add("Mul", positions(net), number(0.37)),
    "positions times frequencies": lambda net: net.add(
        "MatMul", net.add("Reshape", positions(net), ints(-1, 1)), net.normal(1, 4)
    ),
    "a layer after an exponential": lambda net: layer(net, net.add("Exp", layer(net))),
}
SAFE = {
    "a layer": layer,
    "an activation": lambda net: net.add("Gelu", layer(net)),
    "a squashed exponential": lambda net: net.add("Tanh", net.add("Exp", layer(net))),
    "a long mean": lambda net: long_sum(net, "ReduceMean"),
    "a softmax": lambda net: layers.spelled_softmax(net, layer(net)),
    "a normalised square": lambda net: layers.spelled_layer_norm(net, net.add("Mul", *[layer(net)] * 2), SIDE),
    "the sine of a position": lambda net: net.add("Sin", positions(net)),
}


@pytest.mark.parametrize("kind", AT_RISK)
def test_what_may_not_fit_stays_fp32(net, kind):
    assert stored_format(net, AT_RISK[kind](net)) == "float32"


@pytest.mark.parametrize("kind", SAFE)
def test_ordinary_activations_are_halved(net, kind):
    assert stored_format(net, SAFE[kind](net)) == "float16"


def test_nothing_is_halved_by_default(net):
    layers.encoder(net, layers=1)
    result = compiled(net.model())
    assert set(result.formats.values()) == {"float32"} and set(result.kernels) == {"tiled", "attention", "reduce"}


def test_a_whole_network_of_ordinary_layers_is_halved(net):
    layers.resnet(net, width=16, depths=(1, 1))
    tensors = compiled(net.model(), precision="fp16").plan.tensors
    assert {each.format for each in tensors if each.role == "arena" and "split-K" not in each.name} == {"float16"}
    assert {each.format for each in tensors if each.role in ("input", "output")} == {"float32"}


@pytest.mark.parametrize(("scale", "kernel"), [(1, "matrix"), (1e6, "tiled"), (1e-6, "tiled")])
def test_weights_outside_halfs_range_keep_off_the_tensor_cores(net, scale, kernel):
    net.add("MatMul", net.input(SIDE, SIDE), net.normal(SIDE, SIDE) * np.float32(scale))
    assert compiled(net.model(), precision="fp16").kernels == [kernel]


def test_sampling_coordinates_stay_fp32_and_the_image_does_not(net):
    x = net.input(1, 8, 16, 16)
    image, flow = conv(net, x, 8, 8, 3), conv(net, x, 8, 2, 3)
    net.add("GridSample", image, net.add("Transpose", flow, perm=[0, 2, 3, 1]))
    tensors = compiled(net.model(), precision="fp16").plan.tensors
    held = {each.name: each for each in tensors if each.role == "arena" and "split-K" not in each.name}
    assert held.pop(image).format == "float16"
    assert {(each.format, "coordinates" in each.reason) for each in held.values()} == {("float32", True)}


def test_logits_stay_fp32(net):
    logits = layer(net)
    net.add("Softmax", logits)
    assert compiled(net.model(), precision="fp16").formats[logits] == "float32"


def test_a_kept_node_reads_and_writes_fp32_and_its_neighbours_do_not(net):
    before = layer(net, first := layer(net))
    kept = net.add("MatMul", before, weights(net, SIDE, SIDE), name="exact")
    layer(net, later := layer(net, kept))
    result = compiled(net.model(), precision="fp16", keep_fp32="exact")
    assert [result.formats[name] for name in (first, before, kept, later)] == ["float16", *["float32"] * 2, "float16"]
    assert result.kernels[2] == "tiled"


def test_risky_values_come_through_a_run(net):
    """Each would be infinite, or off by more than the tolerance, had it been held as a half."""
    grown = net.add("Exp", net.add("Add", layer(net), number(14)))
    net.add("Log", net.add("MatMul", grown, np.abs(net.normal(SIDE, SIDE))))
    angles = net.add("Add", positions(net), number(5000.25))
    net.add("Sin", net.add("CumSum", angles, number(0, np.int32)))
    oracle.check(net.model(), net.feeds, precision="fp16", rtol=0, atol=2e-2)


@pytest.mark.parametrize("comparison", ["Equal", "GreaterOrEqual"])
def test_a_maximum_found_in_one_kernel_still_equals_its_element_in_the_next(net, comparison):
    x = net.input(12, 20_000)  # long enough to be reduced in parts
    net.add(comparison, x, net.add("ReduceMax", x, ints(1)))
    assert len(compiled(net.model(), PORTABLE, precision="fp16").kernels) > 1
    net.check(precision="fp16", target=PORTABLE)


def test_a_log_softmax_that_is_cut_into_several_kernels(net):
    net.add("LogSoftmax", net.input(256, 5))
    cramped = replace(PORTABLE, max_binding_bytes=4096)
    assert len(compiled(net.model(), cramped, precision="fp16").kernels) > 1
    net.check(precision="fp16", target=cramped, rtol=0, atol=5e-3)
