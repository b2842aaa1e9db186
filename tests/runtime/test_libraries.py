"""The loader and the GLSL compiler are found where installers put them, and a plan runs without the compiler."""

import importlib.util
import os
import shutil
import sys
from pathlib import Path

import onnx
import pytest

import vkplan
from support.environment import unavailable
from support.processes import run_script
from support.small_models import doubling
from vkplan.runtime import libraries

RUN = """
import sys, numpy, vkplan
try:
    with vkplan.load(sys.argv[1] if sys.argv[1].endswith(".vkplan") else vkplan.compile(sys.argv[1])) as session:
        print(session.run({"x": numpy.ones((2, 3), "float32")})["y"].sum())
except vkplan.Error as error:
    print(error)
"""
# Whatever this machine has installed, only the prefixes that a test names are searched.
ONLY_PREFIXES = """
import sys
sys.prefix, sys.modules["slangpy"] = "/absent", None
from vkplan.compiler.codegen import spirv
spirv._SHADERC_NAMES = ("libshaderc-of-the-test.so",)
"""


@pytest.fixture(autouse=True)
def no_prefixes(monkeypatch):
    for variable in ("VULKAN_SDK", "HOMEBREW_PREFIX", "VKPLAN_SHADERC"):
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture
def plan(tmp_path):
    vkplan.compile(doubling(), target="portable").save(tmp_path / "m.vkplan")
    return tmp_path / "m.vkplan"


@pytest.fixture
def model(tmp_path):
    onnx.save(doubling(), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


def install(library, prefix, name):
    (prefix / "lib").mkdir(parents=True, exist_ok=True)
    (prefix / "lib" / name).symlink_to(library)


@pytest.fixture
def loader(tmp_path, monkeypatch):
    """The loader's path. As on macOS, the `vulkan` package of a new process does not find it by name."""
    if sys.platform != "linux":
        pytest.skip("it learns the loader's path from /proc")
    vkplan.devices()
    (path,) = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if "/libvulkan.so" in line}
    package = tmp_path / "site/vulkan"
    shutil.copytree(Path(importlib.util.find_spec("vulkan").origin).parent, package)
    (package / "_vulkan.py").write_text((package / "_vulkan.py").read_text().replace("libvulkan.so.1", "absent.so"))
    monkeypatch.setenv("PYTHONPATH", str(package.parent), prepend=os.pathsep)
    return path


@pytest.mark.parametrize("variable", ["VULKAN_SDK", "HOMEBREW_PREFIX"])
def test_a_loader_off_the_systems_path_runs_a_plan(loader, plan, variable, tmp_path, monkeypatch):
    install(plan, tmp_path / "prefix", "libvulkan.1.dylib")  # no library, as one for another processor is not
    install(loader, tmp_path / "prefix", "libvulkan.dylib")
    script = f"import sys; sys.prefix = '/absent'{RUN}"
    assert "no Vulkan loader was found" in run_script(script, plan)
    monkeypatch.setenv(variable, str(tmp_path / "prefix"))
    assert run_script(script, plan) == "12.0\n"


def test_a_mac_is_searched_with_no_variable_set(monkeypatch):
    homebrew, sdk = "/opt/homebrew/lib/libvulkan.1.dylib", "/usr/local/lib/libvulkan.1.dylib"
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        patch.setattr(os.path, "isfile", lambda path: path.as_posix() in (homebrew, sdk))
        found = list(libraries.installed(["libvulkan.1.dylib"]))
    assert found == [homebrew, sdk]


def test_with_no_compiler_a_plan_runs_and_compiling_says_how_to_get_one(plan, model):
    assert run_script(ONLY_PREFIXES + RUN, plan) == "12.0\n"
    message = run_script(ONLY_PREFIXES + RUN, model)
    assert message.startswith("compiling needs a GLSL compiler")
    assert "extra 'glsl'" in message and "VKPLAN_SHADERC" in message


def test_an_installed_shaderc_stands_in_for_slangpy(model, tmp_path, monkeypatch):
    shaderc = os.environ.get("VKPLAN_TEST_SHADERC") or unavailable("VKPLAN_TEST_SHADERC does not name libshaderc")
    install(Path(shaderc).resolve(), tmp_path / "prefix", "libshaderc-of-the-test.so")
    monkeypatch.setenv("HOMEBREW_PREFIX", str(tmp_path / "prefix"))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(Path(shaderc).parent), prepend=os.pathsep)  # for what it links to
    assert run_script(ONLY_PREFIXES + RUN, model) == "12.0\n"
