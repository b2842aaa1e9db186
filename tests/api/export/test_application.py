"""The C library on an application's device, with its buffers and its command buffer."""

from dataclasses import replace
from itertools import count

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import vkplan
from support.application import DEVICE_LOST, OUT_OF_MEMORY, Application, Failure
from support.environment import require_matrices
from support.marks import slow
from support.net import Net
from support.oracle import assert_identical
from support.plans import WORKGROUP, Builder, doubling, every_step, every_step_answer
from support.text_models import constants, parse, ramp
from vkplan.runtime.format.records import Barrier, Fill, Repeat
from vkplan.runtime.format.target import STORAGE_16BIT


@pytest.mark.parametrize("memory", ["real", "card"])
def test_every_step_wherever_the_tensors_are(memory, tmp_path):
    with Application(every_step(), tmp_path, memory=memory) as app:
        app.load()
        for place in ("host", "kept", "buffers"):
            for x in ([1], [0, 5], [30, 1, 2], range(7), [0, 5]):
                assert_array_equal(app.run({"x": x}, place)["y"], every_step_answer(x), strict=True)
            for x, message in [([np.nan, 1], "x starts with NaN"), (range(8), "x is too long"), (range(9), "n is 9")]:
                with pytest.raises(Failure, match=f"input: {message}"):
                    app.run({"x": x}, place)
        with pytest.raises(Failure, match=r"unsupported: .*cannot be recorded"):
            app.record({"x": [1]})
        assert app.submit() == []


def test_large_tensors_cross_a_bus_in_parts(tmp_path):
    b, weights = Builder(n=(1, 1 << 20)), np.arange(5 << 20, dtype=np.float32)
    x, y = b.port("input", "x", ["n"]), b.port("output", "y", ["n"])
    plan = b.plan(b.dispatch("y[i] = x[i] + w[5 * i]", "n", x=x, w=b.constant(weights), y=y))
    with Application(plan, tmp_path, memory="card") as app:
        app.load()
        for size in (3, 70_000, 1 << 20, 5):
            assert_array_equal(app.run({"x": ramp(size)})["y"], 6 * ramp(size))


def test_recorded_runs_of_different_sizes_are_pending_together_and_report_a_fault(tmp_path):
    model = parse(
        "(int32[n] ids) => (float[n] y)", constants(table=[0.5, 1.5, 2.5]) + "g = Gather(table, ids) y = Neg(g)"
    )
    with Application(vkplan.compile(model, dims={"n": (0, 300)}), tmp_path) as app:
        app.load()
        app.counts()
        runs = [np.arange(size) % 3 for size in (5, 300, 0, 1)]
        for ids in runs:
            app.record({"ids": ids})
        with pytest.raises(Failure, match=r"argument: .*must be in buffers"):
            app.record({"ids": [1]}, "host")
        for ids, outputs in zip(runs, app.submit(), strict=True):
            assert_array_equal(outputs["y"], -0.5 - ids)
        assert app.counts().submits == 0
        app.record({"ids": [3]})
        app.record({"ids": [2]})
        with pytest.raises(Failure, match=r"input: .*Gather"):
            app.submit()
        app.record({"ids": [2]})
        assert app.submit()[0]["y"] == -2.5


@pytest.mark.parametrize("features", ["needs", "everything", "nothing"])
def test_only_the_features_that_the_application_enabled_count(features, tmp_path):
    device, net = vkplan.devices()[0], Net()
    net.add("Cast", net.input(5), to=10)
    narrow = replace(vkplan.Target(), name="narrow", vendor_id=device.vendor_id, features=(STORAGE_16BIT,))
    with Application(vkplan.compile(net.model(), target=[narrow, "portable"]), tmp_path, features) as app:
        assert STORAGE_16BIT in app.ask("needs") and "shaderFloat64" not in app.ask("needs")
        assert app.load() == ("portable" if features == "nothing" else "narrow")
        assert_array_equal(*app.run(net.feeds).values(), net.feeds["x0"].astype(np.float16), strict=True)


@pytest.mark.parametrize("version", ["1.1", *slow("1.3")])
def test_what_the_model_needs_is_enough_for_tensor_cores(version, tmp_path):
    require_matrices()
    net = Net()
    net.add("MatMul", net.input(256, 256), net.normal(256, 256))
    plan = vkplan.compile(net.model(), precision="fp16")
    with Application(plan, tmp_path, version=version) as app, vkplan.load(plan) as session:
        assert "cooperativeMatrix" in app.ask("needs")
        app.load()
        assert_identical(app.run(net.feeds, "buffers"), session.run(net.feeds))


def test_a_wrong_call_is_refused_and_changes_nothing(tmp_path):
    with Application(doubling("n", n=(2, 8, 2)), tmp_path) as app:
        app.load()
        (tmp_path / "x.bin").write_bytes(bytes(12))
        for words, message in [
            (("run", "host", 0, "x.bin"), "argument: no size is set for 'n', .* from 2 to 8 and a multiple of 2"),
            (("size", "m", 2), "argument: the plan has no range named 'm'; it has 'n'"),
            (("size", "n", 3), "input: n is 3, but the plan takes it from 2 to 8 and a multiple of 2"),
        ]:
            with pytest.raises(Failure, match=message):
                app.ask(*words)
        for place in ("host", "buffers"):
            with pytest.raises(Failure, match="argument: output 'y' has room for 15 bytes, but needs 16"):
                app.run({"x": ramp(4)}, place, lacking=1)
        with pytest.raises(Failure, match=r"input: input 'x' has 12 bytes, but must have 16, as float32 \[4\]"):
            app.ask("run", "host", 0, "x.bin")
        assert_array_equal(app.run({"x": ramp(4)})["y"], 2 * ramp(4) + 1)


def test_work_is_recorded_once_and_long_work_is_cut(tmp_path):
    b, size = Builder(n=(0, 40000), work=(0, 1)), 4096 * WORKGROUP
    b.port("input", "n", ["n"]), b.port("input", "work", ["work"])
    y = b.port("output", "y", [size])
    long = {"flops": ("mul", "work", 10**15), "slice_multiple": 1000}
    steps = b.dispatch("y[i] += 1.0", size, y=y, fields=long), Repeat("n", (b.dispatch("y[i] += 2.0", 1, y=y),))
    with Application(b.plan(Fill(y, 0), Barrier(), *steps), tmp_path) as app:
        app.load()

        def counts_of(n, work):
            app.counts()
            found = app.run({"n": np.zeros(n), "work": np.zeros(work)})["y"]
            assert found[0] == 1 + 2 * n and (found[1:] == 1).all()
            return app.counts()[:2]

        assert [counts_of(n, 0) for n in (3, 5, 3, 5)] == [(1, 4), (1, 6), (1, 0), (1, 0)]
        assert counts_of(0, 1) in [(6, 5), (7, 5)]  # the fill, five slices, and on a card the output's copy


@pytest.mark.parametrize("memory", ["real", *slow("card")])
def test_any_call_of_a_load_may_fail_and_nothing_leaks(memory, tmp_path):
    with Application(every_step(), tmp_path, memory=memory) as app:
        failures = 0
        for calls in count(1):
            app.ask("fail", calls, OUT_OF_MEMORY)
            try:
                app.load()
            except Failure as failure:
                assert "out of memory" in str(failure) or "no room" in str(failure)
                assert app.counts().allocations == 0
                failures += 1
            if app.counts().calls_until_failure:
                break
        app.ask("fail", 0, 0)
        assert failures > 30
        assert_array_equal(app.run({"x": [0, 5]})["y"], every_step_answer([0, 5]))


def test_a_lost_session_says_so_until_it_is_loaded_again(tmp_path):
    with Application(doubling(), tmp_path) as app:
        app.load()
        app.run({"x": ramp(8)})
        app.ask("fail", 1, DEVICE_LOST)
        for message in ("the device was lost while submitting", "the session was lost"):
            with pytest.raises(Failure, match=f"lost: {message}"):
                app.run({"x": ramp(8)})
        app.load()
        assert_array_equal(app.run({"x": ramp(8)})["y"], 2 * ramp(8) + 1)
