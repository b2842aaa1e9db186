"""The kernels for devices without tensor cores: packed halves, Winograd's, and those with no shared memory."""

from dataclasses import replace

import numpy as np
import pytest

import vkplan
from support import drivers, oracle
from support.compiling import LARGE_GPU, compiled
from support.layers import conv, linear, weights
from support.net import Net
from support.processes import run_tests
from vkplan.compiler.codegen.selector import candidates, usual_sizes
from vkplan.request.compilation import Request
from vkplan.runtime.format import target as vulkan
from vkplan.runtime.format.families import PRESETS

on_a_device = pytest.mark.skipif(oracle.ON_EVALUATOR, reason="the evaluator has no kernels")
every_kernel = pytest.mark.parametrize("kernel", ["halves", "winograd", "direct"])

CHANNELS = 16


def without(target, *features):
    return replace(target, features=tuple(name for name in target.features if name not in features))


NO_TENSOR_CORES = replace(without(LARGE_GPU, vulkan.COOPERATIVE_MATRIX), fragments=())


def halves_of(array):
    return array.astype(np.float16).astype(np.float32)


def run(net, kernel, **options):
    plan = vkplan.compile(net.model(), precision="fp16", algorithm=kernel, **options)
    assert {dispatch.kernel for dispatch in plan.dispatches} == {kernel}
    with vkplan.load(plan) as session:
        (actual,) = session.run(net.feeds).values()
    return actual


def window_over(x, w):
    """Both are exact in fp16, so that any error is the sum's."""
    net = Net()
    net.add("Conv", net.given(halves_of(x)), halves_of(w), pads=[1] * 4)
    return net


def drawn(seed=0):
    net = Net(seed=seed)
    return net.normal(1, CHANNELS, 7, 9), weights(net, 12, CHANNELS, 3, 3)


def error_of(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@on_a_device
@every_kernel
@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
def test_sums_keep_their_digits_over_the_range_of_fp16(kernel, scale):
    x, w = drawn()
    net = window_over(x * np.float32(scale), w)
    assert error_of(run(net, kernel), *net.expected()) < 6e-4


@on_a_device
@pytest.mark.parametrize("kernel", ["tiled", "direct"])
def test_subnormal_weights_count_without_float_controls(kernel):
    x, w = drawn()
    w *= np.float32(1e-4)
    x[:, 0], w[:, 0] = 0, 1  # or the weights would be kept in fp32
    net = window_over(100 * x, w)
    assert error_of(run(net, kernel, target="portable"), *net.expected()) < 1e-5


def test_they_count_on_swiftshader():
    run_tests(drivers.swiftshader(), f"{__file__}::test_subnormal_weights_count_without_float_controls")


@on_a_device
@every_kernel
def test_products_beyond_fp16_still_cancel(kernel):
    x, w = drawn()
    x[:, :2], w[:, 0], w[:, 1] = 1000, 100, -100
    net = window_over(x, w)
    np.testing.assert_allclose(run(net, kernel), *net.expected(), atol=0.2)


@on_a_device
@every_kernel
@pytest.mark.parametrize("special", [np.inf, -np.inf, np.nan])
def test_a_special_value_reaches_its_own_windows_and_no_others(kernel, special):
    x, w = drawn()
    x[0, 3, 2, 5] = x[0, 9, 6, 0] = special
    net = window_over(x, w)
    (expected,) = net.expected()
    assert 0 < np.isfinite(expected).mean() < 1
    np.testing.assert_allclose(run(net, kernel), expected, atol=1e-2)


@on_a_device
@every_kernel
def test_small_integers_and_empty_windows_are_exact(kernel):
    x, w = drawn()
    x, w = np.round(2 * x), np.round(20 * w)
    x[..., :4] = 0
    net = window_over(x, w)
    np.testing.assert_array_equal(run(net, kernel), *net.expected())


@on_a_device
@pytest.mark.parametrize("depth", [64, 2048])
def test_packed_sums_at_most_double_the_error_of_a_deep_network(depth):
    net = Net()
    y = net.input(32, depth)
    for fan_in, fan_out in [(depth, 64), (64, 64), (64, depth), (depth, 64)]:
        y = net.add("Relu", net.add("MatMul", y, weights(net, fan_in, fan_out, fan_in=fan_in)))
    packed, plain = (error_of(run(net, kernel), *net.expected()) for kernel in ("halves", "tiled"))
    assert plain < packed < 2 * plain


@on_a_device
@every_kernel
def test_one_plan_serves_odd_and_even_sizes(kernel):
    net = Net()
    conv(net, net.input("batch", CHANNELS, "height", "width"), CHANNELS, 10, 3, bias=net.normal(10))
    dims = {"batch": (1, 3), "height": (1, 12), "width": (1, 21)}
    plan = vkplan.compile(net.model(), precision="fp16", algorithm=kernel, dims=dims)
    assert {dispatch.kernel for dispatch in plan.dispatches} == {kernel}
    with vkplan.load(plan) as session:
        for batch, height, width in [(1, 1, 1), (3, 12, 21), (2, 5, 2), (1, 2, 7)]:
            feeds = {"x0": net.normal(batch, CHANNELS, height, width)}
            oracle.assert_same(session.run(feeds), oracle.reference(net.model(), feeds), rtol=0, atol=1e-2)


def large_layers():
    net = Net()
    y = conv(net, net.input(8, 128, 56, 56), 128, 128)
    conv(net, net.add("Relu", conv(net, net.add("Relu", y), 128, 128, 3)), 128, 256)
    return net.model()


@pytest.mark.parametrize(
    ("target", "precision", "kernels"),
    [
        (NO_TENSOR_CORES, "fp16", ["halves", "winograd", "halves"]),
        (NO_TENSOR_CORES, "fp32", ["tiled"] * 3),
        (without(NO_TENSOR_CORES, vulkan.ROUNDS_HALVES_EVENLY), "fp16", ["tiled", "winograd", "tiled"]),
        (without(NO_TENSOR_CORES, vulkan.CONVERTS_TINY_HALVES), "fp16", ["tiled", "winograd", "tiled"]),
        (without(NO_TENSOR_CORES, vulkan.KEEPS_SPECIAL_HALVES), "fp16", ["tiled", "winograd", "tiled"]),
        (PRESETS["intel"], "fp16", ["halves"] * 3),
        (PRESETS["portable"], "fp32", ["tiled"] * 3),
        (PRESETS["mali"], "fp16", ["direct"] * 3),
        (PRESETS["mali"], "fp32", ["direct"] * 3),
    ],
)
def test_the_choice_follows_the_target(target, precision, kernels):
    assert compiled(large_layers(), target, precision=precision).kernels == kernels


@pytest.mark.parametrize("preset", ["amd", "mali"])
def test_a_model_of_halves_is_summed_in_fp32_unless_fp16_is_asked_for(preset):
    net = Net()
    net.add("MatMul", net.given(np.ones((512, 512), np.float16)), net.normal(512, 512).astype(np.float16))

    def is_packed(precision):
        (dispatch,) = compiled(net.model(), PRESETS[preset], precision=precision).plan.dispatches
        return dispatch.kernel == "halves" or "in_halves=True" in dispatch.schedule

    assert is_packed("fp16") and not is_packed("fp32")


def test_few_outputs_still_share_their_sum_where_shared_memory_is_cache():
    net = Net()
    linear(net, net.input(8, 8192), 8192, 16)
    assert compiled(net.model(), PRESETS["mali"]).kernels == ["tiled"]


def test_forcing_winograd_leaves_other_products_on_tensor_cores():
    assert compiled(large_layers(), precision="fp16", algorithm="winograd").kernels == ["matrix", "winograd", "matrix"]


@pytest.mark.parametrize("pieces", [1, 8])
def test_few_registers_load_a_factor_of_many_pieces_a_vector_at_a_time(pieces):
    """SwiftShader, for one, cannot compile a loop that has three such loads."""
    net = Net()
    parts = [conv(net, net.input(1, 8, 32, 32), 8, 96 // pieces) for _ in range(pieces)]
    conv(net, net.add("Concat", *parts, axis=1), 96, 24, 3)
    *_, last = compiled(net.model(), PRESETS["portable"], precision="fp16").graph.primitives()
    options = Request.checked(target="portable", precision="fp16").options
    tiles = [schedule.tile for _, schedule in candidates(last, options, usual_sizes(last, options))]
    assert (max(tile.m * tile.k / 4 / tile.threads for tile in tiles) <= 1) == (pieces == 8)
