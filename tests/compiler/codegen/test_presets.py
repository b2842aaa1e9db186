"""Each preset's schedules give onnxruntime's answers. Where this device is of another family, it emulates that one."""

import random
from dataclasses import replace

import numpy as np
import pytest

import vkplan
from support import oracle
from support.compiling import compiled, every_candidate
from support.emulation import emulated, is_native, nearest_target
from support.layers import conv, ints, linear, number
from support.marks import seeds
from support.net import Net
from vkplan.compiler.codegen.kernels import tensor_cores
from vkplan.compiler.codegen.kernels.reduce import Rows
from vkplan.compiler.passes.target import choose_schedules
from vkplan.runtime.format.families import PRESETS
from vkplan.runtime.format.target import UNSHARED_FRAGMENTS

pytestmark = pytest.mark.skipif(oracle.ON_EVALUATOR, reason="the evaluator has no schedules")

FUSED = "attention"  # so that a layer has the same nodes at both sizes
TOLERANCES = {"fp32": 2e-5, "fp16": 6e-3}  # of each output's largest value


def _input(net, large, small_shape, large_shape):
    """The small sizes leave tiles partly empty. The large are only compiled."""
    return net.given(np.broadcast_to(np.float32(0), large_shape)) if large else net.input(*small_shape)


def product(net, large):
    depth, columns = (1024, 1024) if large else (136, 44)
    y = linear(net, _input(net, large, (37, depth), (4096, depth)), depth, columns)
    net.add("Add", y, _input(net, large, (37, columns), (4096, columns)))


def product_of_inputs(net, large):
    left = _input(net, large, (2, 35, 72), (16, 1024, 512))
    net.add("MatMul", left, _input(net, large, (2, 72, 27), (16, 512, 1024)))


def window(net, large):
    channels, filters = (128, 128) if large else (40, 20)
    x = _input(net, large, (1, channels, 10, 19), (4, channels, 112, 112))
    net.add("Relu", conv(net, x, channels, filters, 3, bias=net.normal(filters)))


def strided_window(net, large):
    channels, filters = (64, 128) if large else (12, 20)
    conv(net, _input(net, large, (1, channels, 13, 15), (4, channels, 224, 224)), channels, filters, 3, 2)


def attention(net, large):
    queries = _input(net, large, (2, 21, 64), (24, 1024, 64))
    scores = net.add("MatMul", queries, _input(net, large, (2, 64, 76), (24, 64, 1024)))
    shares = net.add("Softmax", net.add("Div", scores, number(8)))
    net.add("MatMul", shares, _input(net, large, (2, 76, 64), (24, 1024, 64)))


def reductions(net, large):
    net.add("LayerNormalization", _input(net, large, (9, 1000), (4096, 1000)), net.normal(1000), net.normal(1000))
    net.add("ReduceSum", _input(net, large, (75, 24), (256, 8192)), ints(0))


LAYERS = (product, product_of_inputs, window, strided_window, attention, reductions)


def _net(layers, large):
    net = Net()
    for layer in layers:
        layer(net, large)
    return net


def force_schedules_of_large(monkeypatch, layers, target, precision):
    """The same layers at two sizes have nodes of the same names."""
    chosen, candidates = {}, choose_schedules.candidates
    monkeypatch.setattr(
        choose_schedules, "candidates", lambda node, *rest: chosen.setdefault(node.origin, candidates(node, *rest))
    )
    compiled(_net(layers, large=True).model(), target, precision=precision, algorithm=FUSED)
    monkeypatch.setattr(choose_schedules, "candidates", lambda node, *_: chosen[node.origin])
    monkeypatch.setattr(tensor_cores, "MIN_SPLIT_PRODUCTS", 0)  # to pack small fp32 weights like large ones


def check(layers, target, precision, emulate):
    net = _net(layers, large=False)
    plan = vkplan.compile(net.model(), target=target, precision=precision, algorithm=FUSED)
    with vkplan.load(emulated(plan) if emulate else plan) as session:
        outputs = session.run(net.feeds)
    schedules = "\n".join(dispatch.schedule for dispatch in plan.dispatches)
    for (name, actual), expected in zip(outputs.items(), net.expected(), strict=True):
        error = TOLERANCES[precision] * np.abs(expected).max()
        np.testing.assert_allclose(actual, expected, rtol=0, atol=error, err_msg=f"{name}, with\n{schedules}")
    return {dispatch.kernel for dispatch in plan.dispatches}


def _cases():
    """Large fp32 layers are in the quick suite only where they go to tensor cores."""
    for preset, target in PRESETS.items():
        yield preset, "fp32", "small"
        yield preset, "fp16", "large"
        in_pieces = tensor_cores.has_quick_pieces(target)
        yield pytest.param(preset, "fp32", "large", marks=() if in_pieces else pytest.mark.slow)
        yield pytest.param(preset, "fp16", "small", marks=pytest.mark.slow)


@pytest.mark.parametrize(("preset", "precision", "sized_for"), list(_cases()))
def test_what_a_preset_chooses(monkeypatch, preset, precision, sized_for):
    target = nearest_target(preset)
    if sized_for == "large":
        force_schedules_of_large(monkeypatch, LAYERS, target, precision)
    kernels = check(LAYERS, target, precision, emulate=not is_native(preset))
    if target.fragments and precision == "fp16":
        assert kernels >= {"matrix", "attention"}
    if target.fragments and sized_for == "large" and (precision == "fp16" or tensor_cores.has_quick_pieces(target)):
        assert kernels >= {"matrix", "halo", "attention"}


@pytest.mark.parametrize("seed", seeds(1, 6))
@pytest.mark.parametrize("preset", ["amd-rdna3", "intel-xe2"], ids=["shared elements", "8x16x16"])
def test_drawn_schedules_on_emulated_matrices(monkeypatch, preset, seed):
    draw = random.Random(seed)

    def one_candidate(node, *rest):
        kernel = "halo" if node.origin[0].startswith("Conv") else None
        return [draw.choice([each for each in every_candidate(node, *rest) if kernel in (None, each[1].kernel)])]

    monkeypatch.setattr(choose_schedules, "candidates", one_candidate)
    layers = (product, product_of_inputs, window, attention) if seed else (product, window)
    assert check(layers, nearest_target(preset), "fp16", emulate=True) >= {"matrix", "halo"}


def test_the_emulation_tells_shared_elements_from_unshared():
    target = nearest_target("amd-rdna3")
    mistaken = replace(target, features=(*target.features, UNSHARED_FRAGMENTS))
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        check([product], mistaken, "fp16", emulate=True)


@pytest.mark.parametrize(
    ("fragments", "usable"), [([(8, 16, 16)], True), ([(16, 4, 16)], False), ([(16, 4, 16), (4, 16, 4)], False)]
)
def test_tensor_cores_need_one_shape_whose_sides_are_all_whole_vectors(fragments, usable):
    target = replace(PRESETS["intel-xe2"], fragments=tuple(fragments))
    assert (compiled(_net([product], large=False).model(), target, precision="fp16").kernels == ["matrix"]) == usable


def test_a_reduction_that_reads_its_row_again(monkeypatch):
    target, schedule = replace(vkplan.devices()[0], registers=48), Rows(width=4, share=16, threads=128)

    def one_candidate(node, *_):
        assert schedule.rereads(node, target) == bool(node.row_stores)
        return [(0, schedule)]

    monkeypatch.setattr(choose_schedules, "candidates", one_candidate)
    assert check([reductions], target, "fp32", emulate=False) == {"reduce"}
