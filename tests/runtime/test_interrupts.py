"""However often Ctrl-C comes, no thread is left working on memory that the interrupted call goes on to free."""

import gc
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from support.plans import Builder, doubling
from support.processes import run_script
from vkplan.runtime.device import open_device
from vkplan.runtime.format.records import Copy
from vkplan.runtime.session import Session
from vkplan.runtime.teamwork import share

pytestmark = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX signals")


@pytest.fixture
def ctrl_c_raises():
    """A shell starts a background job with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("ctrl_c_raises")
@pytest.mark.parametrize("interrupts", [1, 2, 5])
def test_interrupts_wait_for_a_helper_that_has_started(interrupts):
    started, left, finished = threading.Event(), threading.Event(), []

    def slow():
        started.set()
        for _ in range(interrupts):
            if not left.wait(0.01):
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        left.wait(0.01)
        finished.append(True)

    with ThreadPoolExecutor(1) as helper:
        with pytest.raises(KeyboardInterrupt):
            share(started.wait, [(helper.submit, slow)])
        seen = finished.copy()
        left.set()
    assert seen


@pytest.mark.parametrize("interrupted", [False, True])
def test_a_helper_that_wakes_late_does_nothing(interrupted):
    handed, done = [], []

    def own():
        if interrupted:
            raise KeyboardInterrupt

    try:
        share(own, [(handed.append, partial(done.append, number)) for number in range(3)])
    except KeyboardInterrupt:
        assert interrupted
    with ThreadPoolExecutor(1) as late:
        list(late.map(lambda attempt: attempt(), handed))
    assert sorted(done) == ([] if interrupted else [0, 1, 2])


def test_a_helpers_error_reaches_the_caller():
    with ThreadPoolExecutor(1) as helper, pytest.raises(ZeroDivisionError):
        share(lambda: None, [(lambda attempt: helper.submit(attempt).result(), lambda: 1 / 0)])


@pytest.mark.parametrize("skipped_waits", range(4))
def test_an_interrupted_load_frees_nothing_that_the_device_may_be_writing(driver, monkeypatch, skipped_waits):
    gc.collect()  # so that no earlier test's session ends during this one
    device, b = open_device(), Builder()
    b.image(4, 4, "r32f", bytes(64))  # an image is staged on any device
    plan = b.plan(Copy(b.constant(np.ones(4, np.float32)), b.port("output", "y", [4])))
    drain, interrupts = device.drain, [KeyboardInterrupt] * skipped_waits

    def interrupted_drain():
        if interrupts:
            raise interrupts.pop()
        drain()

    monkeypatch.setattr(device, "drain", interrupted_drain)
    monkeypatch.setattr(sys, "unraisablehook", lambda _: None)  # an interrupt may land in a finaliser
    driver.fail("vkGetFenceStatus", KeyboardInterrupt())
    with suppress(KeyboardInterrupt):
        Session(plan)
    driver.fail("vkGetFenceStatus", None, times=0)  # the interrupt's traceback holds the session
    gc.collect()
    drain()
    calls = driver.calls[driver.calls.index("vkGetFenceStatus") :]
    assert calls[1] == "vkQueueWaitIdle"


def test_nothing_waits_for_a_device_whose_work_has_ended(driver):
    with Session(doubling()) as session:
        driver.calls.clear()
        session.run({"x": session.to_device(np.ones(8, np.float32))}, on_device=["y"])["y"].numpy()
        assert "vkDestroyFence" in driver.calls and "vkQueueWaitIdle" not in driver.calls


@pytest.mark.parametrize("call", ["vkQueueSubmit", "vkGetFenceStatus"])
def test_interrupted_transfers_leave_the_session_usable(driver, call):
    x = np.arange(8, dtype=np.float32)
    with Session(doubling()) as session:
        for transfer in (partial(session.to_device, x), session.to_device(x).numpy):
            driver.fail(call, KeyboardInterrupt())
            with pytest.raises(KeyboardInterrupt):
                transfer()
            assert_array_equal(session.run({"x": session.to_device(x)})["y"], 2 * x + 1)


STORM = """
import random, signal, sys
import numpy as np
from support.plans import Builder
from vkplan.runtime import copying
from vkplan.runtime.format.records import Copy
from vkplan.runtime.session import Session

copying.COPY_THREADS = 4
sys.unraisablehook = lambda _: None  # an interrupt may land in a finaliser
x, out = np.arange(1 << 22, dtype=np.float32), np.zeros(1 << 22, np.float32)
b = Builder()
b.constant(x)
plan = b.plan(Copy(b.port("input", "x", x.shape), b.port("output", "y", x.shape)))
session = Session(plan)
tensor = session.to_device(x)
calls = [lambda: session.to_device(x), lambda: session.run({"x": x}, out={"y": out}), tensor.numpy]
calls.append(lambda: Session(plan))

def interrupt(_, frame):
    if armed and frame.f_globals is not globals():  # a signal can arrive after its timer is stopped
        raise KeyboardInterrupt

armed = False
signal.signal(signal.SIGALRM, interrupt)
random.seed(0)
for attempt in range(120):
    signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-4, 8e-3), random.choice([0, 1e-4, 5e-4]))
    try:
        armed = True
        calls[attempt % 4]()
    except KeyboardInterrupt:
        pass
    armed = False
    signal.setitimer(signal.ITIMER_REAL, 0)
    if attempt % 4 == 1:
        out[:] = 0
        assert np.array_equal(session.run({"x": -x})["y"], -x) and not out.any()
assert np.array_equal(session.to_device(x).numpy(), x)
"""


def test_a_storm_of_interrupts_in_large_copies():
    run_script(STORM)
