"""Several targets in one plan."""

import json
import os
import pickle
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest

import vkplan
from support import drivers, oracle
from support.damage import with_variant
from support.processes import run_script
from support.small_models import convolutions, doubling, normal, perceptron
from vkplan.compiler.tuning import tuner
from vkplan.runtime.device import open_device
from vkplan.runtime.format.target import PORTABLE
from vkplan.runtime.frame import Frame

FEEDS = {"x": normal(4, 16)}


def own():
    """A target that the device here can load, and that is for its vendor."""
    return replace(vkplan.devices()[0], name="own")


def taken(plan, **options):
    with vkplan.load(plan, **options) as session:
        oracle.assert_same(session.run(FEEDS), oracle.reference(perceptron(), FEEDS))
        return session.variant


@pytest.fixture(scope="module")
def plan():
    foreign = replace(PORTABLE, name="foreign", vendor_id=0xABCD)
    return vkplan.compile(perceptron(), target=[foreign, own(), "portable"])


def test_the_first_that_suits_is_taken_and_not_another_vendors(plan, tmp_path, caplog):
    plan.save(tmp_path / "p.vkplan")
    assert [each.target.name for each in plan.variants] == ["foreign", "own", "portable"]
    assert {taken(each) for each in (plan, tmp_path / "p.vkplan", pickle.loads(pickle.dumps(plan)))} == {"own"}
    assert "passing over" not in caplog.text


def test_a_variant_that_is_named_or_alone_loads_whatever_its_vendor(plan):
    assert taken(plan, variant="foreign") == taken(plan.variant("foreign")) == "foreign"
    for name in ("nvidia", 0, ["own"]):
        with pytest.raises(vkplan.Error, match=r"no variant .*; it has 'foreign', 'own', 'portable'"):
            vkplan.load(plan, variant=name)


def test_one_that_the_device_lacks_something_for_is_passed_over(plan):
    assert taken(with_variant(plan, "own", lambda each: replace(each, features=("teleportation",)))) == "portable"


def test_one_whose_load_fails_is_passed_over_with_a_warning_and_freed(plan, caplog, monkeypatch):
    set_up, failures = Frame.set_up, [vkplan.DeviceError("it ran out of memory")]

    def set_up_unluckily(frame):
        if failures:
            raise failures.pop()
        set_up(frame)

    monkeypatch.setattr(Frame, "set_up", set_up_unluckily)
    before = set(open_device().live_objects)
    assert taken(plan) == "portable"
    assert "passing over the variant 'own': it ran out of memory" in caplog.text
    assert open_device().live_objects <= before


def test_if_none_suits_the_error_says_what_each_lacks(plan):
    def with_huge_workgroups(variant):
        return replace(variant, shaders=tuple(replace(each, invocations=1 << 20) for each in variant.shaders))

    plan = with_variant(plan, "own", with_huge_workgroups)
    plan = with_variant(plan, "portable", lambda each: replace(each, features=("teleportation",)))
    with pytest.raises(vkplan.DeviceError) as refusal:
        vkplan.load(plan)
    _, foreign, large, demanding, advice = str(refusal.value).splitlines()
    assert "foreign: it is for vendor 0xabcd" in foreign and "max_invocations of 1048576" in large
    assert "portable: the device lacks teleportation" in demanding and "'portable' as its last target" in advice


RUN_AND_SAVE = """
import sys, numpy as np, vkplan
with vkplan.load(sys.argv[1] + "/p.vkplan") as session:
    np.savez(sys.argv[1] + "/y.npz", **session.run({"x": np.load(sys.argv[1] + "/x.npy")}))
    print(session.variant)
"""


def test_one_file_takes_different_variants_on_lavapipe_and_on_swiftshader(tmp_path):
    lavapipe, swiftshader = drivers.lavapipe(), drivers.swiftshader()
    with mock.patch.dict(os.environ, lavapipe):
        described = run_script("from vkplan.cli import main; main(['devices', '--json'])")
    (tmp_path / "lavapipe.json").write_text(described)
    model, feeds = convolutions((1, 3, 12, 10)), {"x": normal(1, 3, 12, 10)}
    targets = ["nvidia", tmp_path / "lavapipe.json", "portable"]
    vkplan.compile(model, target=targets, sample={"x": normal(1, 3, 12, 10, seed=1)}).save(tmp_path / "p.vkplan")
    np.save(tmp_path / "x.npy", feeds["x"])
    for driver, name in [(lavapipe, json.loads(described)[0]["name"]), (swiftshader, "portable")]:
        with mock.patch.dict(os.environ, driver):
            assert run_script(RUN_AND_SAVE, str(tmp_path)).strip() == name
        with np.load(tmp_path / "y.npz") as outputs:
            oracle.assert_same(dict(outputs), oracle.reference(model, feeds))


def test_a_target_that_is_repeated_counts_once():
    alone = vkplan.compile(doubling(), target="portable")
    assert vkplan.compile(doubling(), target=["portable", PORTABLE]) == alone


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": []}, "target is an empty list"),
        ({"target": ["portable", ["amd"]]}, "target must be"),
        ({"target": ["portable", replace(PORTABLE, cores=2)]}, "two different targets are named 'portable'"),
        ({"target": ["amd", "portable"], "tune": True}, "cannot tune for amd, portable"),
        ({"target": ["amd", "portable"]}, "for the target 'portable': node 'Double'.* needs shaderFloat64"),
        ({"strip": "yes"}, "strip must be"),
    ],
)
def test_what_cannot_be_done_is_refused(options, message):
    with pytest.raises(vkplan.Error, match=message):
        vkplan.compile(doubling(dtype=np.float64), **options)


@pytest.mark.parametrize("order", [("amd-rdna3", "amd"), ("nvidia-server", "nvidia"), ("mali", "portable")])
def test_an_order_that_hides_a_variant_is_warned_of(order, caplog):
    vkplan.compile(doubling(), target=order)
    assert not caplog.text
    vkplan.compile(doubling(), target=order[::-1])
    assert "a device that suits '{}' will take '{}'".format(*order) in caplog.text


def test_each_variant_has_its_own_dumps_and_progress(cli, tmp_path):
    stages, targets = set(), [replace(PORTABLE, name="../odd", vendor_id=1), "portable"]
    vkplan.compile(doubling(), target=targets, dump_ir=tmp_path, progress=lambda stage, *_: stages.add(stage))
    assert sorted(path.parent.name for path in tmp_path.rglob("00-import.ir")) == ["0-_odd", "1-portable"]
    assert {"../odd: optimise", "portable: optimise"} <= stages
    assert "1-portable" in cli("inspect", ".", code=1).err


def test_only_the_target_that_is_here_is_tuned_and_its_records_apply_elsewhere(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("VKPLAN_CACHE", str(tmp_path))
    monkeypatch.setattr(tuner, "run_trials", lambda trials, options: [1.0] * len(trials))
    model, targets = oracle.single("Softmax", FEEDS), ["mali", "auto"]
    tuned = vkplan.compile(model, target=targets, tune=True, export_records=tmp_path / "r.json")
    assert "not tuning for mali" in caplog.text
    assert [each.dispatches[0].reason.startswith("fastest") for each in tuned.variants] == [False, True]
    assert vkplan.compile(model, target=targets, records=tmp_path / "r.json") == tuned


def test_verify_examines_the_variant_that_the_device_takes(caplog):
    verdict = vkplan.verify(doubling(("n", 3)), target=["mali", own(), "portable"], sample=normal(5, 3), strip=True)
    assert verdict.ok and verdict.outputs[0].shape == (5, 3)
    assert "verifying only the variant 'own'" in caplog.text


def test_the_commands(cli):
    onnx.save(doubling(), "m.onnx")
    np.save("x.npy", normal(2, 3))
    compiling = ["m.onnx", "--target", "adreno", "--target", "portable"]
    said = cli("compile", *compiling, "--sample", "x=x.npy").out
    assert "2 variants" in said and "adreno" in said and "by 6 output values" in said
    report = cli("inspect", "m.vkplan", "--json").json
    assert (report["target"], [each["target"] for each in report["variants"]]) == ("adreno", ["adreno", "portable"])
    assert report["sample"]["inputs"] == [{"name": "x", "shape": [2, 3], "bytes": 24}]
    assert "fp32 for portable" in cli("inspect", "m.vkplan", "--variant", "portable").out
    for command in (["run", "-i", "x.npy"], ["bench", "--runs", 1, "--profile"]):
        assert cli(*command, "m.vkplan", "--json").json["variant"] == "portable"
        assert cli(*command, "m.vkplan", "--json", "--variant", "adreno").json["variant"] == "adreno"
        assert "no variant 'mali'" in cli(*command, "m.vkplan", "--variant", "mali", code=1).err
    for source in (["m.vkplan"], compiling):
        cli("inspect", *source, "--html", "m.html", "--variant", "portable")
        assert '"target":"portable"' in Path("m.html").read_text("utf-8")


def test_a_stripped_plan_is_smaller_and_says_why_it_has_no_glsl(cli):
    onnx.save(perceptron(), "m.onnx")
    compiling = ["compile", "m.onnx", "--target", "adreno", "--target", "portable"]
    cli(*compiling)
    cli(*compiling, "--strip", "-o", "s.vkplan")
    assert os.path.getsize("s.vkplan") < os.path.getsize("m.vkplan")
    assert taken("s.vkplan") == "portable"
    assert "void main" in cli("inspect", "m.vkplan", "--variant", "portable", "--glsl").out
    assert "--strip" in cli("inspect", "s.vkplan", "--variant", "portable", "--glsl").out
    cli("inspect", "s.vkplan", "--html", "s.html")
    assert "--strip" in Path("s.html").read_text("utf-8")
