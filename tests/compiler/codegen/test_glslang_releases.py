"""Every release of slangpy that vkplan accepts compiles each family of kernel, and the kernels are right."""

import json
import os
import platform
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from support.environment import unavailable
from support.processes import run_script

OLDEST = "0.30.0"
LATER = [
    *("0.31.0", "0.32.0", "0.33.0", "0.33.1", "0.34.0", "0.35.0", "0.36.0"),
    *("0.37.0", "0.38.1", "0.40.1", "0.41.0", "0.42.0", "0.43.0", "0.43.1"),
]

EXAMINE = """
import json
from dataclasses import replace
import numpy as np
from vkplan.compiler.api import glsl_compiler, load_model
from vkplan.runtime.format.families import PRESETS
from vkplan.verification.examination import compile_specimen, examine
from vkplan.verification.kernel_families import FAMILIES

# Few devices run these, and their bf16 type is written in SPIR-V's own terms.
for family in (each for each in FAMILIES if "shaderBFloat16CooperativeMatrix" in each.needs):
    specimen = family.specimen(np.random.default_rng(0))
    plan = compile_specimen(family, load_model(specimen.model()), specimen.batch, PRESETS["nvidia-server"])
    assert "shaderBFloat16CooperativeMatrix" in plan.features

findings = [examine(replace(family, rate=None), 0)[0] for family in FAMILIES]
print(json.dumps([glsl_compiler(), {each.family: each.status for each in findings}]))
"""


def unpack_glslang(release, folder):
    options = ["--no-deps", "--only-binary=:all:", "--retries=2", "--dest", folder]
    command = [sys.executable, "-m", "pip", "download", *options, f"slangpy=={release}"]
    if (pip := subprocess.run(command, capture_output=True, text=True)).returncode:
        if platform.machine() != "x86_64":
            pytest.skip(f"slangpy {release} has no wheel for this processor")
        unavailable(f"cannot download slangpy {release}: {pip.stderr.strip().splitlines()[-1]}")
    (path,) = folder.glob("*.whl")
    with zipfile.ZipFile(path) as wheel:
        wheel.extractall(folder, ["slangpy/__init__.py", *(name for name in wheel.namelist() if "glslang" in name)])
    path.unlink()


@pytest.mark.parametrize("release", [OLDEST, *(pytest.param(each, marks=pytest.mark.slow) for each in LATER)])
def test_each_family_is_right(release, tmp_path, monkeypatch):
    unpack_glslang(release, tmp_path)
    monkeypatch.delenv("VKPLAN_SHADERC", raising=False)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    library, statuses = json.loads(run_script(EXAMINE))
    assert Path(library).parent == tmp_path / "slangpy"
    assert "failed" not in statuses.values(), statuses
    if statuses["matrix"] != "passed":
        unavailable("the device has no cooperative matrices")


def test_no_other_release_is_accepted():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text("utf-8"))["project"]
    accepted = Requirement(*project["optional-dependencies"]["glsl"]).specifier
    assert all(release in accepted for release in (OLDEST, *LATER))
    assert not any(release in accepted for release in ("0.29.0", "0.38.0", "0.39.0", "0.40.0", "0.43.2", "0.44.0"))
