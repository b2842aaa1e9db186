"""Installed from a wheel or from a git URL, away from the checkout, the CLI compiles and runs real models."""

import importlib.metadata
import importlib.util
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

import vkplan
from support.environment import unavailable
from support.small_models import doubling
from support.third_party import fetch, sample_inputs

CHECKOUT = Path(__file__).parents[1]
INSTALLED_AS = {
    "vkplan": "vkplan",
    "compiler": "vkplan/compiler",
    "runtime": "vkplan/runtime",
    "shaders": "vkplan/shaders",
}
SMALL_SIZES = {
    "ocr-detector": {"height": 32, "width": 64},
    "ocr-recogniser": {"width": 64},
    "ocr-direction": {},
    "minilm": {"length": 16},
}


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@dataclass
class Installation:
    site: Path

    def python(self, *arguments, cwd):
        # -S ignores .pth files: the editable install's import hook would supply whatever this copy lacks.
        path = os.pathsep.join([str(self.site), *sys.path])
        return run(sys.executable, "-S", *arguments, cwd=cwd, env=os.environ | {"PYTHONPATH": path})

    def vkplan(self, *arguments, cwd):
        return self.python(self.site / "bin/vkplan", *arguments, cwd=cwd)


def as_wheel(source):
    if not importlib.util.find_spec("build"):
        unavailable("the build package is not installed")
    run(sys.executable, "-m", "build", "--no-isolation", cwd=source)  # by way of the source archive
    return next(source.glob("dist/*.whl"))


def as_git_url(source):
    if not shutil.which("git"):
        unavailable("git is not installed")
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "Snapshot"]):
        run("git", *arguments, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.fixture(scope="module", params=[as_wheel, as_git_url], ids=["wheel", "git"])
def installation(request, tmp_path_factory):
    """The working tree as it is now, committed or not, installed without its dependencies."""
    source, site = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    for folder in (*INSTALLED_AS, "models"):
        shutil.copytree(CHECKOUT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(CHECKOUT / file, source)
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]
    run(sys.executable, "-m", "pip", "install", *offline, "--target", site, request.param(source))
    shutil.rmtree(source)
    return Installation(site)


def files_under(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"}


def test_every_source_file_is_installed_and_nothing_else(installation):
    sources = {place / file for folder, place in INSTALLED_AS.items() for file in files_under(CHECKOUT / folder)}
    assert {"vkplan" / file for file in files_under(installation.site / "vkplan")} == sources
    assert {path.name for path in installation.site.iterdir() if path.suffix != ".dist-info"} == {"bin", "vkplan"}


def test_the_installed_copy_is_the_one_imported(installation, tmp_path):
    packages = [place.replace("/", ".") for place in INSTALLED_AS.values()]
    script = "; ".join(f"import {package}; print({package}.__file__)" for package in packages)
    imported = installation.python("-c", script, cwd=tmp_path).splitlines()
    assert imported == [str(installation.site / place / "__init__.py") for place in INSTALLED_AS.values()]


def test_the_package_works_from_the_checkout_root(installation, monkeypatch):
    """There, the vkplan folder is found first, and it holds neither the compiler nor the runtime."""
    monkeypatch.delenv("PYTHONSAFEPATH", raising=False)
    script = "import vkplan.compiler, vkplan.shaders; print(vkplan.compiler.__file__)"
    assert Path(installation.python("-c", script, cwd=CHECKOUT).strip()).samefile(CHECKOUT / "compiler/__init__.py")


LIGHT = ("numpy", "vulkan", "cffi", "pycparser")  # vulkan brings the last two
IN_A_LIGHT_INSTALL = """
import numpy as np, vkplan

print(len(vkplan.devices()) > 0)
with vkplan.load("m.vkplan") as session:
    print(session.variant, session.run({"x": np.float32([1, 2])})["y"])
for function in (vkplan.compile, vkplan.verify, vkplan.InferenceSession, vkplan.load):
    try:
        function("b.vkplan" if function is vkplan.load else "m.onnx")
    except vkplan.Error as error:
        print(error)
vkplan.patch_onnxruntime()
import importlib.metadata, onnxruntime
assert onnxruntime.OrtValue.ortvalue_from_numpy(np.ones(2), "vulkan").numpy().sum() == 2
assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
"""


def link_distributions(names, folder):
    for files in map(importlib.metadata.files, names):
        for top, file in {file.parts[0]: file for file in files}.items():
            if top not in ("..", "__pycache__"):
                (folder / top).symlink_to(Path(file.locate()).parents[len(file.parts) - 1] / top)


@pytest.mark.parametrize("installation", [as_wheel], ids=["wheel"], indirect=True)
def test_a_light_install_runs_plans_and_says_what_the_rest_needs(installation, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(doubling([2]), "m.onnx")
    vkplan.compile("m.onnx", target=["mali", "portable"], sample={"x": [3, 5]}).save("m.vkplan")
    vkplan.compile(doubling([2], dtype=ml_dtypes.bfloat16), target="portable").save("b.vkplan")
    (packages := tmp_path / "packages").mkdir()
    link_distributions(LIGHT, packages)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(installation.site), str(packages)]))

    found, result, *compiling, bfloat16 = run(sys.executable, "-S", "-c", IN_A_LIGHT_INSTALL).splitlines()
    assert (found, result) == ("True", "portable [2. 4.]")
    assert len(compiling) == 3 and all("networkx, onnx" in line and "pip install ." in line for line in compiling)
    assert "pip install ml_dtypes" in bfloat16

    command = [sys.executable, "-S", installation.site / "bin/vkplan"]
    refusal = subprocess.run([*command, "devices"], capture_output=True, text=True)
    assert refusal.returncode == 1 and refusal.stderr.startswith("error: ") and "click, pillow" in refusal.stderr
    link_distributions(["click", "pillow"], packages)
    assert "portable" in run(*command, "inspect", "m.vkplan")
    refusal = subprocess.run([*command, "inspect", "m.onnx"], capture_output=True, text=True)
    assert refusal.returncode == 1 and "lacks ml_dtypes, networkx, onnx." in refusal.stderr


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name == "minilm" else pytest.mark.slow) for name in SMALL_SIZES]
)
def test_cli_matches_onnxruntime(installation, name, tmp_path):
    """Every file is installed, so one model shows enough. tests/real_models runs all four through the commands."""
    model, inputs = fetch(name), sample_inputs(name, **SMALL_SIZES[name])
    shapes, files = [], []
    for key, value in inputs.items():
        np.save(tmp_path / f"{key}.npy", value)
        shapes += ["--shape", f"{key}={','.join(map(str, value.shape))}"]
        files += ["-i", f"{key}={key}.npy"]
    installation.vkplan("compile", model, "-o", "model.vkplan", *shapes, cwd=tmp_path)
    installation.vkplan("run", "model.vkplan", *files, "-o", "out.npz", cwd=tmp_path)

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    oracle = onnxruntime.InferenceSession(model, options)
    with np.load(tmp_path / "out.npz") as outputs:
        for output, expected in zip(oracle.get_outputs(), oracle.run(None, inputs), strict=True):
            assert outputs[output.name].shape == expected.shape
            assert np.linalg.norm(outputs[output.name] - expected) < 1e-4 * np.linalg.norm(expected)
