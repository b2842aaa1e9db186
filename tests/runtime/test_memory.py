"""Runs on the real driver, which is made to behave as if it had other devices' memory."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from support.memory_tables import MIB, TABLES, Simulation, table
from support.plans import Builder, doubling, every_step, every_step_answer
from vkplan.runtime import upload
from vkplan.runtime.device import open_device
from vkplan.runtime.format.errors import DeviceError
from vkplan.runtime.format.records import Barrier, Constant, Copy
from vkplan.runtime.session import Session

LARGE = 40_003
WITH_A_CACHE = [name for name, each in TABLES.items() if each.has_cached]
DEVICE, HOST = 0, 1  # heaps


@pytest.fixture
def simulate(monkeypatch):
    return lambda offered: Simulation(monkeypatch, open_device(), TABLES.get(offered, offered))


def discrete(device_bytes, host_bytes=64 * MIB):
    return table([(device_bytes, True), (host_bytes, False)], [(0x0, HOST), (0x1, DEVICE), (0xE, HOST)])


def weighted(size, images=False):
    """y = x + w through the arena, and the answer for an x of ones. Only the weights and the arena are large."""
    b, weights = Builder(), np.arange(size, dtype=np.float32)
    x, y, work = b.port("input", "x", [4]), b.port("output", "y", [4]), b.span("arena", 4 * size)
    w = b.image(256, size // 256, "r32f", weights.tobytes()) if images else b.constant(weights)
    read = "texelFetch(w, ivec2(i % 256, i / 256), 0).r" if images else "w[i]"
    first = b.dispatch(f"y[i] = x[i % 4] + {read}", size, x=x, w=w, y=work)
    return b.plan(first, Barrier(), b.dispatch(f"y[i] = x[{size - 4} + i]", 4, x=work, y=y)), weights[-4:] + 1


def check(plan, answer):
    with Session(plan) as session:
        assert_array_equal(session.run({"x": np.ones(4)})["y"], answer)


def warnings_in(caplog):
    return [record.getMessage() for record in caplog.records if record.name == "vkplan" and "room" in record.msg]


@pytest.mark.parametrize("name", WITH_A_CACHE)
def test_every_way_in_and_out(simulate, monkeypatch, caplog, name):
    simulate(name)
    monkeypatch.setattr("vkplan.runtime.tensors.MAX_LENT_OUTPUTS", 2)
    with Session(doubling("n", n=(0, LARGE))) as session:
        reusable, kept = session.empty((2, LARGE)), []
        for number, size in enumerate([LARGE, 5, 0, 17_001, LARGE, LARGE, 5, LARGE]):
            x = np.arange(size, dtype=np.float32) + number
            reusable[0, :size], reusable[1] = x, -number
            lent = session.run({"x": x})["y"]
            assert_array_equal(lent, 2 * x + 1)
            lent[:] = -1  # its memory goes back to the pool with the host's cache dirty
            del lent
            kept.append(session.run({"x": reusable[0, :size]})["y"])
            assert_array_equal(kept[-1], 2 * x + 1)
            for y in (np.empty_like(x), reusable[1, :size], reusable[0, :size]):
                session.run({"x": x}, out={"y": y})
                assert_array_equal(y, 2 * x + 1)
            assert (reusable[1, size:] == -number).all()
            assert_array_equal(session.run({"x": session.to_device(x)}, on_device=["y"])["y"].numpy(), 2 * x + 1)
    with Session(every_step()) as session:
        for x in ([0, 1, 2], [5, 6], [0, 1, 2]):
            assert_array_equal(session.run({"x": x})["y"], every_step_answer(x))
    assert not warnings_in(caplog)


def test_a_cache_is_kept_in_step_only_where_it_was_touched(simulate):
    simulation = simulate("mali")
    with Session(doubling("n", n=(0, 1000))) as session:
        simulation.atoms.clear()
        assert_array_equal(session.run({"x": np.ones(17)})["y"], np.full(17, 3))
    assert simulation.atoms == [(256, 128)]


@pytest.mark.parametrize(
    ("start", "size", "in_place"), [(0, 20_000, True), (20_000, 20_003, True), (1, 19_999, False), (0, 20_001, False)]
)
def test_the_caller_may_write_beside_an_output_in_flight(simulate, start, size, in_place):
    simulation = simulate("mali")
    with Session(doubling(size)) as session:
        whole = session.empty(LARGE)
        simulation.copied_bytes = 0
        run = session.submit({"x": np.ones(size)}, out={"y": whole[start : start + size]})
        whole[:start] = whole[start + size :] = 7
        run.result()
    assert_array_equal(whole, np.repeat([7, 3, 7], [start, size, LARGE - start - size]))
    assert simulation.copied_bytes == 4 * size * in_place


@pytest.mark.parametrize("name", ["nvidia", "mali"])
def test_weights_are_zero_between_their_constants(simulate, monkeypatch, name):
    simulate(name)
    monkeypatch.setattr(upload, "STAGING_BYTES", 1024)
    b, data = Builder(), np.arange(1, 301, dtype=np.float32)
    y, w = b.port("output", "y", [1024]), b.span("weights", 4096)
    b.constants += [Constant(replace(w, offset=256 + at, nbytes=1280), data.tobytes()) for at in (2048, 256)]
    with Session(b.plan(Copy(w, y))) as session:
        expected = np.concatenate([np.zeros(64), data, np.zeros(148), data, np.zeros(212)])
        assert_array_equal(session.run({})["y"], expected)


@pytest.mark.parametrize(
    ("name", "at_load", "in_a_run"),
    [("nvidia", 8, 4 * LARGE), ("amd integrated", 0, 4 * LARGE), ("apple", 0, 0), ("mali", 0, 0)],
)
def test_unified_memory_needs_no_staging(simulate, name, at_load, in_a_run):
    simulation = simulate(name)
    with Session(doubling(LARGE)) as session:
        assert simulation.copied_bytes == at_load
        y = session.run({"x": np.ones(LARGE)}, out={"y": np.empty(LARGE, np.float32)})["y"]
    assert (y == 3).all() and simulation.copied_bytes == at_load + in_a_run


def test_uncached_memory_is_not_lent(monkeypatch):
    monkeypatch.setattr(type(open_device().memory), "has_cached", False)
    with Session(doubling(LARGE)) as session:
        y = session.run({"x": np.ones(LARGE)})["y"]
    assert (y == 3).all() and y.flags.owndata


@pytest.mark.parametrize("images", [False, True])
@pytest.mark.parametrize("others_hold_it", [False, True])
@pytest.mark.parametrize(
    ("room", "moved"),
    [(3 * MIB, None), (3 * MIB // 2, "1.0 MiB of weights,"), (MIB // 2, "weights and 1.0 MiB of activations")],
)
def test_weights_move_to_the_host_first(simulate, caplog, images, others_hold_it, room, moved):
    simulation = simulate(discrete(64 * MIB if others_hold_it else room))
    if others_hold_it:
        simulation.free_bytes[DEVICE] = room
    check(*weighted(MIB // 4, images))
    assert [moved in message for message in warnings_in(caplog)] == ([True] if moved else [])


def test_an_integrated_device_outgrows_its_share_in_silence(simulate, caplog):
    simulation = simulate(replace(discrete(MIB // 2), is_integrated=True))
    plan, answer = weighted(MIB // 4)
    with Session(plan) as session:
        assert_array_equal(session.run({"x": np.ones(4)})["y"], answer)
        assert simulation.held(HOST) > 2 * MIB and not warnings_in(caplog)


def test_a_closed_session_makes_room(simulate, caplog):
    simulate(discrete(7 * MIB // 2))
    plan, answer = weighted(MIB // 4)
    with Session(plan):
        check(plan, answer)
    assert len(warnings_in(caplog)) == 1
    check(plan, answer)
    assert len(warnings_in(caplog)) == 1


def test_inputs_outputs_and_device_tensors_move_too(simulate, caplog):
    simulate(discrete(4096))
    with Session(doubling(LARGE)) as session:
        x = session.to_device(np.ones(LARGE, np.float32))
        assert (session.run({"x": x}, on_device=["y"])["y"].numpy() == 3).all()
    ports, tensors = warnings_in(caplog)
    assert "0.3 MiB of inputs and outputs" in ports and "DeviceTensor" in tensors


def test_a_load_is_refused_when_the_host_is_full_too(simulate):
    simulation = simulate(discrete(3 * MIB // 2))
    simulation.free_bytes = {DEVICE: 3 * MIB // 2, HOST: MIB // 2}
    with pytest.raises(DeviceError, match=r"ran out of memory while allocating 1\.0 MiB"):
        Session(weighted(MIB // 4)[0])
    assert simulation.held(DEVICE) == simulation.held(HOST) == 0
