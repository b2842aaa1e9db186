"""Layers of one row and of many, in every format of weights: natively where this device can, and else in emulation."""

import random

import numpy as np
import pytest

import vkplan
from support import oracle
from support.compiling import compiled, every_candidate
from support.emulation import nearest_target, runnable
from support.layers import ints, number, spelled_layer_norm
from support.marks import seeds
from support.net import Net
from support.weight_formats import FORMATS, PACKED, n_bits, plain
from vkplan.compiler.passes.target import choose_schedules
from vkplan.runtime.format.families import PRESETS
from vkplan.runtime.format.formulas import evaluate

pytestmark = pytest.mark.skipif(oracle.ON_EVALUATOR, reason="the evaluator has no schedules")

TOLERANCES = {"fp32": 1e-5, "fp16": 4e-3}  # of the largest finite output
ROWS = {"rows": (1, 20)}


def check(net, preset, precision, inputs, **options):
    model = net.model()
    plan = vkplan.compile(model, target=nearest_target(preset), precision=precision, dims=ROWS, **options)
    with vkplan.load(runnable(plan, preset)) as session:
        for x in inputs:
            expected = oracle.reference(model, {"x0": x})
            peak = max(np.abs(each[np.isfinite(each)]).max(initial=0) for each in expected.values())
            oracle.assert_same(session.run({"x0": x}), expected, rtol=0, atol=TOLERANCES[precision] * peak)
    return plan


def kernels_at(plan, rows):
    return [each.kernel for each in plan.dispatches if evaluate(each.when, plan.completed({"rows": rows}))]


def rms_norm(net, x, width):
    mean = net.add("ReduceMean", net.add("Mul", x, x), ints(-1))
    return net.add("Mul", net.add("Div", x, net.add("Sqrt", net.add("Add", mean, number(1e-5)))), net.normal(width))


def gated(net, layer, x, depth, columns):
    gate = layer(net, x, depth, columns)
    return net.add("Mul", net.add("Mul", gate, net.add("Sigmoid", gate)), layer(net, x, depth, columns))


def gated_in_halves(net, layer, x, depth, columns):
    gate, up = net.add("Split", layer(net, x, depth, 2 * columns), axis=-1, num_outputs=2, outputs=2)
    return net.add("Mul", net.add("Sigmoid", gate), up)


def turned(net, layer, x, depth, columns):
    return rotated(net, layer(net, x, depth, 4 * columns), columns)


def rotated(net, x, columns):
    """A rotary embedding as PyTorch spells it, over two heads."""
    heads = net.add("Reshape", x, ints(0, 2, -1))
    low, high = net.add("Split", heads, axis=-1, num_outputs=2, outputs=2)
    swapped = net.add("Concat", net.add("Neg", high), low, axis=-1)
    return net.add("Add", *(net.add("Mul", each, net.normal(2 * columns)) for each in (heads, swapped)))


def siblings(net, layer, x, depth, columns):
    columns += -columns % 8
    return [turned(net, layer, x, depth, columns), layer(net, x, depth, columns)]


def packed(net, layer, x, depth, columns):
    columns += -columns % 8
    sizes = ints(4 * columns, 4 * columns, columns)
    q, k, v = net.add("Split", biased(net, layer, x, depth, 9 * columns), sizes, axis=-1, outputs=3)
    return [rotated(net, q, columns), rotated(net, k, columns), net.add("Tanh", v)]


def biased(net, layer, x, depth, columns):
    return net.add("Add", layer(net, x, depth, columns), net.normal(columns))


USES = [biased, gated, gated_in_halves, turned, siblings, packed]
NORMS = [rms_norm, spelled_layer_norm]


@pytest.mark.parametrize("seed", seeds(12, 120))
def test_any_schedule_serves_any_format_and_neighbours(monkeypatch, seed):
    draw, net, others = random.Random(seed), Net(seed=seed), choose_schedules.candidates

    def one_candidate(node, *rest):
        thin = [each for each in every_candidate(node, *rest) if each[1].kernel == "matvec"]
        return [draw.choice([each for each in thin if each[1].threads <= 256])] if thin else others(node, *rest)

    monkeypatch.setattr(choose_schedules, "candidates", one_candidate)
    depth, columns = draw.choice([32, 100, 192, 1160]), draw.choice([16, 22, 40, 70])
    layer, x = list(FORMATS.values())[seed % len(FORMATS)], net.input("rows", depth)
    draw.choice(USES)(net, layer, draw.choice([*NORMS, lambda _, x, width: x])(net, x, depth), depth, columns)
    preset = draw.choice(["portable", "nvidia-server", "nvidia", draw.choice(list(PRESETS))])
    precision = draw.choice(["fp32", "fp16", "fp16"])
    plan = check(net, preset, precision, [net.normal(rows, depth) for rows in (1, 3, 18)])
    assert "matvec" in kernels_at(plan, 1)


@pytest.mark.parametrize("name", ["4 bits with zero points", "int8", "plain"])
def test_both_kernels_read_one_copy_that_lies_in_shares(name):
    net = Net()
    biased(net, FORMATS[name], net.input("rows", 72), 72, 40)
    plan = check(net, "nvidia", "fp16", [net.normal(rows, 72) for rows in (1, 18)])
    assert (kernels_at(plan, 1), kernels_at(plan, 18)) == (["matvec"], ["matrix"])
    assert "swizzle" not in [each.kernel for each in plan.setup]


@pytest.mark.parametrize("preset", ["portable", "nvidia", "amd-rdna3"])
@pytest.mark.parametrize("name", PACKED)
def test_quantised_weights_stay_packed(name, preset):
    net = Net()
    gated(net, PACKED[name], net.input("rows", 384), 384, 128)
    plan = compiled(net.model(), PRESETS[preset], precision="fp16", dims=ROWS).plan
    bits = 8 if "8" in name else 4
    assert sum(each.span.nbytes for each in plan.constants) <= 2 * 384 * 128 * (bits + 2.5) / 8


@pytest.mark.parametrize("preset", ["portable", "nvidia"])
@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("norm", NORMS)
def test_one_row_takes_one_dispatch_and_many_take_two(norm, use, preset):
    net = Net()
    use(net, n_bits(4, 32), norm(net, net.input("rows", 64), 64), 64, 32)
    plan = compiled(net.model(), PRESETS[preset], precision="fp16", dims=ROWS).plan
    assert kernels_at(plan, 1) == ["matvec"]
    assert len(kernels_at(plan, 20)) == 2
    assert "matvec" not in kernels_at(plan, 20)


@pytest.mark.parametrize("use", [turned, gated_in_halves])
def test_the_product_before_takes_a_pair_and_not_the_one_after(use):
    net = Net()
    y = use(net, plain, net.input("rows", 64), 64, 32)
    net.add("MatMul", y, net.input(64 if use is turned else 32, 8))
    first, _ = compiled(net.model(), dims=ROWS).graph
    assert first.bundled


def test_the_guards_of_a_deep_model_are_those_of_one_layer():
    def guards(layers):
        net = Net()
        x = net.input("rows", 32)
        for _ in range(layers):
            x = net.add("Add", x, plain(net, rms_norm(net, x, 32), 32, 32))
        return {each.when for each in compiled(net.model(), dims=ROWS).plan.dispatches}

    assert guards(6) == guards(2)


def test_a_normalised_row_that_is_needed_elsewhere_is_still_stored():
    net = Net()
    x = rms_norm(net, net.input("rows", 64), 64)
    net.add("Add", plain(net, x, 64, 64), x)
    assert kernels_at(check(net, "portable", "fp32", [net.normal(1, 64)]), 1) == ["reduce", "matvec"]


@pytest.mark.parametrize("layer", [n_bits(4, 32), plain])
def test_special_values_reach_the_outputs(layer):
    net = Net()
    layer(net, net.input("rows", 100), 100, 24)
    rows = [net.normal(1, 100) for _ in range(2)]
    rows[0][0, 99], rows[1][0, 7] = np.inf, np.nan
    check(net, "portable", "fp32", rows)


def test_an_infinite_scale_is_not_taken_outside_its_block():
    net = Net()
    n_bits(4, 32)(net, net.input("rows", 64), 64, 24)
    net.constants["c1"][3, 1] = np.inf
    check(net, "portable", "fp32", [net.normal(1, 64)])


def test_it_can_be_forced_for_any_number_of_rows():
    net = Net()
    biased(net, n_bits(4, 32), rms_norm(net, net.input("rows", 64), 64), 64, 24)
    plan = check(net, "nvidia", "fp16", [net.normal(rows, 64) for rows in (1, 7)], algorithm="matvec")
    assert kernels_at(plan, 7) == ["matvec"]
