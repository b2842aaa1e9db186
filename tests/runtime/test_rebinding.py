"""Shaders that use a DeviceTensor where it lies."""

import itertools
import random
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from support.plans import Builder, doubling
from vkplan.runtime.adapter import UPDATE_AFTER_BIND
from vkplan.runtime.device import open_device
from vkplan.runtime.format.records import Barrier, Binding, Block, Constant, Copy, Dispatch, Fill, Port, Span
from vkplan.runtime.rebinding import movable_ports
from vkplan.runtime.session import Session

X = np.arange(128, dtype=np.float32)


@pytest.fixture
def rebinding_device():
    if UPDATE_AFTER_BIND not in open_device(None).adapter.enabled:
        pytest.skip("the device cannot change a recorded descriptor")


def on_device(plan, x=X):
    with Session(plan) as session:
        given = session.to_device(x)
        y = session.run({"x": given}, on_device=["y"])["y"]
    assert_array_equal(given.numpy(), x)
    return y.numpy()


def test_a_chain_of_runs_copies_and_records_nothing(rebinding_device, driver):
    with Session(doubling(X.size)) as session:
        states = [session.to_device(X)]
        driver.calls.clear()
        for _ in range(5):
            states.append(session.run({"x": states[-1]}, on_device=["y"])["y"])
        assert not {"vkCmdCopyBuffer", "vkBeginCommandBuffer"} & set(driver.calls)
    for k, state in enumerate(states):
        assert_array_equal(state.numpy(), 2**k * (X + 1) - 1)


@pytest.mark.parametrize("can_rebind", [True, False])
def test_arrays_and_tensors_in_any_order(monkeypatch, can_rebind):
    adapter = open_device(None).adapter
    monkeypatch.setattr(adapter, "enabled", adapter.enabled if can_rebind else adapter.enabled - {UPDATE_AFTER_BIND})
    ways = list(itertools.product([False, True], repeat=2))
    with Session(doubling(X.size)) as session:
        runs = []
        for k, (is_given, is_kept) in enumerate(itertools.chain(*itertools.product(ways, ways))):
            x = session.to_device(X + k) if is_given else X + k
            runs.append((session.submit({"x": x}, on_device=["y"] * is_kept), is_kept))
        for k, (run, is_kept) in enumerate(runs):
            y = run.result()["y"]
            assert_array_equal(y.numpy() if is_kept else y, 2 * (X + k) + 1)


def test_a_profile_leaves_an_earlier_output_alone():
    with Session(doubling(X.size)) as session:
        y = session.run({"x": X}, on_device=["y"])["y"]
        session.profile({"x": -X}, runs=1, warm_up=0)
    assert_array_equal(y.numpy(), 2 * X + 1)


def test_a_port_bound_in_parts():
    b = Builder()
    x, y = b.port("input", "x", X.shape), b.port("output", "y", X.shape)
    halves = [[replace(span, offset=span.offset + at, nbytes=256) for at in (0, 256)] for span in (x, y)]
    swaps = [b.dispatch("y[i] = x[i]", 64, x=part, y=to) for part, to in zip(halves[0], halves[1][::-1], strict=True)]
    assert_array_equal(on_device(b.plan(*swaps)), np.roll(X, 64))


def test_ports_that_share_a_binding():
    b = Builder()
    b.port("input", "x", X.shape)
    b.blocks[0] = Block("input", 1024)
    y = b.port("output", "y", X.shape)
    assert_array_equal(on_device(b.plan(b.dispatch("y[i] = x[64 + i]", 128, x=Span(0, 0, 1024), y=y))), X)


@pytest.mark.parametrize("first", ["fill", "copy", "constant", "setup"])
def test_an_output_that_a_run_does_not_bind_for_all_its_writes(monkeypatch, first):
    monkeypatch.setenv("VKPLAN_POISON", "0")
    b = Builder()
    x, y = b.port("input", "x", X.shape), b.port("output", "y", X.shape)
    ones, steps, setup = np.ones_like(X), [], ()
    match first:
        case "fill":
            steps = [Fill(y, int(ones.view(np.uint32)[0]))]
        case "copy":
            steps = [Copy(b.constant(ones), y)]
        case "constant":
            b.constants.append(Constant(y, ones.tobytes()))
        case "setup":
            setup = (b.dispatch("y[i] = 1.0", 128, y=y),)
    plan = b.plan(*steps, Barrier(), b.dispatch("y[i] = x[i]", 5, x=x, y=y), setup=setup)
    assert_array_equal(on_device(plan), np.concatenate([X[:5], ones[5:]]))


def test_a_plan_that_writes_its_input_leaves_the_tensor_alone():
    b = Builder()
    x, y = b.port("input", "x", X.shape), b.port("output", "y", X.shape)
    plan = b.plan(b.dispatch("y[i] += 1.0", 128, y=x), Barrier(), b.dispatch("y[i] = x[i]", 128, x=x, y=y))
    assert_array_equal(on_device(plan), X + 1)


@pytest.mark.parametrize("seed", range(40))
def test_a_port_moves_if_it_lies_alone_and_holds_its_bindings(rebinding_device, seed):
    rng = random.Random(seed)

    def spans(count):
        return [
            Span(rng.randrange(2), 256 * rng.randrange(10), 256 * rng.choice([1, 1, 1, 2, 4])) for _ in range(count)
        ]

    ports, others = [Port("p", "float32", 4, (64,), span) for span in spans(6)], spans(4)
    bound = others + [port.span for port in rng.sample(ports, 3)]
    step = Dispatch(0, tuple(Binding(span) for span in bound), (1, 1, 1))
    plan = replace(doubling(), inputs=tuple(ports[:3]), outputs=tuple(ports[3:]), steps=(step,))
    expected = {}
    for port in ports:
        own = [(0, number, span) for number, span in enumerate(bound) if span.overlaps(port.span)]
        bytes_of_port = range(port.span.offset, port.span.offset + port.span.nbytes)
        is_alone = sum(port.span.overlaps(other.span) for other in ports) == 1
        if is_alone and all(s.offset in bytes_of_port and s.offset + s.nbytes - 1 in bytes_of_port for *_, s in own):
            expected[port.span] = own
    assert movable_ports(plan, open_device(None)) == expected
