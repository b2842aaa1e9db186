import json
import os
import subprocess
import sys
from dataclasses import asdict, replace

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import vkplan
from support.oracle import check, single
from support.small_models import convolutions, doubling, normal, perceptron
from vkplan.request import targets
from vkplan.request.compilation import Request


def test_a_path_bytes_and_a_proto_give_the_same_plan(tmp_path):
    model, path = perceptron(), tmp_path / "модель 1.onnx"
    onnx.save(model, path)
    plans = {vkplan.compile(source).to_bytes() for source in (model, model.SerializeToString(), path, str(path))}
    assert len(plans) == 1
    assert model == perceptron()


def test_a_saved_plan_loads_by_path(tmp_path):
    vkplan.compile(doubling()).save(tmp_path / "p.vkplan")
    with vkplan.load(tmp_path / "p.vkplan") as session:
        np.testing.assert_array_equal(session.run({"x": normal(2, 3)})["y"], 2 * normal(2, 3))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": [(1, 2)]}, "shapes must be a dictionary"),
        ({"shapes": {"x": 3}}, r"shapes\['x'\] must be a sequence of sizes"),
        ({"shapes": {"x": (-1, 16)}}, "axis 0 of .* from 0 to"),
        ({"shapes": {"x": (1.5, 16)}}, "whole number"),
        ({"dims": {"n": (9, 2)}}, "empty range"),
        ({"dims": {"n": (33, 63, 32)}}, "no multiple of 32"),
        ({"dims": {"n": (1, 2, 0)}}, "the multiple of"),
        ({"precision": "half"}, "'fp32', 'fp16'"),
        ({"storage": "texture"}, "'buffer', 'image'"),
        ({"elempack": True}, "1, 4, 8"),
        ({"algorithm": "magic"}, "no algorithm 'magic'"),
        ({"keep_fp32": ["Secnd"]}, "'Secnd'.*'Second'"),
        ({"tune": "yes"}, "tune must be"),
        ({"tune_seconds": 5}, "add tune=True"),
        ({"tune": True, "tune_seconds": float("nan")}, "above 0"),
        ({"tune_for": {"m": 2}}, "no ranged dimension 'm'.*'n'"),
        ({"tune_for": {"n": 99}}, "from 1 to 8"),
        ({"target": "voodoo"}, "vkplan devices --json"),
        ({"target": replace(vkplan.Target(), max_invocations=0)}, "impossible 'max_invocations'"),
        ({"records": "absent.json"}, "absent.json"),
        ({"export_records": "absent/records.json"}, "no folder 'absent'"),
        ({"dump_ir": 3}, "must be a path"),
        ({"seed": -1}, "seed must be"),
        ({"progress": True}, "progress must be a function"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(vkplan.Error, match=message):
        vkplan.compile(perceptron("n"), **{"dims": {"n": (1, 8)}, **options})


ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | st.binary(max_size=2),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=2) | st.integers(), inner, max_size=2),
    max_leaves=6,
)
CHECKED = "shapes dims constants precision keep_fp32 target storage elempack algorithm tune tune_for tune_seconds seed"


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.sampled_from(CHECKED.split()), ANYTHING)
def test_any_value_of_an_option_is_taken_or_refused_with_an_error(name, value):
    try:
        assert isinstance(Request.checked(**{"target": "portable", name: value}), Request)
    except vkplan.Error as error:
        assert name in str(error) or "tuning" in str(error)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_description_is_read_as_shells_save_it(encoding, tmp_path):
    text = json.dumps(targets.describe(vkplan.devices()), indent=2).replace("\n", "\r\n")
    (tmp_path / "device.json").write_bytes(text.encode(encoding))
    assert vkplan.compile(doubling(), target=tmp_path / "device.json").target == vkplan.devices()[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0: llvmpipe", "is not JSON"),
        ("[]", "does not describe a device"),
        ("[" * 100_000, "is not JSON"),
        (json.dumps(asdict(vkplan.Target()) | {"fragments": [[16, 16]]}), "impossible 'fragments'"),
        (json.dumps(asdict(vkplan.Target()) | {"cores": "many"}), "impossible 'cores'"),
    ],
    ids=range(5),
)
def test_a_bad_description_is_refused(text, message, tmp_path):
    (tmp_path / "device.json").write_text(text)
    with pytest.raises(vkplan.Error, match=message):
        vkplan.compile(doubling(), target=tmp_path / "device.json")


def test_without_a_driver_the_target_is_portable_and_that_is_said(tmp_path):
    onnx.save(doubling(), tmp_path / "m.onnx")
    absent = str(tmp_path / "absent.json")
    environment = os.environ | {"VK_DRIVER_FILES": absent, "VK_ICD_FILENAMES": absent}

    def command(*arguments):
        line = [sys.executable, "-m", "vkplan", *arguments]
        return subprocess.run(line, cwd=tmp_path, env=environment, capture_output=True, text=True)

    compiled, refused = command("compile", "m.onnx"), command("bench", "m.vkplan")
    assert compiled.returncode == 0 and "compiling for the portable target" in compiled.stderr
    assert refused.returncode == 1 and "driver" in refused.stderr and "Traceback" not in refused.stderr
    with vkplan.load(tmp_path / "m.vkplan") as session:
        np.testing.assert_array_equal(session.run({"x": normal(2, 3)})["y"], 2 * normal(2, 3))


def test_dumps_are_numbered_and_progress_is_told(tmp_path):
    told = []
    vkplan.compile(convolutions((1, 3, 8, 8)), dump_ir=tmp_path / "ir", progress=lambda *step: told.append(step))
    files = sorted((tmp_path / "ir").iterdir())
    assert files[0].name == "00-import.ir" and len(files) > 5
    assert [int(file.name[:2]) for file in files] == list(range(len(files)))
    assert "= Conv" in files[0].read_text() and "= Conv" not in files[-1].read_text()
    assert len({stage for stage, _, _ in told}) > 1 and all(0 <= done <= total for _, done, total in told)


def test_the_seed_decides_random_operators():
    def draw(seed):
        with vkplan.load(vkplan.compile(single("RandomUniformLike", {"x": normal(8)}), seed=seed)) as session:
            return session.run({"x": normal(8)})["y0"].tolist()

    assert draw(1) == draw(1) != draw(2)


def test_exported_records_give_the_tuned_plan_without_tuning(tmp_path, monkeypatch):
    model, records = single("MatMul", {"x": normal(16, 32)}, {"w": normal(32, 16)}), tmp_path / "records.json"
    tuned = vkplan.compile(model, tune=True, tune_seconds=2, export_records=records)
    monkeypatch.setenv("VKPLAN_CACHE", str(tmp_path / "another machine"))
    assert vkplan.compile(model, records=records).to_bytes() == tuned.to_bytes()
    check(model, {"x": normal(16, 32)}, records=records)


def test_load_says_what_it_takes():
    with pytest.raises(vkplan.PlanError, match="compile a model first"):
        vkplan.load(doubling())
