"""Presets as a user meets them: by name, in `vkplan devices`, and in the warning about a software driver."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import vkplan
from support import drivers
from support.small_models import doubling, normal, perceptron

NAMES = ["nvidia", "nvidia-server", "amd", "amd-rdna3", "intel", "intel-xe2", "apple", "adreno", "mali", "portable"]


def command(environment, *arguments):
    line = [sys.executable, "-m", "vkplan", *map(str, arguments)]
    result = subprocess.run(line, env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


def presets_in(listing):
    return re.search(r"^ +presets +(.*)$", listing, re.MULTILINE)[1].split(", ")


@pytest.mark.parametrize("name", NAMES)
def test_the_api_and_the_command_take_a_presets_name(cli, name):
    onnx.save(perceptron(), "m.onnx")
    outcome = cli("compile", "m.onnx", "--target", name, "--precision", "fp16", "--json")
    plan = vkplan.compile("m.onnx", target=name, precision="fp16")
    assert outcome.json["target"] == plan.target.name == name and not outcome.err
    assert Path("m.vkplan").read_bytes() == plan.to_bytes()


def test_the_help_and_a_wrong_name_list_them(cli):
    onnx.save(doubling(), "m.onnx")
    for text in (cli("compile", "-h").out, cli("compile", "m.onnx", "--target", "radeon", code=1).err):
        assert ",".join(NAMES) in "".join(text.split())


def test_a_description_saved_under_a_presets_name_is_still_read(cli):
    Path("amd").write_text(json.dumps({"name": "my card", "features": []}))
    assert vkplan.compile(doubling(), target="amd").target.name == "my card"


def test_each_preset_that_this_device_names_runs_on_it(cli):
    model, inputs = perceptron(), {"x": normal(4, 16)}
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    names = presets_in(cli("devices").out)
    assert names[-1] == "portable"
    for name in names:
        with vkplan.load(vkplan.compile(model, target=name, precision="fp16")) as session:
            np.testing.assert_allclose(session.run(inputs)["squash"], expected, atol=5e-3, err_msg=name)


@pytest.mark.parametrize(
    ("driver", "first", "never"),
    [
        (drivers.swiftshader, "adreno", set(NAMES) - {"adreno", "portable"}),  # these two need no optional feature
        (lambda: drivers.radv("navi21"), "amd", ["amd-rdna3", "nvidia", "intel", "mali"]),
        (lambda: drivers.radv("navi31"), "amd-rdna3", ["nvidia", "intel-xe2", "mali"]),
    ],
    ids=["swiftshader", "navi21", "navi31"],
)
def test_a_device_names_its_own_family_first_and_none_that_it_cannot_load(driver, first, never):
    names = presets_in(command(driver(), "devices").stdout)
    assert names[0] == first and names[-1] == "portable" and not set(names) & set(never)


def test_auto_on_a_software_driver_warns_and_names_the_presets(tmp_path):
    onnx.save(doubling(), tmp_path / "m.onnx")
    warning = command(drivers.swiftshader(), "compile", tmp_path / "m.onnx", "-o", tmp_path / "m.vkplan").stderr
    assert "a software driver: the plan will be slow on a GPU" in warning and ", ".join(NAMES) in warning


def test_a_plan_that_never_leaves_the_machine_gets_no_such_warning(tmp_path):
    onnx.save(doubling(), tmp_path / "m.onnx")
    assert "the plan will be slow" not in command(drivers.swiftshader(), "verify", tmp_path / "m.onnx").stderr
