"""Wherever a number becomes fp16 it rounds to nearest even, with the device's own conversion or without it."""

import os
import re
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from onnx import TensorProto

import vkplan
from support import drivers
from support.environment import unavailable
from support.layers import ints
from support.net import Net
from support.processes import run_script, run_tests
from vkplan.runtime.device import open_device
from vkplan.runtime.format.target import ROUNDS_HALVES_EVENLY

TARGETS = ["auto", "portable"]
HALVES = np.arange(1 << 16).astype(np.uint16).view(np.float16)


def awkward(dtype=np.float32, finite=False):
    """Every fp16 number and every tie between two, with its neighbours, of both signs, repeated to fill 2 ** 18."""
    exact = np.append(HALVES[:0x7C00].astype(dtype), dtype(65536))
    ties = (exact[:-1] + exact[1:]) / 2
    x = np.concatenate([exact[:-1], ties, np.nextafter(ties, dtype(0)), np.nextafter(ties, dtype(np.inf))])
    x = np.concatenate([x, np.array([1e-45, 1e-38, 1e-20, 65536, 131040, 3e38, np.inf, np.nan], dtype)])
    x = x[x < 65520] if finite else x
    return np.resize(np.concatenate([x, -x]), 1 << 18)


def rounded(x):
    with np.errstate(over="ignore"):
        return x.astype(np.float16)


def assert_identical(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)
    np.testing.assert_array_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


def ran(net, **options):
    plan = vkplan.compile(net.model(), **options)
    with vkplan.load(plan) as session:
        (y,) = session.run(net.feeds).values()
    return plan, y


def half(net, x):
    return net.add("Cast", x, to=TensorProto.FLOAT16)


# Each adds nodes to a net, and gives the right result and the options to compile with.


def cast_in_vectors(net):
    half(net, net.given(awkward()))
    return rounded(awkward()), {}


def cast_one_at_a_time(net):
    x = awkward()[: 511 * 513].reshape(511, 513)
    net.add("Transpose", half(net, net.given(x)))
    return rounded(x).T, {}


def cast_in_a_register(net):
    net.add("Cast", half(net, net.given(awkward())), to=TensorProto.FLOAT)
    return rounded(awkward()).astype(np.float32), {}


def cast_of_integers(net):
    x = np.arange(-70000, 70000, dtype=np.int32)
    half(net, net.given(x))
    return rounded(x), {}


def widened(net):
    net.add("Cast", net.given(HALVES), to=TensorProto.FLOAT)
    return HALVES.astype(np.float32), {}


def product_of_halves(net):
    """It is exact in fp32, and these factors make ties, subnormals and overflow of it."""
    factors = np.float16([[1.5], [0.5], [-3], [2**-10]])
    net.add("Mul", net.given(HALVES), net.given(factors))
    with np.errstate(invalid="ignore"):
        return rounded(HALVES.astype(np.float32) * factors), {}


def sum_of_a_row(net):
    """Each number and half its last place, in two quarters, which would be lost if they were added to it as halves."""
    x = HALVES[0x0C00:0x7C00]
    quarter = (2.0 ** (np.frexp(x.astype(np.float32))[1] - 13)).astype(np.float16)
    rows = np.stack([x, quarter, quarter], axis=1)
    net.add("ReduceSum", net.given(rows), ints(1), keepdims=0)
    return rounded(rows.astype(np.float32).sum(axis=1)), {}


def _between_kernels(net, x, storage):
    """Each pool picks one of two equal numbers, and the first stores its result as fp16."""
    x = x.reshape(1, 64, 64, 1, 64)
    window = {"kernel_shape": [2, 1], "strides": [2, 1]}
    first = net.add("MaxPool", net.given(np.repeat(x, 4, axis=3).reshape(1, 64, 256, 64)), **window)
    net.add("MaxPool", first, **window)
    return rounded(x[:, :, :, 0]).astype(np.float32), {"precision": "fp16", "storage": storage}


def buffer_between_kernels(net):
    return _between_kernels(net, awkward(), "buffer")


def image_between_kernels(net):
    return _between_kernels(net, awkward(finite=True), "image")


def infinity_in_an_image(net):
    return _between_kernels(net, np.resize(np.float32([65519, 65520, -3e38, np.inf, np.nan]), 1 << 18), "image")


CONVERSIONS = {
    case.__name__: case
    for case in (
        cast_in_vectors,
        cast_one_at_a_time,
        cast_in_a_register,
        cast_of_integers,
        widened,
        product_of_halves,
        sum_of_a_row,
        buffer_between_kernels,
        image_between_kernels,
        infinity_in_an_image,
    )
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", CONVERSIONS)
def test_ties_subnormals_and_overflow(name, target):
    expected, options = CONVERSIONS[name](net := Net())
    plan, y = ran(net, target=target, **options)
    assert_identical(y, expected)
    if "storage" in options:
        assert (options["storage"], "float16") in {(tensor.storage, tensor.format) for tensor in plan.tensors}


def test_a_double_is_rounded_once():
    half(net := Net(), net.given(awkward(np.float64)))
    assert_identical(ran(net)[1], rounded(awkward(np.float64)))


def test_they_hold_on_swiftshader():
    """But for one: in an fp16 image, SwiftShader itself turns infinity into NaN."""
    chosen = "portable and not infinity_in_an_image"
    run_tests(drivers.swiftshader(), f"{__file__}::test_ties_subnormals_and_overflow", "-k", chosen)


@pytest.fixture(params=["own conversion", "integer operations"])
def with_matrices(request):
    device = open_device().target
    if not device.fragments:
        unavailable("this device has no cooperative matrices")
    left_out = ROUNDS_HALVES_EVENLY if request.param == "integer operations" else None
    return replace(device, features=tuple(feature for feature in device.features if feature != left_out))


def staged_on_the_left(net, x):
    net.add("MatMul", net.given(x.reshape(-1, 32)), np.eye(32, dtype=np.float32))
    return "matrix"


def staged_on_the_right(net, x):
    net.add("MatMul", net.given(np.eye(32, dtype=np.float32)), net.given(x.reshape(32, -1)))
    return "matrix"


def staged_with_a_halo(net, x):
    centre = np.pad(np.eye(16, dtype=np.float32)[..., None, None], [(0, 0), (0, 0), (1, 1), (1, 1)])
    net.add("Conv", net.given(x.reshape(1, 16, 64, -1)), centre, pads=[1] * 4)
    return "halo"


@pytest.mark.parametrize("build", [staged_on_the_left, staged_on_the_right, staged_with_a_halo])
def test_the_factors_of_tensor_cores(build, with_matrices):
    """A product with the identity gives back its other factor, as that was rounded."""
    x = np.random.default_rng(0).choice(awkward(finite=True), 1 << 14)
    kernel = build(net := Net(), x)
    plan, y = ran(net, target=with_matrices, precision="fp16", algorithm=kernel)
    assert [dispatch.kernel for dispatch in plan.dispatches] == [kernel]
    np.testing.assert_array_equal(y.ravel(), rounded(x))


def test_the_weights_of_attention(with_matrices):
    """They are rounded and their total is not, so the mean of ones shows a bias: truncating loses 3e-4."""
    net = Net()
    scores = net.add("MatMul", net.given(net.normal(2, 64, 32) / 4), net.input(2, 32, 256))
    net.add("MatMul", net.add("Softmax", scores), net.given(np.ones((2, 256, 32), np.float32)))
    plan, y = ran(net, target=with_matrices, precision="fp16")
    assert [dispatch.kernel for dispatch in plan.dispatches] == ["attention"]
    assert abs(y.mean(dtype=np.float64) - 1) < 3e-5


_BUILD_PIPELINES = """
import os, sys
import vkplan
from support.net import Net
from test_half_rounding import CONVERSIONS
from vkplan.runtime.statistics import dispatch_statistics

os.dup2(1, 2)  # RADV prints the instructions on stderr
for name in sys.argv[2:]:
    _, options = CONVERSIONS[name](net := Net())
    print("<case>", flush=True)
    dispatch_statistics(vkplan.compile(net.model(), target=sys.argv[1], **options))
"""


@pytest.mark.parametrize(("preset", "family"), drivers.RADV_FAMILIES.items())
def test_radv_converts_with_the_instructions_that_round(preset, family):
    names = [name for name in CONVERSIONS if name not in ("cast_in_a_register", "widened")]
    with mock.patch.dict(os.environ, drivers.radv(family), RADV_DEBUG="shaders,nocache"):
        _, *listings = run_script(_BUILD_PIPELINES, preset, *names).split("<case>")
    for name, listing in zip(names, listings, strict=True):
        assert re.search("v_cvt_f16_f32|v_fma_mixlo_f16", listing), name
        assert not re.search("v_cvt_pk_?rtz|s_round_mode", listing), name
