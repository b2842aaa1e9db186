"""The tuner, on the real device and against planted timings."""

import json
import math
import re
from dataclasses import replace

import numpy as np
import pytest

import vkplan
from support import oracle
from support.net import Net
from vkplan.compiler.codegen.kernels.elementwise import Elementwise
from vkplan.compiler.codegen.kernels.tiled import Tiled
from vkplan.compiler.tuning import tuner
from vkplan.compiler.tuning.records import Records
from vkplan.compiler.tuning.trials import run_trials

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


def integer_product():
    net = Net()
    net.add("MatMulInteger", net.given(np.ones((24, 40), np.uint8)), net.rng.integers(-99, 99, (40, 36), np.int8))
    return net


def large_integers():
    """An error of one is far below a float's precision here."""
    net = Net()
    left, right = (net.given(np.ones(shape, np.int32)) for shape in ((24, 40), (40, 36)))
    net.add("Add", net.add("MatMul", left, right), np.int32([1 << 30]))
    return net


def looked_up_rows():
    """Only indices that are in range, and vary, make the rows differ."""
    net = Net()
    net.add("Gather", net.input(5, 64), net.given(np.zeros(24, np.int32)))
    return net


def masked():
    net = Net()
    x = net.input(24, 64)
    net.add("Where", net.given(np.ones((24, 64), bool)), net.add("Exp", x), x)
    return net


def first_index_throughout(code):
    spoilt, count = re.subn(r"get1_0\(\w+\)", "get1_0(0)", code)
    assert count
    return spoilt


def trial_times(monkeypatch, net, template, spoil):
    """Tune, with the code of every schedule but the best guess passed through `spoil`."""
    options = {"algorithm": "tiled"} if template is Tiled else {}  # or bytes would go to tensor cores
    guess, times = schedule_of(vkplan.compile(net.model(), **options)), {}

    def spoiled(schedule, node, target):
        kernel = template_generate(schedule, node, target)
        is_on_trial = node.origin and str(schedule) != guess
        return replace(kernel, code=spoil(kernel.code)) if is_on_trial else kernel

    def watched(trials, options):
        seconds = run_trials(trials, options)
        times.update(zip((str(trial.schedule) for trial in trials), seconds, strict=True))
        return seconds

    template_generate = template.generate
    with monkeypatch.context() as patch:
        patch.setattr(template, "generate", spoiled)
        patch.setattr(tuner, "run_trials", watched)
        patch.setattr(Records, "add_to_cache", lambda _: None)
        chosen = schedule_of(vkplan.compile(net.model(), tune=True, **options))
    return guess, chosen, times


@pytest.mark.parametrize(
    ("build", "template", "spoil"),
    [
        (layer, Tiled, lambda code: code.replace("total0[0]", "total0[1]")),
        (integer_product, Tiled, lambda code: code.replace("total0[0]", "total0[1]")),
        (large_integers, Tiled, lambda code: code.replace("total0[0]", "(total0[0] + 1)")),
        (looked_up_rows, Elementwise, first_index_throughout),
        (masked, Elementwise, lambda code: code.replace("vk_exp(", "abs(")),
    ],
    ids=["floats", "integers", "off by one", "indices", "mask"],
)
def test_a_schedule_is_timed_only_if_its_answer_is_right(monkeypatch, build, template, spoil):
    *_, sound = trial_times(monkeypatch, build(), template, lambda code: code)
    assert len(sound) > 1 and max(sound.values()) < math.inf

    guess, chosen, times = trial_times(monkeypatch, build(), template, spoil)
    assert times.keys() == sound.keys()
    assert [name for name, seconds in times.items() if seconds < math.inf] == [guess] == [chosen]


def test_made_up_data_that_fails_a_check_of_the_models_does_not_stop_the_tuning():
    net = Net()
    beyond = net.add("Add", net.given(np.zeros(24, np.int32)), np.int32([100]))
    net.add("Gather", net.input(5, 64), beyond)
    assert "fastest of 2" in vkplan.compile(net.model(), tune=True).dispatches[-1].reason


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
