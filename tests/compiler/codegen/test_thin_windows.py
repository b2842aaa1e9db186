"""Windows over few channels, or over narrow groups of them, give onnxruntime's answer in the kernels made for them."""

import random

import numpy as np
import pytest

import vkplan
from support import oracle
from support.compiling import compiled, every_candidate
from support.emulation import emulated, is_native, nearest_target
from support.environment import require_matrices
from support.layers import conv, ints, weights
from support.marks import seeds
from support.net import Net
from vkplan.compiler.codegen.kernels.resident import choice as resident
from vkplan.compiler.codegen.kernels.strips import choice as strips
from vkplan.compiler.passes.target import choose_schedules
from vkplan.runtime.format.families import PRESETS
from vkplan.runtime.format.target import PORTABLE

pytestmark = pytest.mark.skipif(oracle.ON_EVALUATOR, reason="the evaluator has no schedules")

ERROR = {"fp32": 2e-5, "fp16": 6e-3}  # at any element, relative to the largest


@pytest.fixture(autouse=True)
def poisoned_and_large(monkeypatch):
    """What a run reads before writing is NaN, and these small layers count as large."""
    monkeypatch.setenv("VKPLAN_POISON", "1")
    monkeypatch.setattr(strips, "TERMS_PER_CORE", 0)
    monkeypatch.setattr(strips, "OUTPUTS_PER_CORE", 0)
    monkeypatch.setattr(resident, "PIXELS_PER_CORE", 0)


def layer(space, window, groups, fan_in=1, fan_out=1, batch=2, operator="Conv", dense=False, **attributes):
    """Unless it is `dense`, it lies between two that put channels innermost, and do not mix them."""
    net, channels, rank = Net(), groups * fan_in, len(space)

    def scaled(x, count):
        return x if dense else net.add("Conv", x, 2 + net.normal(count, 1, *[1] * rank) / 4, group=count)

    x = scaled(net.input(batch, channels, *space), channels)
    reach = (np.array(window) - 1) * attributes.get("dilations", 1)
    attributes = {"kernel_shape": window, "pads": (reach // 2).tolist() * 2, "name": "subject"} | attributes
    if operator.endswith("Pool"):
        y = net.add(operator, x, **attributes)
    else:
        kernel = weights(net, groups * fan_out, fan_in, *window)
        y = net.add(operator, x, kernel, net.normal(groups * fan_out), group=groups, **attributes)
    scaled(net.add("LeakyRelu", net.add("Add", y, net.input(*net.shape_of(y)))), groups * fan_out)
    return net


def with_special_values(net):
    data = next(iter(net.feeds.values()))
    data[0, 1].flat[-1], data[-1, -1].flat[0] = np.nan, np.inf
    return net


def is_subject(origin):
    return any("subject" in name for name in origin)


def check(monkeypatch, net, kernel, pick=max, precision="fp32", emulate=False, **options):
    """`pick` is given the kernel's schedules as tuples of their fields."""

    def picked(node, *arguments):
        ranked = every_candidate(node, *arguments)
        if not is_subject(node.origin):
            return [each for each in ranked if each[1].kernel != "strips"]
        offered = {tuple(vars(schedule).values()): schedule for _, schedule in ranked if schedule.kernel == kernel}
        return [(0, offered[pick(list(offered))])]

    monkeypatch.setattr(choose_schedules, "candidates", picked)
    plan, (expected,) = vkplan.compile(net.model(), precision=precision, **options), net.expected()
    (subject,) = (dispatch for dispatch in plan.dispatches if is_subject(dispatch.nodes))
    with vkplan.load(emulated(plan) if emulate else plan) as session:
        (actual,) = session.run(net.feeds).values()
    error = ERROR[precision] * np.abs(expected[np.isfinite(expected)]).max()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=error, err_msg=subject.schedule)


def of_several_outputs(seed):
    return lambda schedules: random.Random(seed).choice([each for each in schedules if 1 < each[1] <= 7])


STENCILS = {
    "7x7": {"space": (8, 13), "window": (7, 7), "groups": 12},
    "strided": {"space": (7, 18), "window": (3, 5), "groups": 13, "strides": [2, 2]},
    "dilated": {"space": (9, 23), "window": (3, 3), "groups": 8, "dilations": [2, 3]},
    "strided and dilated": {"space": (5, 40), "window": (2, 4), "groups": 5, "strides": [1, 2], "dilations": [2, 3]},
    "long": {"space": (50,), "window": (37,), "groups": 16},
    "down": {"space": (11, 3), "window": (5, 1), "groups": 9},
    "volume": {"space": (3, 4, 9), "window": (3, 2, 3), "groups": 8},
    "twice as many": {"space": (5, 9), "window": (3, 3), "groups": 7, "fan_out": 2},
    "three times as many": {"space": (5, 9), "window": (3, 3), "groups": 5, "fan_out": 3},
    "narrow groups": {"space": (5, 9), "window": (3, 3), "groups": 3, "fan_in": 6, "fan_out": 4},
    "few outputs": {"space": (5, 11), "window": (3, 3), "groups": 1, "fan_in": 32, "fan_out": 3},
    "dense": {"space": (9, 30), "window": (5, 11), "groups": 3, "dense": True},
    "transposed": {"space": (4, 7), "window": (4, 4), "groups": 8, "operator": "ConvTranspose", "strides": [2, 2]},
    "averages": {"space": (6, 10), "window": (3, 3), "groups": 10, "operator": "AveragePool"},
}


@pytest.mark.parametrize("seed", seeds(1, 4))
@pytest.mark.parametrize("name", STENCILS)
def test_strips(monkeypatch, name, seed):
    draw = random.Random(f"{name} {seed}")
    options = {"precision": draw.choice(list(ERROR)), "elempack": draw.choice(["auto", 1, 4, 8])}
    options |= {"storage": draw.choice(["buffer", "buffer", "image"]), "algorithm": "strips"}
    check(monkeypatch, with_special_values(layer(**STENCILS[name])), "strips", of_several_outputs(seed), **options)


def test_strips_of_maxima(monkeypatch):
    net = layer((7, 17), (3, 3), 12, operator="MaxPool", strides=[2, 2], ceil_mode=1)
    check(monkeypatch, net, "strips", of_several_outputs(0), "fp16")


def test_strips_within_portable_limits(monkeypatch):
    check(monkeypatch, layer(**STENCILS["7x7"]), "strips", precision="fp16", target=PORTABLE)


def test_strips_over_tokens_that_are_seen_as_an_image(monkeypatch):
    net = Net()
    tokens = net.add("Transpose", net.add("MatMul", net.input(2, 45, 6), weights(net, 6, 16)), perm=[0, 2, 1])
    conv(net, net.add("Reshape", tokens, ints(2, 16, 5, 9)), 16, 16, 3, group=16, name="subject")
    check(monkeypatch, net, "strips", of_several_outputs(0))


def test_padding_times_an_infinite_weight_is_nan():
    net, kernel = Net(), np.ones((8, 1, 3, 3), np.float32)
    kernel[1, 0, 0, 0] = kernel[2, 0, 1, 2] = np.inf
    net.add("Conv", net.given(np.ones((1, 8, 4, 16), np.float32)), kernel, group=8, pads=[1] * 4)
    (actual,) = oracle.run(net.model(), net.feeds, algorithm="strips").values()
    expected = np.zeros(actual.shape, bool)
    expected[0, 1, 0] = expected[0, 1, :, 0] = expected[0, 2, :, -1] = True
    np.testing.assert_array_equal(np.isnan(actual), expected)


def groups(count, width, space=(9, 17), window=(3, 3), **more):
    return {"space": space, "window": window, "groups": count, "fan_in": width, "fan_out": width} | more


def slow(geometry, name):
    return pytest.param(geometry, id=name, marks=pytest.mark.slow)


def on_quads():
    return {"target": nearest_target("nvidia"), "precision": "fp16"}


@pytest.mark.parametrize(
    "geometry",
    [
        pytest.param(groups(11, 4), id="of four"),
        pytest.param(groups(3, 24, (5, 9), (3, 2), strides=[2, 1]), id="of 24, strided"),
        pytest.param(groups(3, 16, (9, 12), (2, 2), dilations=[2, 3]), id="dilated"),
        pytest.param(groups(1, 3, fan_out=40, dense=True, strides=[2, 2]), id="a first layer"),
        slow(groups(9, 2, (3, 3), batch=5), "of two, in narrow images"),
        slow(groups(5, 8, (9, 20), strides=[2, 2]), "of eight, strided"),
        slow(groups(7, 2, (7, 5), (4, 1), fan_out=8, strides=[3, 2]), "that widen"),
        slow(groups(9, 3, (5, 6), (2, 3), dense=True), "of three"),
        slow(groups(1, 40, (4, 9), fan_out=3), "a last layer"),
        slow(groups(6, 4, (40,), (5,)), "along a line"),
    ],
)
def test_resident_weights_keep_each_groups_special_values_to_itself(monkeypatch, geometry):
    def pick(schedules):
        return max(each for each in schedules if each[0] <= 2)

    net = with_special_values(layer(**geometry))
    check(monkeypatch, net, "resident", pick, emulate=not is_native("nvidia"), algorithm="resident", **on_quads())


@pytest.mark.parametrize("kernel", ["strips", "resident"])
def test_ranged_sizes(kernel):
    net, options = Net(), on_quads() if kernel == "resident" else {"precision": "fp32"}
    conv(net, net.input("n", 20, "h", "w"), 20, 20, 3, 2, group=5)
    plan = vkplan.compile(net.model(), dims={"n": (1, 3), "h": (1, 6), "w": (1, 60)}, **options)
    assert {dispatch.kernel for dispatch in plan.dispatches} == {kernel}
    with vkplan.load(emulated(plan) if kernel == "resident" and not is_native("nvidia") else plan) as session:
        for shape in [(1, 20, 1, 1), (3, 20, 6, 60), (2, 20, 5, 29)]:
            feeds, error = {"x0": net.normal(*shape)}, 3 * ERROR[options["precision"]]
            oracle.assert_same(session.run(feeds), oracle.reference(net.model(), feeds), rtol=0, atol=error)


@pytest.mark.parametrize(
    "geometry",
    [
        pytest.param(groups(1, 3, (14, 21), (7, 7), strides=[2, 2]), id="7x7"),
        slow(groups(1, 3, (14, 21), (9, 9)), "9x9"),
        slow(groups(1, 4, (14, 21), (6, 5), strides=[3, 1]), "over four"),
    ],
)
def test_a_row_of_taps_over_few_channels_becomes_channels(monkeypatch, geometry):
    require_matrices()
    net = with_special_values(layer(**geometry | {"fan_out": 12, "dense": True}))
    check(monkeypatch, net, "halo", lambda schedules: schedules[0], "fp16", algorithm="halo")


@pytest.mark.parametrize(
    ("preset", "batch", "taps", "width", "precision", "kernel"),
    [
        ("nvidia", 16, 7, 1, "fp16", "strips"),
        ("nvidia", 1, 3, 1, "fp16", "reduce"),
        ("nvidia", 16, 3, 4, "fp32", "strips"),
        ("nvidia", 16, 3, 4, "fp16", "resident"),
        ("nvidia", 16, 3, 64, "fp16", "halo"),
        ("amd-rdna3", 16, 3, 4, "fp16", "strips"),
        ("portable", 16, 3, 8, "fp32", "strips"),
    ],
)
def test_what_is_chosen_for_groups(monkeypatch, preset, batch, taps, width, precision, kernel):
    monkeypatch.undo()
    net = Net()
    conv(net, conv(net, net.input(batch, 8, 28, 28), 8, 256), 256, 256, taps, group=256 // width)
    assert compiled(net.model(), PRESETS[preset], precision=precision).kernels[-1] == kernel


def test_a_sum_over_a_reshaped_tensor_is_no_window():
    net = Net()
    net.add("ReduceSum", net.add("Reshape", net.input(35, 6, 11), ints(33, 70)), ints(1))
    assert compiled(net.model()).kernels == ["reduce"]


@pytest.mark.parametrize(("operator", "dtype"), [("ConvInteger", np.uint8), ("Conv", np.float16)])
def test_strips_of_other_types(operator, dtype):
    net = Net()
    x, kernel = (net.rng.integers(0, 6, shape).astype(dtype) for shape in [(1, 8, 5, 21), (8, 2, 3, 3)])
    net.add(operator, net.given(x), kernel, group=4, pads=[1] * 4)
    plan = vkplan.compile(net.model(), algorithm="strips")
    assert [dispatch.kernel for dispatch in plan.dispatches] == ["strips"]
    with vkplan.load(plan) as session:
        oracle.assert_same(session.run(net.feeds), oracle.reference(net.model(), net.feeds), rtol=0, atol=0)
