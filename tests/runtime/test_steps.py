"""Each kind of step gives the right answer with as few submits as it needs."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import vkplan
from support.net import Net
from support.plans import Builder, doubling, every_step, every_step_answer
from vkplan.runtime import commands, recording, upload
from vkplan.runtime.format.errors import InputError
from vkplan.runtime.format.formulas import Formulas, evaluate
from vkplan.runtime.format.records import Barrier, Bind, Branch, Check, Copy, Fill, Repeat
from vkplan.runtime.session import Session

ONE = int(np.float32(1).view(np.uint32))


def counter(**ranges):
    """A builder, the steps that zero y, and one that adds K to it."""
    b = Builder(**ranges)
    for name in ranges:
        b.port("input", name, [name])
    y = b.port("output", "y", [])

    def add(amount=1, **fields):
        return b.dispatch("y[i] += float(K)", 1, y=y, fields={"constants": (amount,), **fields})

    return b, (Fill(y, 0), Barrier()), add


def count(session, **sizes):
    return session.run({name: np.zeros(size, np.float32) for name, size in sizes.items()})["y"]


def test_every_step_together():
    with Session(every_step()) as session:
        for x in ([1], [0, 5], [30, 1, 2], [0, 5], range(7), [0, 5]):
            assert_array_equal(session.run({"x": x})["y"], every_step_answer(x))


def test_straight_plan_is_one_submit_and_records_nothing_at_a_run(driver, monkeypatch):
    monkeypatch.delenv("VKPLAN_POISON")
    with Session(doubling()) as session:
        driver.calls.clear()
        assert_array_equal(session.run({"x": np.arange(8)})["y"], 2 * np.arange(8) + 1)
        assert driver.calls.count("vkQueueSubmit") == 1
        assert "vkCmdDispatch" not in driver.calls


def test_new_sizes_are_indirect_and_repeated_ones_direct(driver):
    with Session(doubling("n", n=(0, 5000))) as session:
        assert driver.calls.count("vkCmdDispatchIndirect") == 1
        sizes = [0, *range(1, 5000, 250)]
        for n in sizes * 2:  # a cycle too long to remember
            assert_array_equal(session.run({"x": np.arange(n)})["y"], 2 * np.arange(n) + 1)
        assert "vkCmdDispatch" not in driver.calls
        for n in np.repeat(sizes, 3):
            assert_array_equal(session.run({"x": np.arange(n)})["y"], 2 * np.arange(n) + 1)
        assert driver.calls.count("vkCmdDispatch") == len(sizes) - 1
        transfers = 2 * commands._REMEMBERED_TRANSFERS  # in and out, where the device needs them
        assert driver.calls.count("vkAllocateCommandBuffers") < recording.REMEMBERED_SIZES + transfers + 6


def test_a_growing_size_leaves_only_its_own_grid_indirect(driver):
    net = Net()
    net.add("Neg", net.input("past"))
    net.add("Abs", net.input("new"))
    with vkplan.load(vkplan.compile(net.model(), dims={"past": (1, 40000), "new": (1, 9000)})) as session:

        def recorded_by(sizes):
            driver.calls.clear()
            for past, new in sizes:
                x, y = net.normal(past), net.normal(new)
                negated, absolute = session.run({"x0": x, "x1": y}).values()
                assert_array_equal(negated, -x)
                assert_array_equal(absolute, abs(y))
            return driver.calls.count("vkCmdDispatch"), driver.calls.count("vkCmdDispatchIndirect")

        assert recorded_by((past, 1) for past in range(1, 40000, 2000)) == (1, 1)
        assert recorded_by((past, 9000) for past in range(1, 40000, 2000)) == (1, 1)


def test_a_new_size_allocates_nothing(driver):
    with Session(doubling("n", n=(0, 1 << 18))) as session:
        driver.calls.clear()
        for n in (3, 20000, 1 << 18, 70000):
            held = session.run({"x": np.arange(n)})["y"]
            assert_array_equal(held, 2 * np.arange(n) + 1)
        assert "vkAllocateMemory" not in driver.calls


def test_only_variants_whose_guard_holds_run():
    b, zero, add = counter(n=(0, 9))
    small = ("lt", "n", 4)
    with Session(b.plan(*zero, add(1, when=small), Barrier(), add(10, when=("not", small)), add(99, when=0))) as s:
        assert [count(s, n=n) for n in (3, 4, 3, 4, 3, 4)] == [1, 10] * 3


def test_repeats_and_branches_on_formulas_are_one_submit(driver):
    b, zero, add = counter(n=(0, 40))
    inner = Branch(("lt", "n", 5), (add(100),), (add(1000),))
    with Session(b.plan(*zero, Repeat("n", (add(), Barrier(), add())), Repeat(2, (Repeat(3, (add(),)), inner)))) as s:
        for n in (0, 1, 3, 3, 3, 40, 0, 40):
            driver.calls.clear()
            assert count(s, n=n) == 2 * n + 6 + (200 if n < 5 else 2000)
            assert driver.calls.count("vkQueueSubmit") == 1


def test_repeat_too_long_to_unroll(monkeypatch):
    monkeypatch.setattr(recording, "MAX_UNROLLED_STEPS", 4)
    monkeypatch.setattr(commands, "_MAX_COMMAND_BUFFERS", 16)
    b, zero, add = counter(n=(0, 50))
    with Session(b.plan(*zero, Repeat(40, (add(),)), Repeat("n", (add(100),)))) as session:
        assert [count(session, n=50) for _ in range(3)] == [5040] * 3


@pytest.mark.parametrize("looped", [False, True])
def test_long_work_is_cut_into_submits(driver, looped):
    b, zero, add = counter()
    slow = (add(flops=10**15), Barrier())
    with Session(b.plan(*zero, *([Repeat(5, slow)] if looped else slow * 5))) as session:
        driver.calls.clear()
        assert count(session) == 5
        assert driver.calls.count("vkQueueSubmit") >= 5


def test_ranged_work_is_cut_only_at_the_sizes_that_make_it_long(driver):
    b, zero, add = counter(n=(0, 100))
    with Session(b.plan(*zero, *(add(flops=("mul", "n", 10**13)), Barrier()) * 5)) as session:
        submits = []
        for n in (0, 100, 0):
            driver.calls.clear()
            assert count(session, n=n) == 5
            submits.append(driver.calls.count("vkQueueSubmit"))
    assert submits[0] == submits[2] == 1 and submits[1] >= 5


def test_branch_on_a_flag():
    b = Builder()
    x, y, flag = b.port("input", "x", [], "int32"), b.port("output", "y", []), b.span("control")
    with Session(b.plan(Copy(x, flag), Branch(flag, (Fill(y, ONE),), (Fill(y, 0),)))) as session:
        assert [session.run({"x": x})["y"] for x in (5, 0, -1)] == [1, 0, 1]


def test_bind_outside_its_range_fails_and_later_checks_wait_for_it():
    b = Builder(m=(0, 6, 2))
    x, y, size = b.port("input", "x", [], "int32"), b.port("output", "y", ["m"]), b.span("control")
    plan = b.plan(Copy(x, size), Bind("m", size, "too many boxes"), Check("m", "no boxes"), Fill(y, ONE))
    with Session(plan) as session:
        for value in (8, -2, 3):
            with pytest.raises(InputError, match=f"too many boxes .it is {value}, .* 0 to 6 and a multiple of 2"):
                session.run({"x": value})
        with pytest.raises(InputError, match="no boxes"):
            session.run({"x": 0})
        assert_array_equal(session.run({"x": 4})["y"], np.ones(4))


def test_checks_of_input_sizes_fail_before_any_work_but_only_if_reached(driver):
    b, zero, add = counter(n=(0, 9))
    flag = b.span("control")
    guarded = Branch(("lt", 4, "n"), (Check(("mod", "n", 2), "long and even"),), (add(),))
    with Session(b.plan(*zero, Branch(flag, (Check(0, "never reached"),), ()), guarded)) as session:
        driver.calls.clear()
        with pytest.raises(InputError, match="long and even"):
            count(session, n=6)
        assert "vkQueueSubmit" not in driver.calls
        assert (count(session, n=2), count(session, n=7)) == (1, 0)


def test_fault_raises_and_the_session_stays_usable():
    b = Builder()
    x, status = b.port("input", "x", [], "int32"), b.span("control")
    report = b.dispatch("if (x[0] != 0) y[0] = x[0]", 1, x=x, y=status, ints="xy")
    with Session(b.plan(report, status=status, faults=("first", "second"))) as session:
        with pytest.raises(InputError, match="second"):
            session.run({"x": 2})
        assert session.run({"x": 0}) == {}
        failed, fine = session.submit({"x": 1}), session.submit({"x": 0})
        with pytest.raises(InputError, match="first"):
            failed.result()
        assert fine.result() == {}


def test_poison_fills_scratch_but_spares_constants():
    b = Builder()
    y, z = b.port("output", "y", [2]), b.port("output", "z", [2])
    b.port("output", "unwritten", [2])
    arena, kept, image = b.span("arena"), b.constant(np.float32([5, 6]), "arena"), b.image(1, 1, "rgba16f")
    read = b.dispatch("y[0] = x[0]; y[1] = texelFetch(t, ivec2(0), 0).a", 1, x=arena, t=image, y=y)
    with Session(b.plan(read, Copy(kept, z), Barrier(), Fill(arena, 0))) as session:
        for _ in range(2):
            assert_array_equal(list(session.run({}).values()), [[np.nan] * 2, [5, 6], [np.nan] * 2])


def test_weights_larger_than_the_staging_buffer(monkeypatch):
    monkeypatch.setattr(upload, "STAGING_BYTES", 1024)
    b, data = Builder(), np.arange(3000, dtype=np.float32)
    y, image = b.port("output", "y", [3000]), b.image(60, 50, "r32f", memoryview(data))
    body = "y[i] = w[i] + texelFetch(t, ivec2(i % 60, i / 60), 0).r"
    with Session(b.plan(b.dispatch(body, 3000, w=b.constant(data), t=image, y=y))) as session:
        assert_array_equal(session.run({})["y"], 2 * data)


def test_formulas_have_pythons_meaning():
    expected = {
        ("floordiv", "a", 2): -4,
        ("mod", "a", 2): 1,
        ("add", ("mul", "a", "a"), ("min", "a", ("max", 1, 2))): 42,
        ("and", "a", 5): 1,
        ("or", 0, ("eq", "a", 7)): 0,
        ("where", ("not", "zero"), 9, ("floordiv", 1, "zero")): 9,
    }
    sizes = {"a": -7, "zero": 0}
    assert list(Formulas(expected)(sizes)) == [evaluate(f, sizes) for f in expected] == list(expected.values())


def test_profile_times_each_dispatch_that_ran():
    b, zero, add = counter(n=(0, 9))
    step = add()
    with Session(b.plan(*zero, step, Branch("n", (step,), (step,)), add(when=0), Repeat(3, (step,)))) as session:
        profile = session.profile({"n": np.zeros(2)}, runs=3, warm_up=0)
        assert [seconds > 0 for seconds in profile.dispatches] == [True, True, False, False, True]
        assert min(profile.device, profile.copy_in, profile.submit, profile.wait, profile.copy_out) > 0
        assert count(session, n=2) == 5


def test_profile_of_a_plan_that_waits_for_the_device():
    plan = every_step()
    with Session(plan) as session:
        profile = session.profile({"x": [0, 1, 2]}, runs=1, warm_up=0)
    assert len(profile.dispatches) == len(plan.dispatches)
    assert min(profile.dispatches) > 0
