"""64-bit arithmetic is done in 32 bits wherever that is proved to be enough, and nowhere else."""

import numpy as np
import pytest
from onnx import TensorProto

from support.compiling import compiled
from support.integers import RandomArithmetic
from support.net import Net
from vkplan.compiler.ir.dtypes import F32, I32
from vkplan.runtime.device import open_device
from vkplan.runtime.format.target import INT64, PORTABLE


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("portable", [True, False], ids=["portable", "the device"])
def test_random_arithmetic_agrees_with_numpy(seed, portable):
    source = RandomArithmetic(seed)
    bodies = [source.expression() for _ in range(24)]
    bodies = [body.cast(source.pick([body.dtype, I32, *[F32] * portable])) for body in bodies]
    for body, actual in zip(bodies, source.run(bodies, PORTABLE if portable else open_device().target), strict=True):
        np.testing.assert_array_equal(actual, source.evaluate(body), err_msg=str(body))


def arg_max(net):
    found = net.add("ArgMax", net.input(5, 70), axis=1)
    net.add("Cast", net.add("Mod", found, np.array(7)), to=TensorProto.FLOAT)
    net.add("Less", found, np.array(30))


def cast_index(net):
    at = net.add("Cast", net.given(np.int16([3, -1, 0])), to=TensorProto.INT64)
    net.add("Gather", net.input(9, 4), net.add("Div", net.add("Mul", at, np.array(5)), np.array(2)))


def shape(net):
    size = net.add("Gather", net.add("Shape", net.input("n")), np.array(0))
    positions = net.add("Range", np.array(0), size, np.array(1))
    net.add("Less", net.add("Mul", positions, positions), size)


def low_word(net):
    x = net.given(np.int64([2**40 + 3, -5]))
    net.add("Cast", net.add("Add", net.add("Mul", x, x), np.array(2**35 + 1)), to=TensorProto.INT32)


@pytest.mark.parametrize("build", [arg_max, cast_index, shape, low_word])
def test_what_fits_32_bits_costs_nothing(build):
    build(net := Net())
    options = {"dims": {"n": (1, 1000)}} if net.ranged else {}
    assert INT64 not in compiled(net.model(), **options).plan.features
    for shader in compiled(net.model(), "portable", **options).plan.shaders:
        assert "vk_wide" not in shader.glsl and "ivec2" not in shader.glsl
    net.check_sizes(n=[1, 1000]) if net.ranged else net.check()
