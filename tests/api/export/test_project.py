"""`vkplan export`, and building what it writes as a user would."""

import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import vkplan
from support.exported import (
    SANITISERS,
    WARNINGS,
    assert_clean,
    call,
    checking_environment,
    run_checked,
    tool,
    vulkan_headers,
)
from support.plans import doubling, every_step, every_step_answer
from support.text_models import ramp
from vkplan.export.folder import export, name_for

CHECKOUT = Path(__file__).parents[3]
FIXED = CHECKOUT / "vkplan/export/project"


def build(folder, *settings):
    headers = folder / "headers"  # alone, so that a cross-compiler sees none of this machine's others
    headers.mkdir(exist_ok=True)
    for name in ("vulkan", "vk_video"):
        if not (headers / name).is_symlink():
            (headers / name).symlink_to(vulkan_headers() / name)
    options = [f"-DVulkan_INCLUDE_DIR={headers}", f"-DCMAKE_C_FLAGS={' '.join(WARNINGS)}", *settings]
    call(tool("cmake"), "-S", folder, "-B", folder / "build", *options)
    call("cmake", "--build", folder / "build")
    return folder / "build"


def test_the_commands_of_the_manual(tmp_path):
    every_step().save(plan := tmp_path / "My Net-2.vkplan")
    folder = tmp_path / "é (old) folder"
    assert "<vkplan/my_net_2.h>" in call(sys.executable, "-m", "vkplan", "export", plan, "-o", folder)
    np.float32([0, 5, 7]).tofile(tmp_path / "x.bin")
    call(build(folder) / "run", "x.bin", "y.bin", "--dim", "n=3", cwd=tmp_path)
    assert (tmp_path / "y.bin").read_bytes() == every_step_answer([0, 5, 7]).tobytes()

    library = folder / "build/libvkplan_my_net_2.a"
    defined, needed = (
        re.findall(r" [A-Z] (\S+)", call(tool("nm"), which, "-g", library)) for which in ("--defined-only", "-u")
    )
    assert "my_net_2_run" in defined and all(name.startswith("my_net_2_") for name in defined)
    assert "dlopen" in needed and not [
        name for name in needed if re.match(r"vk|_*(f?printf|f?puts|exit|abort|std)", name)
    ]
    call(tool("strip"), "--strip-unneeded", library)
    assert library.stat().st_size < 200_000


TWO_MODELS = """
#include <stdio.h>
#include <vkplan/features.h>
#include <vkplan/math.h>

int main(void) {
    float x[3] = {1, 2, 3}, y[3], z[2];
    features_session *first;
    math_session *second;
    features_destination between = {.data = y, .nbytes = sizeof y};
    if (features_load(&(features_options){.weights_path = "a/features.weights"}, &first, NULL) ||
        math_load(&(math_options){.weights_path = "b/math.weights"}, &second, NULL) ||
        features_run(first, &(features_source){.data = x, .nbytes = 12}, &between, NULL) ||
        math_run(second, &(math_source){.data = y, .nbytes = 8}, &(math_destination){.data = z, .nbytes = 8}, NULL))
        return 1;
    features_close(first);
    math_close(second);
    return printf("%g %g %g", y[2], z[0], z[1]) < 0;
}
"""
OF_TWO_MODELS = """
cmake_minimum_required(VERSION 3.18)
project(both C)
add_subdirectory(a)
add_subdirectory(b)
add_executable(both both.c)
target_link_libraries(both vkplan::features vkplan::math)
"""


def test_two_models_link_into_one_program_even_if_named_as_system_headers(tmp_path):
    export(doubling(3), tmp_path / "a", "features")
    export(doubling(2), tmp_path / "b", "math")
    (tmp_path / "both.c").write_text(TWO_MODELS)
    (tmp_path / "CMakeLists.txt").write_text(OF_TWO_MODELS)
    assert call(build(tmp_path) / "both", cwd=tmp_path) == "7 7 11"


def test_no_name_of_a_model_can_make_a_public_name_clash_with_an_inner_one():
    public = set(re.findall(r"(?i)\bvkplan(_\w+)", (FIXED / "include/vkplan/model.h").read_text()))
    sources = "".join(path.read_text() for path in [FIXED / "run.c", *(FIXED / "src").rglob("*.[ch]")])
    inner = re.findall(r"(?m)^(?:static [^=(;]*?\b(\w+)[(\[]|#define (\w+)|\} (\w+);)", sources)
    names = {"".join(groups) for groups in inner}
    assert len(names) > 300
    assert not [
        name for name in names if name.endswith(tuple(public)) and not name.lower().startswith(("vkp_", "vkplan_"))
    ]


def test_the_example_and_the_manual_upscale_frames(tmp_path):
    plan = vkplan.compile(CHECKOUT / "models/upscaler.onnx", shapes={"image": (1, 3, (8, 32), (8, 32))})
    export(plan, tmp_path, "upscaler")
    compiler = [tool("cc"), *WARNINGS, *SANITISERS, "-Iinclude", "-idirafter", vulkan_headers()]
    call(*compiler, "-c", "src/model.c", "src/runtime.c", cwd=tmp_path)
    (manual,) = re.findall(r"(?s)```c\n(.*?)```", (CHECKOUT / "docs/shipping.md").read_text("utf-8"))
    (tmp_path / "manual.c").write_text(manual)
    for name, source in (("manual", "manual.c"), ("example", CHECKOUT / "examples/upscale_frames.c")):
        call(*compiler, source, "model.o", "runtime.o", "-l:libvulkan.so.1", "-o", f"{name}.out", cwd=tmp_path)
    assert run_checked("./manual.out", cwd=tmp_path).returncode == 0

    frames = np.random.default_rng(0).integers(0, 256, (3, 10, 16, 3), np.uint8)
    command = [tmp_path / "example.out", tmp_path / "upscaler.weights", "16", "10"]
    done = subprocess.run(command, input=frames.tobytes(), capture_output=True, env=checking_environment(), check=True)
    assert_clean((done.stdout + done.stderr).decode(errors="replace"))
    with vkplan.load(plan) as session:
        for frame, found in zip(frames, np.frombuffer(done.stdout, np.uint8).reshape(3, 20, 32, 3), strict=True):
            (right,) = session.run({"image": frame.transpose(2, 0, 1)[None] / np.float32(255)})["upscaled"]
            np.testing.assert_allclose(found, 255 * right.clip(0, 1).transpose(1, 2, 0), rtol=0, atol=0.501)


@pytest.mark.parametrize(
    ("stem", "name"),
    [("Net.v2", "net_v2"), ("3d", "model_3d"), ("模型", "model"), ("vkp", "model_vkp"), ("a" * 99, "a" * 64)],
)
def test_any_file_gives_a_name(stem, name):
    assert name_for(stem) == name


def test_an_export_replaces_only_an_export(tmp_path):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    export(doubling(), tmp_path / "ours", "model")
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs/CMakeLists.txt").write_text("project(game)")
    before = contents()
    export(doubling(9), tmp_path / "ours", "model")
    assert contents() != before
    export(doubling(), tmp_path / "ours", "model")
    for folder, name, message in [
        ("theirs", "model", "has a CMakeLists.txt that no export wrote"),
        ("theirs/CMakeLists.txt", "model", "cannot write to"),
        ("new", "../model", "cannot start C's names"),
    ]:
        with pytest.raises(vkplan.Error, match=message):
            export(doubling(), tmp_path / folder, name)
    with pytest.raises(vkplan.PlanError, match="variants differ"):
        export(replace(doubling(), alternatives=(replace(doubling(), inputs=()),)), tmp_path / "ours", "model")
    assert contents() == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("system", "compiler", "program", "offset", "mark"),
    [
        ("Linux", "aarch64-linux-gnu-gcc", "run", 18, b"\xb7\x00"),  # ELF's number for the machine
        ("Windows", "x86_64-w64-mingw32-gcc", "run.exe", 0, b"MZ"),
    ],
)
def test_it_builds_for_other_systems(system, compiler, program, offset, mark, tmp_path):
    export(every_step(), tmp_path, "model")
    built = build(tmp_path, f"-DCMAKE_SYSTEM_NAME={system}", f"-DCMAKE_C_COMPILER={tool(compiler)}")
    assert (built / program).read_bytes()[offset:].startswith(mark)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [["-DCMAKE_BUILD_TYPE=Release"], ["-DCMAKE_C_COMPILER=clang"], ["-DBUILD_SHARED_LIBS=ON"]],
    ids=["release", "clang", "shared"],
)
def test_it_builds_in_other_ways(settings, tmp_path):
    tool("clang")
    export(doubling(), tmp_path, "model")
    ramp(8).tofile(tmp_path / "x.bin")
    call(build(tmp_path, *settings) / "run", "x.bin", "y.bin", cwd=tmp_path)
    assert (tmp_path / "y.bin").read_bytes() == (2 * ramp(8) + 1).tobytes()
