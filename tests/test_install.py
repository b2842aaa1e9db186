"""Installed from a wheel or from a git URL, away from the checkout, the CLI compiles and runs real models."""

import importlib.util
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from support.environment import unavailable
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
