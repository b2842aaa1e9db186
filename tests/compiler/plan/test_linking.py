"""Variants share one copy of their weights, and each gets its own form of them back at load."""

import math
import random
from dataclasses import replace
from functools import reduce

import numpy as np
import pytest

import vkplan
from support import layers, oracle, quantised
from support.emulation import nearest_target, runnable
from support.linked import assert_same_weights, loaded_weights, stored_bytes
from support.marks import seeds, slow
from support.memory_tables import TABLES, Simulation
from support.net import Net
from support.plans import Builder
from support.validation import validate_plans
from support.weight_formats import FORMATS
from vkplan.compiler.api import link
from vkplan.compiler.ir.moves import moved
from vkplan.compiler.plan import linking, rounds
from vkplan.runtime.device import open_device
from vkplan.runtime.format.packing import Move, Packing
from vkplan.runtime.format.records import Constant, Image, Span
from vkplan.runtime.format.target import PORTABLE
from vkplan.runtime.plan import Plan

pytestmark = pytest.mark.skipif(oracle.ON_EVALUATOR, reason="the evaluator has no plans")


def random_shape(draw, count):
    shape = [1] * draw.randint(1, 5)
    for factor in range(2, count + 1):
        while count % factor == 0:
            shape[draw.randrange(len(shape))] *= factor
            count //= factor
    return tuple(shape)


def random_packing(draw, count, bits):
    moves = []
    for _ in range(draw.randint(1, 3)):
        shape = random_shape(draw, count)
        padded = tuple(size + draw.choice([0, 0, 0, 1, 3]) * (size > 2) for size in shape)
        axes = range(len(shape))
        flipped = tuple(axis for axis in axes if draw.random() < 0.2)
        moves.append(Move(shape, padded, tuple(draw.sample(axes, len(axes))), flipped))
        count = math.prod(padded)
    return Packing(bits, tuple(moves))


def packed(tensor, packing):
    """A row of bits for each element makes this the same for any width."""
    rows = np.unpackbits(tensor, bitorder="little").reshape(-1, packing.bits)
    numbers = reduce(moved, packing.moves, np.arange(1, len(rows) + 1)).ravel()
    return np.packbits(np.pad(rows, [(1, 0), (0, 0)])[numbers], bitorder="little").tobytes()


def holding(forms, target=PORTABLE):
    b = Builder()
    b.constants += [Constant(b.span("weights", len(data)), data, packing) for data, packing in forms]
    return replace(b.plan(), target=target)


def two_forms(words=1024):
    tensor = np.random.default_rng(0).integers(1, 256, 4 * words, np.uint8)
    packings = [Packing(32, (Move((words // 8, 8), (words // 8, 9), order),)) for order in ((0, 1), (1, 0))]
    return [(packed(tensor, each), each) for each in packings]


@pytest.mark.parametrize("seed", seeds(24, 600))
def test_any_packing_is_made_from_any_other(seed, monkeypatch):
    draw, target = random.Random(seed), PORTABLE
    monkeypatch.setattr(linking, "MIN_SHARED_BYTES", 1)
    if seed % 2:  # many rounds, and both the weights and their stored copies in pieces
        monkeypatch.setattr(rounds, "STAGED_BYTES", draw.choice([256, 4096]))
        monkeypatch.setattr(rounds, "ROUND_ELEMENTS", 2048)
        target = replace(target, max_binding_bytes=draw.choice([512, 1020]), max_workgroups=draw.choice([1, 3]))
    sizes = [4 * draw.choice([1, 6, 35, 64, 90, 256, 420]) for _ in range(3)]
    tensors = [np.frombuffer(draw.randbytes(size), np.uint8) for size in sizes]

    def form(tensor):
        bits = draw.choice([2, 4, 8, 16, 32])
        packing = random_packing(draw, 8 * len(tensor) // bits, bits)
        return packed(tensor, packing), packing

    plans = [holding(list(map(form, tensors)), target) for _ in range(3)]
    linked = link(plans)
    assert len({bytes(each.data) for variant in linked.variants for each in variant.constants}) == 3
    assert_same_weights(Plan.from_bytes(linked.to_bytes()), plans)
    for dispatch in (each for variant in linked.variants for each in variant.repacking_dispatches):
        assert max(dispatch.grid) <= target.max_workgroups
        assert all(each.resource.nbytes <= target.max_binding_bytes for each in dispatch.bindings[1:])


def test_one_plan_is_left_as_it_is():
    plan = holding(two_forms())
    assert link([plan]) == plan


def test_a_packing_that_misleads_shares_nothing():
    rows, (columns, packing) = two_forms()
    assert link([holding([rows]), holding([(columns, packing)])]).variants[1].repacking
    for data, said in [(columns, rows[1]), (columns[:-1] + b"\1", packing)]:  # the second has more than its padding
        plans = holding([rows]), holding([(data, said)])
        assert link(plans).variants == plans


def test_an_image_is_the_copy_that_is_kept():
    rows, (columns, packing) = two_forms()
    pictured = replace(holding([]), images=(Image(128, 9, "r32f", columns, packing),))
    plans = holding([rows]), pictured
    linked = link(plans)
    assert linked.variants[1] == pictured and linked.constants == ()
    assert_same_weights(linked, plans)


def test_a_copy_that_no_block_could_hold_is_not_shared():
    rows, columns = two_forms()
    plans = holding([rows]), holding([columns], replace(PORTABLE, max_allocation_bytes=len(columns[0])))
    assert link(plans).variants == plans


def test_a_tensor_that_the_shader_could_not_count_is_not_shared(monkeypatch):
    monkeypatch.setattr(rounds, "MOST_ELEMENTS", 1024)
    plans = tuple(holding([form]) for form in two_forms())
    assert link(plans).variants == plans


@pytest.mark.parametrize("name", ["nvidia", "mali"])
def test_the_rounds_suit_a_card_s_memory_and_a_phone_s(name, monkeypatch):
    monkeypatch.setattr(rounds, "STAGED_BYTES", 256)
    plans = [holding(each) for each in zip(two_forms(), two_forms(2048), strict=True)]
    expected, variant = loaded_weights(plans[1]), link(plans).variants[1]
    Simulation(monkeypatch, open_device(), TABLES[name])
    assert len(variant.repacking) == 2 and loaded_weights(variant) == expected


def test_the_stored_copies_pass_through_a_small_block_that_does_not_stay(monkeypatch):
    monkeypatch.setattr(rounds, "STAGED_BYTES", 16 << 10)
    forms = list(zip(*(two_forms(1024 + 8 * n) for n in range(12)), strict=True))
    alone = holding(forms[1])
    variant = link([holding(forms[0]), alone]).variants[1]
    assert len(variant.repacking) == 4 and variant.blocks[-1].nbytes < 20 << 10

    def footprint(plan):
        device = open_device()
        with vkplan.load(plan):
            return len(device.live_objects), sum(sum(heap.values()) for heap in device.allocations.values())

    assert footprint(variant) == footprint(alone)


def test_the_rounds_are_checked():
    plan = link([holding([form]) for form in two_forms()]).variants[1]
    (only,), staged = plan.repacking, Span(len(plan.blocks) - 1, 0, 16)
    (dispatch,), weights = only.dispatches, Span(0, 0, 16)

    def dispatching(**fields):
        return {"repacking": (replace(only, dispatches=(replace(dispatch, **fields),)),)}

    for change, message in [
        ({"repacking": ()}, "out of place"),
        ({"blocks": (*plan.blocks, plan.blocks[0])}, "out of place"),
        ({"constants": (Constant(staged, b"1"),)}, "used after"),
        ({"setup": (dispatch,)}, "used after"),
        ({"repacking": (replace(only, constants=(Constant(weights, b"1"),)),)}, "role staging"),
        ({"repacking": (replace(only, constants=only.constants * 2),)}, "overlap"),
        (dispatching(grid=(("add", 1, 1), 1, 1)), "not fixed"),
        (dispatching(grid=(-1, 1, 1)), "not fixed"),
        (dispatching(shader=1), "no shader"),
        (dispatching(bindings=(replace(dispatch.bindings[0], resource="parameters"),)), "other than weights"),
    ]:
        with pytest.raises(vkplan.PlanError, match=message):
            vkplan.load(replace(plan, **change))
    with pytest.raises(vkplan.DeviceError, match="max_workgroups"):
        vkplan.load(replace(plan, **dispatching(grid=(1 << 40, 1, 1))))


def test_the_rounds_are_valid_and_synchronised(monkeypatch):
    monkeypatch.setattr(rounds, "STAGED_BYTES", 256)
    forms = zip(two_forms(), two_forms(2048), strict=True)
    variant = link([holding(each, replace(PORTABLE, max_binding_bytes=2048)) for each in forms]).variants[1]
    assert len(variant.repacking) == 2
    assert validate_plans((variant, {}))[1] == []


def layer(name, rows):
    return lambda net: FORMATS[name](net, net.input(rows, 200), 200, 168)


def convolution(operator, shape, **attributes):
    channels = shape[0] if operator == "ConvTranspose" else shape[1] * attributes.get("group", 1)
    return lambda net: net.add(operator, net.input(1, channels, 24, 24), layers.weights(net, *shape), **attributes)


def gemm(net):
    return net.add("Gemm", net.input(64, 200), layers.weights(net, 168, 200), transB=1)


MODELS = {
    "4 bits with zero points": layer("4 bits with zero points", 64),
    "halves for one row": layer("transposed", 1),
    "window": convolution("Conv", (72, 44, 3, 3), pads=[1] * 4),
    "transposed window": convolution("ConvTranspose", (64, 48, 4, 4), strides=[2, 2], pads=[1] * 4),
}
MORE_MODELS = {
    **{f"{name}, {rows} rows": layer(name, rows) for name in FORMATS for rows in (1, 64)},
    "groups": convolution("Conv", (96, 32, 3, 3), group=2),
    "transposed groups": convolution("ConvTranspose", (96, 32, 2, 2), strides=[2, 2], group=2),
    "transposed window of 3": convolution("ConvTranspose", (64, 48, 3, 3), strides=[2, 2]),
    "transposed window without strides": convolution("ConvTranspose", (64, 48, 3, 3)),
    "gemm": gemm,
    "encoder": lambda net: layers.encoder(net, layers=1),
    "int8 network": quantised.image_network,
    "lstm": lambda net: net.add(
        "LSTM", net.input(9, 32, 64), layers.weights(net, 1, 256, 64), layers.weights(net, 1, 256, 64), hidden_size=64
    ),
}
PRESETS = ("nvidia-server", "amd-rdna3", "adreno")


@pytest.mark.parametrize("precision", ["fp16", *slow("fp32")])
@pytest.mark.parametrize("name", [*MODELS, *slow(*MORE_MODELS)])
def test_the_compiler_s_forms_are_recognised(name, precision):
    (MODELS | MORE_MODELS)[name](net := quantised.QuantisedNet())
    plans = [vkplan.compile(net.model(), target=preset, precision=precision) for preset in PRESETS]
    linked = link(plans)
    assert name not in MODELS or precision == "fp32" or linked.repacking
    assert stored_bytes(linked) < 1.2 * max(map(stored_bytes, plans))
    assert_same_weights(linked, plans)


@pytest.mark.parametrize("preset", ["nvidia", "amd-rdna3", *slow("nvidia-server", "intel-xe2")])
def test_a_variant_computes_just_what_its_target_does_alone(preset):
    net = Net()
    table = net.add("Gather", net.normal(64, 48), net.given(np.arange(32) * 7 % 64))
    layers.linear(net, table, 48, 40)
    targets = nearest_target(preset), "adreno"
    alone, other = (vkplan.compile(net.model(), target=target, precision="fp16") for target in targets)
    variant = link([alone, other]).variants[0]
    assert variant.repacking
    with vkplan.load(runnable(variant, preset)) as session, vkplan.load(runnable(alone, preset)) as reference:
        results = session.run(net.feeds)
        oracle.assert_same(results, reference.run(net.feeds), rtol=0, atol=0)
    oracle.assert_same(results, oracle.reference(net.model(), net.feeds), rtol=0, atol=2e-2)
