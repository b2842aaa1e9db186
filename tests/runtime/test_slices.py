"""A dispatch that could run for seconds is cut into slices, each in a submit of its own."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from support.memory_tables import TABLES, Simulation
from support.plans import WORKGROUP, Builder
from vkplan.runtime import durations
from vkplan.runtime.device import open_device
from vkplan.runtime.format.errors import DeviceError, PlanError
from vkplan.runtime.format.records import Barrier, Copy, Fill, Repeat, While
from vkplan.runtime.session import Session

GROUPS, CORES = 120, 4
SIZE = GROUPS * WORKGROUP
SECOND = 10**9  # of FLOPs


@pytest.fixture(autouse=True)
def slow_device(monkeypatch):
    monkeypatch.setattr(durations, "slow_rates", lambda device: (1, 1))
    monkeypatch.setattr(open_device(), "target", replace(open_device().target, cores=CORES))


class Visits:
    """Plans that count in y how often each element's invocation has run."""

    def __init__(self, size=SIZE, **ranges):
        self.b, self.size = Builder(**ranges), size
        for name in ranges:
            self.b.port("input", name, [name])
        self.y = self.b.port("output", "y", [size])

    def visit(self, flops, **fields):
        fields = {"flops": flops, "slice_multiple": 1} | fields
        return self.b.dispatch("y[i] += 1.0", self.size, y=self.y, fields=fields)

    def load(self, *steps):
        return Session(self.b.plan(Fill(self.y, 0), Barrier(), *steps))


def counted(driver, session, visits=1, **sizes):
    """The direct dispatches that a run records, and its submits."""
    driver.calls.clear()
    assert (session.run({name: np.zeros(size) for name, size in sizes.items()})["y"] == visits).all()
    return driver.calls.count("vkCmdDispatch"), driver.calls.count("vkQueueSubmit")


@pytest.mark.parametrize(
    ("seconds", "multiple", "slices", "submits"),
    [
        (0.4, 1, 0, 1),
        (0.9, 1, 2, 2),
        (2.9, 1, 6, 6),
        (2.9, 50, 3, 3),
        (1000, 1, GROUPS // CORES, GROUPS // CORES),
        (1000, 0, 1, 1),  # as in a plan of version 1
    ],
)
def test_the_work_decides_the_slices(driver, seconds, multiple, slices, submits):
    plans = Visits()
    with plans.load(plans.visit(int(seconds * SECOND), slice_multiple=multiple)) as session:
        submits += seconds / max(slices, 1) > 0.5 or multiple > 1  # the Fill fits beside no such slice
        assert counted(driver, session) == (slices, submits)
        assert counted(driver, session) == (0, submits)


def test_medium_dispatches_share_submits_whole(driver):
    plans = Visits()
    with plans.load(*(plans.visit(SECOND // 5), Barrier()) * 7) as session:
        assert counted(driver, session, visits=7) == (0, 4)


def test_each_size_has_its_own_slices(driver):
    plans = Visits("n", n=(0, SIZE))
    with plans.load(plans.visit(("mul", "n", 29 * SECOND // 10 // SIZE))) as session:
        sizes = [SIZE, 100, SIZE // 2, SIZE // 2, 0, SIZE - 1, 100]
        expected = [(6, 6), (0, 1), (3, 3), (0, 3), (0, 1), (6, 6), (1, 1)]
        assert [counted(driver, session, n=n) for n in sizes] == expected


def test_work_that_is_longest_below_the_largest_size(driver):
    plans = Visits(n=(0, 10))
    below = [plans.visit(flops, when=("lt", "n", 10)) for flops in (SECOND * 4 // 10, SECOND * 14 // 10)]
    spare = plans.b.span("arena", 4 * SIZE)
    steps = (below[0], Barrier(), Copy(plans.y, spare), Barrier(), below[1], Barrier(), below[0])
    with plans.load(*steps) as session:
        assert counted(driver, session, visits=3, n=5) == (1 + 3 + 1, 5)
        assert counted(driver, session, visits=0, n=10) == (0, 1)


@pytest.mark.parametrize("count", [3, "n"])
def test_slices_in_a_repeat(driver, count):
    plans = Visits(n=(0, 3))
    with plans.load(Repeat(count, (plans.visit(SECOND * 14 // 10),))) as session:
        assert counted(driver, session, visits=3, n=3) == (3, 9)


@pytest.mark.parametrize(("memory", "downloads"), [("mali", 0), ("nvidia", 1)])
def test_slices_in_a_loop_that_the_device_ends(driver, monkeypatch, memory, downloads):
    Simulation(monkeypatch, open_device(), TABLES[memory])
    plans = Visits()
    flag = plans.b.span("control")
    test = plans.b.dispatch(f"z[0] = int(x[{SIZE - 1}] < 3.0)", 1, x=plans.y, z=flag, ints="z")
    with plans.load(test, While(flag, (plans.visit(SECOND * 14 // 10), Barrier(), test))) as session:
        assert counted(driver, session, visits=3) == (3, 1 + 9 + downloads)


def test_sliced_runs_in_flight():
    plans = Visits()
    with plans.load(plans.visit(2 * SECOND)) as session:
        for run in [session.submit({}) for _ in range(4)]:
            assert_array_equal(run.result()["y"], np.ones(SIZE))


def test_a_profile_is_sliced_too(driver):
    plans = Visits()
    with plans.load(plans.visit(SECOND * 29 // 10)) as session:
        driver.calls.clear()
        (seconds,) = session.profile({}, runs=1, warm_up=0).dispatches
    assert seconds > 0 and driver.calls.count("vkCmdDispatch") == 2 * 6


@pytest.mark.parametrize("call", ["vkCmdDispatch", "vkQueueSubmit"])
def test_an_interrupt_among_the_slices_leaves_the_session_usable(driver, call):
    plans = Visits("n", n=(0, SIZE))
    with plans.load(plans.visit(("mul", "n", SECOND // 2000))) as session:
        counted(driver, session, n=SIZE)
        driver.fail(call, KeyboardInterrupt(), after=2)
        with pytest.raises(KeyboardInterrupt):
            session.run({"n": np.zeros(SIZE // 2)})
        for n in (SIZE, SIZE // 2):
            assert_array_equal(session.run({"n": np.zeros(n)})["y"], np.ones(n))


def test_a_grid_beyond_the_device_is_still_refused(monkeypatch):
    monkeypatch.setattr(open_device(), "target", replace(open_device().target, max_workgroups=GROUPS - 1))
    plans = Visits("n", n=(0, SIZE))
    with plans.load(plans.visit(2 * SECOND)) as session, pytest.raises(DeviceError, match="120 workgroups"):
        session.run({"n": np.zeros(SIZE)})


@pytest.mark.parametrize("fields", [{"slice_multiple": -1}, {"grid": (2, 1, 2)}])
def test_a_grid_that_cannot_be_sliced_is_refused(fields):
    plans = Visits()
    with pytest.raises(PlanError, match="cannot be sliced"):
        plans.load(replace(plans.visit(1), **fields))
