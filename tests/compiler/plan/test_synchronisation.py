"""Compiled plans run clean under synchronisation validation, and give the right answers there."""

from dataclasses import replace

import numpy as np

import vkplan
from support import layers, oracle
from support.layers import conv, ints
from support.net import Net
from support.text_models import constants, parse, ramp
from support.validation import validate_plans
from vkplan.runtime.device import open_device
from vkplan.runtime.format.records import Barrier, Bind, Copy, Repeat, While, walk
from vkplan.runtime.format.target import PORTABLE


def has_step(plan, kind):
    return any(isinstance(step, kind) for step in walk(plan.steps))


def split_k():
    net = Net()
    x = net.input(16, 4096)
    for _ in range(2):  # equal layers, which must not share their counters
        net.add("Relu", net.add("MatMul", net.add("Add", x, net.input(1)), net.input(4096, 16)))
    model = net.model()
    plan = vkplan.compile(model, target=replace(open_device().target, kind="discrete", cores=132))
    assert any("split-K" in tensor.name for tensor in plan.tensors)
    return model, plan, {name: array / 8 for name, array in net.feeds.items()}


def loops():
    counted = """b (int64 i, bool go, float[4, 4] s) => (bool on, float[4, 4] next, float[4, 4] seen) {
        on = Identity(go)  p = MatMul(s, x)  next = Softmax(p)  seen = Neg(s) }"""
    until = """b (int64 i, bool go, float[4, 4] s) => (bool on, float[4, 4] next) {
        next = Add(s, y)  top = ReduceMax <keepdims = 0> (next)  on = Less(top, limit) }"""
    nodes = constants(trips=12, limit=9.0) + f'y, all = Loop <body = {counted}> (trips, "", x)\n'
    nodes += f'start = Less(trips, many)  z = Loop <body = {until}> ("", start, x)'
    model = parse("(float[4, 4] x) => (float[12, 4, 4] all, float[4, 4] z)", constants(many=99) + nodes)
    plan = vkplan.compile(model)
    assert has_step(plan, Repeat) and has_step(plan, While)
    return model, plan, {"x": ramp(4, 4) / 16}


def ranged():
    net = Net()
    y = net.add("Softmax", layers.linear(net, net.input("n", 16), 16, 16))
    model = net.model([y, net.add("NonZero", net.add("Greater", y, layers.number(0.2)))])
    plan = vkplan.compile(model, dims={"n": (1, 64)})
    assert has_step(plan, Bind)
    return model, plan, {"x0": net.normal(21, 16)}


def images():
    net = Net()
    x = net.input(1, 8, 6, 6)
    for _ in range(5):
        x = conv(net, x, 8, 8)
    plan = vkplan.compile(net.model(), storage="image")
    assert sum(image.data is None for image in plan.images) < sum(each.role == "arena" for each in plan.tensors)
    return net.model(), plan, net.feeds


def shared_bindings():
    net = Net()
    parts = [net.add("Softmax", net.input(4, 8)) for _ in range(6)]
    for chosen in (parts[::2], parts[1::2]):
        net.add("Softmax", net.add("Softmax", net.add("Sum", *chosen, net.normal(8)), axis=0))
    return net.model(), vkplan.compile(net.model(), target="portable"), net.feeds


def gathered_operands():
    net = Net()
    net.add("Softmax", net.add("Gather", net.normal(250, 20), net.given(ints(0, 249))), axis=0)
    plan = vkplan.compile(net.model(), target=replace(PORTABLE, max_binding_bytes=16 << 10))
    assert has_step(plan, Copy)
    return net.model(), plan, net.feeds


def test_compiled_plans_have_no_hazards():
    cases = [build() for build in (split_k, loops, ranged, images, shared_bindings, gathered_operands)]
    results, errors = validate_plans(*((plan, feeds) for _, plan, feeds in cases))
    assert errors == []
    for (model, _, feeds), outputs in zip(cases, results, strict=True):
        oracle.assert_same(outputs, oracle.reference(model, feeds))


def test_a_compiled_plan_without_its_barriers_has_one():
    net = Net()
    net.add("Softmax", net.add("Softmax", net.given(np.ones((4, 4), np.float32))), axis=0)
    plan = vkplan.compile(net.model())
    broken = replace(plan, steps=tuple(step for step in plan.steps if not isinstance(step, Barrier)))
    _, errors = validate_plans((broken, net.feeds))
    assert any("READ-AFTER-WRITE" in error or "READ_AFTER_WRITE" in error for error in errors)
