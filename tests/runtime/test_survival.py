"""Failures give clear errors and free what was held; threads and long use do no harm."""

import gc
import itertools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from support.plans import doubling, every_step, every_step_answer
from vkplan.runtime import vk
from vkplan.runtime.device import open_device
from vkplan.runtime.format.errors import DeviceError, Error, InputError
from vkplan.runtime.format.records import Block
from vkplan.runtime.session import Session


@pytest.fixture
def leaked():
    """Counts the Vulkan objects made since the test began that are still alive."""
    live = open_device().live_objects
    before = set(live)
    return lambda: len(live - before)


def test_many_runs_and_loads_leave_nothing_behind(leaked, monkeypatch):
    monkeypatch.delenv("VKPLAN_POISON")
    plan, x = doubling("n", n=(0, 20_000)), np.ones(20_000, np.float32)
    with Session(plan) as session:
        for k in range(10_000):
            if k == 100:
                settled = leaked()
            session.run({"x": x[: 20_000 if k % 50 == 0 else k % 500]})
        assert 0 < leaked() <= settled
    for _ in range(200):
        with Session(plan) as session:
            session.submit({"x": x})
    assert leaked() == 0


def test_outputs_and_forgotten_sessions_free_their_memory(leaked):
    session = Session(doubling(50_000))
    x = session.empty(50_000)
    x[:] = 1
    kept = [session.run({"x": x})["y"], session.run({"x": x}, on_device=["y"])["y"]]
    session.submit({"x": x})
    del session
    gc.collect()
    assert leaked() == 3 * 2  # a buffer and its memory each
    assert_array_equal(kept[0], kept[1].numpy())
    del x, kept
    assert leaked() == 0


@pytest.mark.parametrize("call", ["vkAllocateMemory", "vkCreateComputePipelines", "vkQueueSubmit", "vkCreateFence"])
def test_out_of_memory_at_each_point_of_a_load(driver, leaked, call):
    plan = every_step()
    for after in itertools.count():
        driver.fail(call, vk.VK_ERROR_OUT_OF_DEVICE_MEMORY, after=after, times=1000)
        try:
            Session(plan).close()
            break
        except DeviceError as error:
            assert "ran out of memory" in str(error)
            assert leaked() == 0
    assert after > 0


def test_out_of_memory_in_a_run_leaves_the_session_usable(driver):
    with Session(doubling(50_000)) as session:
        x = {"x": np.ones(50_000)}
        driver.fail("vkAllocateMemory", vk.VK_ERROR_OUT_OF_DEVICE_MEMORY, times=1000)
        with pytest.raises(DeviceError, match="ran out of memory"):
            session.run(x)
        driver.fail("vkAllocateMemory", 0, times=0)
        assert (session.run(x)["y"] == 3).all()


def test_block_beyond_the_device_is_refused(leaked):
    plan = doubling()
    with pytest.raises(DeviceError, match="max_allocation_bytes"):
        Session(replace(plan, blocks=(*plan.blocks, Block("arena", 1 << 50))))
    assert leaked() == 0


@pytest.mark.parametrize("call", ["vkQueueSubmit", "vkGetFenceStatus"])
@pytest.mark.parametrize("in_flight", [False, True])
def test_lost_device_closes_its_sessions_and_is_replaced(driver, leaked, call, in_flight):
    x = {"x": np.ones(8)}
    session, other = Session(doubling()), Session(doubling())
    tensor = other.run(x, on_device=["y"])["y"]
    driver.fail(call, vk.VK_ERROR_DEVICE_LOST)
    with pytest.raises(DeviceError, match="lost"):
        session.submit(x).result() if in_flight else session.run(x)
    for each in (session, other):
        with pytest.raises(DeviceError, match="lost; load the plan again"):
            each.run(x)
    assert leaked() == 2  # the tensor
    with Session(doubling()) as again:
        assert (again.run(x)["y"] == 3).all()
        with pytest.raises(InputError, match="lost"):
            again.run({"x": tensor})


@pytest.mark.parametrize("call", ["vkGetFenceStatus", "vkQueueSubmit", "vkCmdDispatch", "vkEndCommandBuffer"])
def test_interrupt_leaves_the_session_usable(driver, leaked, call):
    x = [0, 1, 2]
    with Session(every_step()) as session:
        session.run({"x": x})
        driver.fail(call, KeyboardInterrupt(), after=1)
        with pytest.raises(KeyboardInterrupt):
            session.run({"x": x})
        for x in ([0, 1, 2], [5, 6], [0, 1, 2]):
            assert_array_equal(session.run({"x": x})["y"], every_step_answer(x))
    assert leaked() == 0


def test_interrupted_result_can_be_asked_for_again(driver):
    with Session(doubling()) as session:
        run = session.submit({"x": np.ones(8)})
        driver.fail("vkGetFenceStatus", KeyboardInterrupt())
        with pytest.raises(KeyboardInterrupt):
            run.result()
        assert (run.result()["y"] == 3).all()


def test_use_after_close():
    session = Session(doubling())
    session.close()
    session.close()
    x = {"x": np.ones(8)}
    for use, argument in [("run", x), ("submit", x), ("profile", x), ("empty", 8), ("to_device", [1.0])]:
        with pytest.raises(Error, match="closed"):
            getattr(session, use)(argument)


def test_threads_get_their_own_answers():
    def work(seed):
        random = np.random.default_rng(seed)
        for k in range(30):
            x = random.integers(0, 30, random.integers(1, 8))
            assert_array_equal(looping.run({"x": x})["y"], every_step_answer(x))
            x = random.integers(0, 1000, random.integers(0, 40_000))
            outputs = straight.submit({"x": x}).result() if k % 2 else straight.run({"x": x})
            assert_array_equal(outputs["y"], 2 * x + 1)

    plan = doubling("n", n=(0, 40_000))
    with Session(every_step()) as looping, Session(plan) as straight, ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))
