"""The dependencies resolve, from wheels alone, on each platform. This asks the package index, and installs nothing."""

import functools
import importlib.util
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from support.environment import unavailable

PYPROJECT = Path(__file__).parents[1] / "pyproject.toml"
PYTHONS = ("3.11", "3.12", "3.13", "3.14", "3.15")
NEWEST = "0.43.1"
# The release of slangpy that each Python gets. None is no GLSL compiler, and ... is that nothing can be installed.
PLATFORMS = {
    "x86_64-manylinux_2_31": ("0.30.0", "0.30.0", "0.30.0", ..., None),
    "x86_64-manylinux_2_34": (NEWEST, NEWEST, NEWEST, NEWEST, None),
    "aarch64-manylinux_2_31": (None,) * 5,
    "aarch64-manylinux_2_34": (None,) * 5,
    "x86_64-pc-windows-msvc": (NEWEST, NEWEST, NEWEST, NEWEST, None),
    "aarch64-pc-windows-msvc": (None,) * 5,
    "aarch64-apple-darwin 14.0": ("0.33.1", "0.33.1", "0.33.1", None, None),
    "aarch64-apple-darwin 15.0": ("0.42.0", "0.42.0", "0.42.0", None, None),
    "x86_64-apple-darwin 14.0": (None,) * 5,
}


def uv_compile(source, platform, python, *options):
    triple, _, macos = platform.partition(" ")
    command = [sys.executable, "-m", "uv", "pip", "compile", source, "--only-binary=:all:", "--python", sys.executable]
    command += ["--python-platform", triple, "--python-version", python, "--no-header", "--no-annotate", *options]
    environment = os.environ | ({"MACOSX_DEPLOYMENT_TARGET": macos} if macos else {})
    return subprocess.run(command, input="click", capture_output=True, text=True, env=environment)


@functools.cache
def why_not():
    if not importlib.util.find_spec("uv"):
        return "uv is not installed"
    probe = uv_compile("-", "linux", "3.11", "--refresh")
    return probe.returncode and f"the package index does not answer: {probe.stderr}"


def resolved(platform, python, *options):
    if reason := why_not():
        unavailable(reason)
    result = uv_compile(PYPROJECT, platform, python, *options)
    assert result.returncode == 0, result.stderr
    return dict(line.split("==") for line in result.stdout.split())


def cases():
    no_marker = pytest.mark.xfail(raises=AssertionError, strict=True, reason="no marker tells glibc's version")
    for platform, releases in PLATFORMS.items():
        for python, release in zip(PYTHONS, releases, strict=True):
            marks = [no_marker] if release is ... else []
            marks += [pytest.mark.slow] if python in PYTHONS[1:3] else []
            yield pytest.param(platform, python, release, marks=marks, id=f"{platform}, {python}")


@pytest.mark.parametrize(("platform", "python", "slangpy"), list(cases()))
def test_wheels_resolve(platform, python, slangpy):
    versions = resolved(platform, python)
    assert {"onnx", "vulkan", "cffi"} <= versions.keys()
    assert slangpy is ... or versions.get("slangpy") == slangpy


@pytest.mark.parametrize("python", PYTHONS[:-1])
def test_the_extra_brings_the_compiler_to_arm_linux(python):
    assert resolved("aarch64-manylinux_2_34", python, "--extra", "glsl")["slangpy"] == NEWEST


def requirements():
    project = tomllib.loads(PYPROJECT.read_text("utf-8"))["project"]
    (required,) = (each for each in map(Requirement, project["dependencies"]) if each.name == "slangpy")
    return required, Requirement(*project["optional-dependencies"]["glsl"])


def test_the_extra_accepts_the_same_releases():
    required, extra = requirements()
    assert extra.specifier == required.specifier


@pytest.mark.parametrize(
    ("darwin", "python", "has_wheel"),
    [(22, "3.13", False), (23, "3.13", True), (24, "3.14", False), (25, "3.14", True), (25, "3.15", False)],
)
def test_a_mac_is_told_by_its_kernel(darwin, python, has_wheel):
    """uv leaves `platform_version` empty when it resolves for another machine."""
    kernel = f"Darwin Kernel Version {darwin}.1.0: Mon Oct 20 19:32:41 PDT 2025; root:xnu/RELEASE_ARM64_T6000"
    mac = {"sys_platform": "darwin", "platform_machine": "arm64", "platform_version": kernel}
    assert requirements()[0].marker.evaluate(mac | {"python_version": python}) == has_wheel
