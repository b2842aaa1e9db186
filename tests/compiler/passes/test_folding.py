"""Constants, BatchNorm and Pad: when they fold, and when they must not."""

import numpy as np
import pytest

from support.compiling import checked
from support.layers import batch_norm, conv, ints, number, weights
from support.net import Net
from vkplan.compiler.ir.expr import Result
from vkplan.compiler.ir.opcodes import Op

WINDOW = {"kernel_shape": [3, 3]}


@pytest.fixture
def net():
    return Net()


def has_scaled_weights(result):
    return any(name.endswith(".scaled") for name in result.formats)


def constant_count(result):
    return sum(tensor.role == "weights" for tensor in result.plan.tensors)


@pytest.mark.parametrize("groups", [1, 2, 6])
@pytest.mark.parametrize("operator", ["Conv", "ConvTranspose"])
def test_batch_norm_folds_into_the_weights_and_one_bias(net, operator, groups):
    shape = (12, 6 // groups) if operator == "Conv" else (6, 12 // groups)
    y = net.add(operator, net.input(2, 6, 7, 7), weights(net, *shape, 3, 3), net.normal(12), group=groups)
    net.add("Relu", batch_norm(net, y, 12))
    result = checked(net)
    assert (len(result.kernels), constant_count(result), has_scaled_weights(result)) == (1, 2, True)


@pytest.mark.parametrize("shape", [(), (8, 1, 1)])
@pytest.mark.parametrize("operator", ["Conv", "ConvTranspose"])
def test_a_spelled_out_scale_and_shift_folds_too(net, operator, shape):
    y = net.add(operator, net.input(1, 8, 6, 6), weights(net, 8, 4, 3, 3), group=2)
    shift, scale, divisor = (number(2 + net.rng.random(shape)) for _ in range(3))
    net.add("Div", net.add("Mul", scale, net.add("Sub", y, shift)), divisor)
    assert has_scaled_weights(checked(net))


def test_shared_weights_are_scaled_for_each_of_their_layers(net):
    x = net.input(1, 8, 6, 6)
    first = net.add("Conv", x, weights(net, 8, 8, 1, 1))
    shared = net.nodes[-1].input[1]
    net.add("Conv", batch_norm(net, net.add("Conv", batch_norm(net, first, 8), shared), 8), shared)
    assert has_scaled_weights(checked(net))


NOT_A_CHANNEL_SCALE = {
    "after an activation": lambda net, y: batch_norm(net, net.add("Relu", y), 8),
    "with a second reader": lambda net, y: net.add("Add", batch_norm(net, y, 8), y),
    "along the width": lambda net, y: net.add("Mul", y, net.normal(8)),
    "along the batch": lambda net, y: net.add("Mul", y, net.normal(8, 1, 1, 1)),
    "after a transpose": lambda net, y: batch_norm(net, net.add("Transpose", y, perm=[0, 2, 1, 3]), 8),
    "given at the run": lambda net, y: net.add("Mul", y, net.input(8, 1, 1)),
    "as the divisor": lambda net, y: net.add("Div", net.normal(8, 1, 1), net.add("Add", y, number(20))),
    "squared": lambda net, y: net.add("Mul", y, y),
    "infinite": lambda net, y: net.add("Tanh", net.add("Mul", y, np.full((8, 1, 1), np.inf, np.float32))),
}


@pytest.mark.parametrize("form", NOT_A_CHANNEL_SCALE)
def test_other_scales_leave_the_weights_alone(net, form):
    NOT_A_CHANNEL_SCALE[form](net, conv(net, net.input(8, 4, 8, 8), 4, 8, 3))
    assert not has_scaled_weights(checked(net))


def test_a_convolution_that_is_also_an_output_keeps_its_own_values(net):
    y = conv(net, net.input(1, 4, 8, 8), 4, 8, 3)
    result = checked(net, [y, batch_norm(net, y, 8)])
    assert len(result.kernels) == 1 and not has_scaled_weights(result)


def test_batch_norm_after_run_time_weights_is_an_epilogue(net):
    batch_norm(net, net.add("Conv", net.input(1, 4, 8, 8), net.input(8, 4, 3, 3)), 8)
    assert len(checked(net).kernels) == 1


def test_batch_norm_before_a_padded_convolution_does_not_shift_the_border(net):
    conv(net, batch_norm(net, net.input(1, 4, 8, 8), 4), 4, 8, 3)
    assert not has_scaled_weights(checked(net))


WINDOWS = {
    "Conv": lambda net, x: conv(net, x, 4, 8, 3, stride=2),
    "MaxPool": lambda net, x: net.add("MaxPool", x, pads=[1] * 4, **WINDOW),
    "AveragePool": lambda net, x: net.add("AveragePool", x, pads=[1] * 4, count_include_pad=0, **WINDOW),
}


@pytest.mark.parametrize(("mode", "fill"), [("constant", 0), ("constant", 1.5), ("reflect", 0), ("edge", 0)])
@pytest.mark.parametrize("window", WINDOWS)
def test_a_pad_before_a_window_is_free_and_keeps_its_own_fill(net, window, mode, fill):
    """The data is negative, so that a zero from the Pad wins a maximum, which the window's own padding must not."""
    x = net.given(-1 - np.abs(net.normal(1, 4, 7, 9)))
    WINDOWS[window](net, net.add("Pad", x, ints(0, 0, 2, 1, 0, 0, 0, 3), number(fill), mode=mode))
    plan = checked(net).plan
    assert (len(plan.dispatches), plan.arena_bytes) == (1, 0)


def test_a_windows_padding_does_not_bring_back_what_a_pad_cropped(net):
    conv(net, net.add("Pad", net.input(1, 4, 9, 9), ints(0, 0, -2, 1, 0, 0, -1, -3)), 4, 8, 3)
    assert len(checked(net).kernels) == 1


def test_work_on_constants_is_done_at_compile_time(net):
    direction = net.add("LpNormalization", net.normal(24, 16), axis=0)
    net.add("MatMul", net.input(5, 16), net.add("Transpose", net.add("Mul", direction, net.normal(16))))
    result = checked(net)
    assert (len(result.kernels), constant_count(result)) == (1, 1)


def test_a_broadcast_constant_is_not_stored_at_its_full_size(net):
    net.add("Add", net.input(512, 512), net.add("Mul", net.normal(512, 1), net.normal(1, 512)))
    result = checked(net)
    assert len(result.kernels) == 1
    assert sum(block.nbytes for block in result.plan.blocks if block.role == "weights") <= 2 * 512 * 4


def test_a_uniform_constant_becomes_a_literal(net):
    net.add("Mul", net.input(6, 8), np.full((6, 8), 2.5, np.float32))
    assert constant_count(checked(net)) == 0


def test_zeros_of_both_signs_are_not_uniform(net):
    net.add("Tanh", net.add("Div", net.input(2), np.float32([0.0, -0.0])))
    assert constant_count(checked(net)) == 1


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_quantised_weights_stay_small(net, precision):
    quantised = net.rng.integers(-127, 128, (64, 64), np.int8)
    net.add("MatMul", net.input(32, 64), net.add("DequantizeLinear", quantised, np.abs(net.normal(64)), axis=1))
    result = checked(net, precision=precision)
    assert len(result.kernels) == 1
    assert sum(memoryview(each.data).nbytes for each in result.plan.constants) <= quantised.nbytes + 64 * 4


def test_a_bias_of_zero_is_dropped_from_a_sum_and_costs_no_dispatch_elsewhere():
    net, zeros = Net(), np.zeros(64, np.float32)
    net.add("Add", net.add("MatMul", net.add("Add", net.input(9000, 64), zeros), net.normal(64, 64)), zeros)
    (node,) = checked(net).graph
    assert isinstance(node.stores[0].body, Result) and node.left.op is Op.ADD
