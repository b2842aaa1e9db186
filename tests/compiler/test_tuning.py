"""The tuner, on the real device and against planted timings."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest

import vkplan
from support import oracle
from support.net import Net
from vkplan.compiler.codegen.kernels.tiled import Tiled
from vkplan.compiler.tuning import tuner

pytestmark = pytest.mark.skipif(oracle.ON_EVALUATOR, reason="the evaluator has no schedules")


@pytest.fixture(autouse=True)
def short_search(monkeypatch, tmp_path):
    monkeypatch.setenv("VKPLAN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(tuner, "TRIED", 4)
    monkeypatch.setattr(tuner, "BATCH_TRIALS", 2)


def layer(rows=24):
    net = Net()
    net.add("Relu", net.add("Add", net.add("MatMul", net.input(rows, 40), net.normal(40, 36)), net.normal(36)))
    return net


def schedule_of(plan):
    (dispatch,) = plan.dispatches
    return dispatch.schedule


def plant(monkeypatch, seconds):
    """Times each trial with `seconds(batch, place in the shortlist)`. Returns the schedules as they are first tried."""
    tried, batches = [], []

    def run_trials(trials, _options):
        batches.append(trials)
        tried.extend(name for trial in trials if (name := str(trial.schedule)) not in tried)
        return [seconds(len(batches), tried.index(str(trial.schedule))) for trial in trials]

    monkeypatch.setattr(tuner, "run_trials", run_trials)
    return tried


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_tuned_plan_is_right_and_its_records_make_it_again_elsewhere(tmp_path, monkeypatch, precision):
    net, path, stages = layer(), tmp_path / "records.json", set()
    plan = vkplan.compile(
        net.model(), precision=precision, tune=True, export_records=path, progress=lambda stage, *_: stages.add(stage)
    )
    assert "fastest of 4 timed" in plan.dispatches[0].reason
    assert "tune" in stages
    with vkplan.load(plan) as session:
        (actual,) = session.run(net.feeds).values()
    np.testing.assert_allclose(actual, net.expected()[0], atol={"fp32": 1e-4, "fp16": 5e-2}[precision])

    monkeypatch.setenv("VKPLAN_CACHE", str(tmp_path / "another machine"))
    monkeypatch.delattr(tuner, "run_trials")
    again = vkplan.compile(net.model(), precision=precision, target=plan.target, records=path)
    assert again.to_bytes() == plan.to_bytes()


def test_a_ranged_kernel_is_tuned_at_the_named_size():
    net = layer("rows")
    plan = vkplan.compile(net.model(), dims={"rows": (1, 64)}, tune=True, tune_for={"rows": 20})
    assert any("fastest of" in dispatch.reason for dispatch in plan.dispatches)
    with vkplan.load(plan) as session:
        for rows in (1, 20, 64):
            feeds = {"x0": net.normal(rows, 40)}
            oracle.assert_same(session.run(feeds), oracle.reference(net.model(), feeds), atol=1e-4)


def test_a_schedule_that_gives_a_wrong_answer_is_never_timed(monkeypatch):
    net, outcomes = layer(), {}
    guess, generate, run_trials = schedule_of(vkplan.compile(net.model())), Tiled.generate, tuner.run_trials

    def spoiled(schedule, node, target):
        kernel = generate(schedule, node, target)
        wrong = kernel.code.replace("total0[0]", "total0[1]")
        return kernel if str(schedule) == guess else replace(kernel, code=wrong)

    def watched(trials, options):
        seconds = run_trials(trials, options)
        outcomes.update(zip((str(trial.schedule) for trial in trials), seconds, strict=True))
        return seconds

    monkeypatch.setattr(Tiled, "generate", spoiled)
    monkeypatch.setattr(tuner, "run_trials", watched)
    assert schedule_of(vkplan.compile(net.model(), tune=True)) == guess
    assert [name for name, seconds in outcomes.items() if seconds < math.inf] == [guess]
    assert len(outcomes) == 4


def test_a_slow_clock_in_one_batch_does_not_decide(monkeypatch):
    tried = plant(monkeypatch, lambda batch, place: [10, 9, 12, 6][place] * (3 if batch == 2 else 1) * 1e-6)
    plan = vkplan.compile(layer().model(), tune=True)
    assert schedule_of(plan) == tried[3]
    assert "at 6.0 µs" in plan.dispatches[0].reason


def test_the_cache_is_used_only_when_tuning(monkeypatch):
    model = layer().model()
    tried = plant(monkeypatch, lambda _, place: 1 / (1 + place))
    assert schedule_of(vkplan.compile(model, tune=True)) == tried[3]
    monkeypatch.delattr(tuner, "run_trials")
    assert schedule_of(vkplan.compile(model, tune=True)) == tried[3]
    assert schedule_of(vkplan.compile(model)) == tried[0]


def test_tuning_stops_when_its_time_is_spent_and_goes_on_later(monkeypatch):
    model, clock = layer().model(), [0]

    def slow(_batch, _place):
        clock[0] += 10
        return 1.0

    tried = plant(monkeypatch, slow)
    monkeypatch.setattr(tuner, "monotonic", lambda: clock[0])
    assert "fastest of 2" in vkplan.compile(model, tune=True, tune_seconds=15).dispatches[0].reason
    assert len(tried) == 2
    assert "fastest of 4" in vkplan.compile(model, tune=True, tune_seconds=1000).dispatches[0].reason


@pytest.mark.parametrize("change", [{"driver": "another"}, {"device": "another"}, {"schedule": "tiled rows=999"}])
def test_a_record_that_does_not_fit_is_ignored(tmp_path, monkeypatch, change):
    model, path = layer().model(), tmp_path / "records.json"
    tried = plant(monkeypatch, lambda _, place: 1 / (1 + place))
    vkplan.compile(model, tune=True, export_records=path)
    assert schedule_of(vkplan.compile(model, records=path)) == tried[3]
    content = json.loads(path.read_bytes())
    content["records"][0] |= change
    path.write_text(json.dumps(content))
    assert schedule_of(vkplan.compile(model, records=path)) == tried[0]
