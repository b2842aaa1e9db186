"""Choosing a device, describing it, and refusing what it cannot run."""

import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from support.environment import unavailable
from support.plans import Builder, doubling
from vkplan.compiler.codegen.spirv import compile_glsl
from vkplan.runtime import vk
from vkplan.runtime.device import devices, open_device
from vkplan.runtime.format.errors import DeviceError
from vkplan.runtime.format.records import Binding, Dispatch, Image, Shader
from vkplan.runtime.format.target import COOPERATIVE_MATRIX, FLOAT16, STORAGE_16BIT, Target
from vkplan.runtime.session import Session


def python(code, **environment):
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True)
    return done.stdout + done.stderr


def test_choice_by_index_name_or_environment(monkeypatch):
    best = devices()[0]
    assert open_device(0) is open_device("0") is open_device(best.name[1:].upper())
    for wrong in (99, -1, "no such card"):
        with pytest.raises(DeviceError, match="choose from 0"):
            open_device(wrong)
    monkeypatch.setenv("VKPLAN_DEVICE", "no such card")
    assert open_device(0).target == best
    with pytest.raises(DeviceError, match="no such card"):
        open_device()


def test_every_vulkan_name_exists():
    """Some are reached only on one vendor's devices, and a type checker cannot see into the bindings."""
    source = "".join(path.read_text("utf-8") for path in Path(vk.__file__).parent.glob("*.py"))
    names = set(re.findall(r"\bvk\.(\w+)", source))
    assert len(names) > 50
    assert [name for name in names if getattr(vk, name, None) is None] == []


def test_software_driver_is_announced_once():
    output = python("from vkplan.runtime.device import open_device; open_device(0); open_device(0)")
    assert output.count("software Vulkan driver") == (devices()[0].kind == "software")


def test_no_driver_names_the_way_out(tmp_path):
    missing = str(tmp_path / "none.json")
    output = python(
        "from vkplan.runtime.device import devices; devices()", VK_DRIVER_FILES=missing, VK_ICD_FILENAMES=missing
    )
    assert "DeviceError" in output
    assert "mesa-vulkan-drivers" in output


def test_no_loader_fails_only_when_a_device_is_wanted(tmp_path):
    (tmp_path / "vulkan.py").write_text("raise OSError('Cannot find Vulkan SDK version')")
    code = """
import sys
from vkplan.runtime import device, session
from vkplan.runtime.format import file as plan_file
print("imported", sorted({"onnx", "networkx", "vkplan.compiler"} & set(sys.modules)))
device.devices()"""
    output = python(code, PYTHONPATH=os.pathsep.join([str(tmp_path), *sys.path]))
    assert "imported []" in output
    assert "DeviceError: no Vulkan loader" in output


def test_what_the_plan_uses_is_judged_and_not_its_target():
    plan = doubling()
    grand = Target(features=("teleportation",), fragments=((5, 5, 5),), max_shared_bytes=1 << 40)
    with Session(replace(plan, target=grand)) as session:
        assert (session.run({"x": np.ones(8)})["y"] == 3).all()
    (shader,), (dispatch,) = plan.shaders, plan.steps
    for change, message in [
        ({"features": ("teleportation",)}, "teleportation"),
        ({"shaders": (replace(shader, subgroup_size=2),)}, "subgroups of 2"),
        ({"shaders": (replace(shader, shared_bytes=1 << 30),)}, "max_shared_bytes of 1073741824"),
        ({"shaders": (replace(shader, invocations=1 << 20),)}, "max_invocations"),
        ({"shaders": (replace(shader, spirv=shader.spirv[:5] + b"\x09" + shader.spirv[6:]),)}, "SPIR-V 1.9"),
        ({"images": (Image(1 << 20, 1, "r32f"),)}, "max_image_extent"),
        ({"steps": (replace(dispatch, grid=(1, 1 << 32, 1)),)}, "max_workgroups"),
        ({"steps": (replace(dispatch, grid=(1, ("mul", 1 << 16, 1 << 16), 1)),)}, "max_workgroups"),
    ]:
        with pytest.raises(DeviceError, match=message):
            Session(replace(plan, **change))


def test_grid_that_outgrows_the_device_is_refused_at_the_run():
    plan = doubling("n", n=(0, 8))
    huge = replace(plan.steps[0], grid=(1, ("mul", "n", 1 << 32), 1))
    with Session(replace(plan, steps=(huge,))) as session:
        for _ in range(2):
            with pytest.raises(DeviceError, match="workgroups"):
                session.run({"x": [1]})


def matrix_plan(target, m, n, k):
    """Multiplies matrices of ones."""
    glsl = f"""#version 450
#pragma use_vulkan_memory_model
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
layout(local_size_x = {target.subgroup_size}) in;
layout(binding = 0) buffer Y {{ float y[]; }};
void main() {{
    coopMatStore(coopMatMulAdd(coopmat<float16_t, gl_ScopeSubgroup, {m}, {k}, gl_MatrixUseA>(1.0),
                               coopmat<float16_t, gl_ScopeSubgroup, {k}, {n}, gl_MatrixUseB>(1.0),
                               coopmat<float, gl_ScopeSubgroup, {m}, {n}, gl_MatrixUseAccumulator>(0.0)),
                 y, 0, {n}, gl_CooperativeMatrixLayoutRowMajor);
}}"""
    b = Builder()
    b.shaders.append(Shader(compile_glsl(glsl), glsl, target.subgroup_size, subgroup_size=target.subgroup_size))
    plan = b.plan(Dispatch(0, (Binding(b.port("output", "y", [m, n]), True),), (1, 1, 1)))
    return replace(plan, target=target, features=(COOPERATIVE_MATRIX, FLOAT16, STORAGE_16BIT))


def test_only_the_fragment_shapes_in_use_must_exist():
    target = open_device().target
    if not target.fragments:
        unavailable("the device has no cooperative matrices")
    m, n, k = target.fragments[0]
    elsewhere = replace(target, fragments=((m, n, k), (m, n, 128)))
    with Session(matrix_plan(elsewhere, m, n, k)) as session:
        assert (session.run({})["y"] == k).all()
    with pytest.raises(DeviceError, match=f"{m}×{n}×128 cooperative matrices"):
        Session(matrix_plan(elsewhere, m, n, 128))
