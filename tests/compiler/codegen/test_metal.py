"""The `apple` preset's kernels, translated to Metal's language as MoltenVK does it. Nothing here can run them."""

import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from onnx import TensorProto

from support import drivers
from support.compiling import compiled, every_candidate
from support.layers import conv, encoder_layer, ints, linear, weights
from support.net import Net
from vkplan.compiler.codegen.selector import ALGORITHMS
from vkplan.compiler.passes.target import choose_schedules
from vkplan.runtime.format.families import PRESETS
from vkplan.runtime.format.target import WORKGROUP_FENCES

APPLE = PRESETS["apple"]
BUFFER_SLOTS = 31


def transformer(net):
    encoder_layer(net, net.input(1, 128, 128), 128, 2)


def windows(net):
    y = net.add("Relu", conv(net, net.input(1, 3, 112, 112), 3, 64, 7, 2))
    y = conv(net, net.add("Relu", conv(net, y, 64, 64, 3)), 64, 64, 5, group=64)
    y = net.add("MaxPool", y, kernel_shape=[3, 3], pads=[1] * 4)
    net.add("ConvTranspose", y, weights(net, 64, 16, 4, 4), strides=[2, 2])


def long_products(net):
    """So few tiles that another device would split their sums."""
    linear(net, net.input(16, 4096), 4096, 32)
    conv(net, net.input(1, 512, 6, 6), 512, 32, 3)


def rows(net):
    x = net.input(64, 3000)
    net.add("ReduceSum", x, ints(0, 1))
    net.add("CumSum", x, np.array(1))
    net.add("ArgMax", x, axis=1)
    net.add("Transpose", x)
    net.add("NonMaxSuppression", net.input(1, 100, 4), net.input(1, 2, 100), ints(10), np.float32([0.5]))


def scatters(net):
    places = net.given(np.zeros(300, np.int64))
    for dtype, reduction in [(np.float32, "add"), (np.float16, "max"), (np.int64, "add"), (np.int8, "none")]:
        data, updates = (net.given(np.zeros(size, dtype)) for size in (50, 300))
        net.add("ScatterElements", data, places, updates, reduction=reduction)


def integers(net):
    a, b = (net.given(np.zeros(40, np.int64)) for _ in range(2))
    net.add("Cast", net.add("Pow", net.add("Mod", a, b), net.add("Div", a, b)), to=TensorProto.FLOAT16)
    net.add("Gather", net.normal(100, 16), a)
    net.add("TopK", a, ints(5), outputs=2)
    net.add("MatMulInteger", net.given(np.zeros((32, 64), np.uint8)), np.ones((64, 32), np.int8).cumsum(0, np.int8))


def functions(net):
    x = y = net.input(100)
    for name in ("Erf", "Tan", "Asin", "Acos", "Acosh", "Asinh", "Atanh", "Sinh", "Softplus", "Sign", "Round", "Elu"):
        y = net.add(name, y)
    net.add("Mod", net.add("Pow", y, x), x, fmod=1)


def many_operands(net):
    """More than one kernel takes, with sizes that vary, so that the plan's parameters are bound too."""
    net.add("Sum", *(net.input("n", 8) for _ in range(40)))


def for_apple(build, target=APPLE, **options):
    build(net := Net())
    return compiled(net.model(), target=target, dims={"n": (1, 100)} if net.ranged else {}, **options).plan


def in_metal(shader):
    """Version 3.1 is that of macOS 14."""
    command = [drivers.spirv_cross(), "-", "--msl", "--msl-version", "30100"]
    result = subprocess.run(command, input=shader.spirv, capture_output=True)
    assert result.returncode == 0, result.stderr.decode() + shader.glsl
    return result.stdout.decode()


def buffer_slots(metal):
    return 1 + max(map(int, re.findall(r"\[\[buffer\((\d+)\)]]", metal)), default=-1)


CASES = [(build, {"precision": each}) for build in (transformer, windows, long_products) for each in ("fp32", "fp16")]
CASES += [(build, {}) for build in (rows, scatters, integers, functions, many_operands)]
CASES += [(windows, {"precision": "fp16", "storage": "image"})]


@pytest.mark.parametrize(("build", "options"), CASES, ids=lambda each: getattr(each, "__name__", None) or str(each))
def test_every_kernel_translates(build, options):
    plan = for_apple(build, **options)
    assert plan.shaders and set(plan.features) <= set(APPLE.features)
    for metal in map(in_metal, plan.shaders):
        assert "kernel void" in metal and buffer_slots(metal) <= BUFFER_SLOTS
        assert not re.search(r"\bdouble\d?\b|atomic_u?long|unimplemented op", metal)  # which Metal would not compile


@pytest.mark.parametrize("limit", [APPLE.max_storage_buffers, 64])
def test_tensors_of_several_bindings_fit_only_under_the_presets_limit(limit):
    plan = for_apple(many_operands, replace(APPLE, max_binding_bytes=2048, max_storage_buffers=limit))
    most = max(buffer_slots(in_metal(shader)) for shader in plan.shaders)
    assert (most <= BUFFER_SLOTS) == (limit == APPLE.max_storage_buffers)


@pytest.fixture
def offered(monkeypatch):
    """Every schedule that the selector lists, of which tuning may take any."""
    schedules = []

    def listing(*arguments):
        ranked = every_candidate(*arguments)
        schedules.extend(schedule for _, schedule in ranked)
        return ranked

    monkeypatch.setattr(choose_schedules, "candidates", listing)
    return schedules


@pytest.mark.parametrize("algorithm", [(), *ALGORITHMS])
def test_no_sum_is_split_between_workgroups_whatever_is_forced(algorithm, offered):
    plan = for_apple(long_products, precision="fp16", algorithm=algorithm)
    assert WORKGROUP_FENCES not in plan.features
    assert {getattr(schedule, "splits", 1) for schedule in offered} == {1}


def test_with_fences_those_sums_would_be(offered):
    plan = for_apple(long_products, replace(APPLE, features=(*APPLE.features, WORKGROUP_FENCES)), precision="fp16")
    assert WORKGROUP_FENCES in plan.features
    assert max(getattr(schedule, "splits", 1) for schedule in offered) > 1
