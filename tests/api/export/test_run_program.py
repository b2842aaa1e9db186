"""The `run` program, and through it the library's choice of variant, its check of the driver and its errors."""

import os
import random
from dataclasses import replace

import numpy as np
import pytest

from support import drivers
from support.exported import Project, assert_same_bytes_from_c
from support.plans import Builder, doubling, every_step
from support.text_models import ramp
from vkplan.runtime.format.families import PRESETS
from vkplan.runtime.format.records import Check, Copy, Expected, Given, Probe, Sample
from vkplan.runtime.format.target import FLOAT64, Target

X = {"x": ramp(8)}
RIGHT = (2 * ramp(8) + 1).tobytes()


def variant(name, wrong=False, **facts):
    """Of y = 2x + 1, with a sample."""
    b = Builder()
    x, y = b.port("input", "x", [8]), b.port("output", "y", [8])
    sample = Sample(
        (Given("x", (8,), np.float32([1, 2, 3]).tobytes()),),
        (Expected("y", (8,), 2, np.float64([3, 7, 5, 3]).tobytes(), 1e-3),),
    )
    plan = b.plan(b.dispatch(f"y[i] = 2.0 * x[i] + {1.01 if wrong else 1.0}", 8, x=x, y=y), sample=sample)
    return replace(plan, target=Target(name=name, **facts), features=facts.get("features", ()))


def joined(first, *others):
    return replace(first, alternatives=others)


def chosen(project, *options, **environment):
    done, outputs = project.run(X, options=["--list", *options], **environment)
    assert (done.returncode, outputs) == (0, [[RIGHT]]), done.stderr
    return done.stdout.partition(",")[0].removeprefix("variant "), done.stderr


def test_the_first_variant_that_suits_the_device_is_taken(tmp_path):
    foreign = variant("foreign", vendor_id=PRESETS["mali"].vendor_id)
    project = Project(joined(foreign, variant("doubles", features=(FLOAT64,)), variant("plain")), tmp_path)
    assert chosen(project, **drivers.lavapipe())[0] == "doubles"
    name, warnings = chosen(project, **drivers.swiftshader())
    assert name == "plain" and "passed over" not in warnings
    assert chosen(project, "--variant", "foreign")[0] == "foreign"
    assert "no variant 'other'; it has foreign, doubles, plain" in project.start("--list", "--variant", "other").stderr


def test_if_none_suits_the_error_says_what_each_lacks(tmp_path):
    plain = variant("wide")
    wide = replace(plain, shaders=(replace(plain.shaders[0], invocations=1 << 20, subgroup_size=256),))
    plan = joined(variant("foreign", vendor_id=1), variant("new", features=("telepathy",)), wide)
    done = Project(plan, tmp_path).start("--list")
    assert done.returncode == 1
    for reason in (
        "foreign: it is for another vendor",
        "new: the device lacks telepathy",
        "subgroups of 256, max_invocations of 1048576",
    ):
        assert reason in done.stderr


def test_a_wrong_variant_is_passed_over_and_the_verdict_is_kept(tmp_path):
    project, cache = Project(joined(variant("first", wrong=True), variant("second")), tmp_path), tmp_path / "a/b"
    for _ in range(2):
        name, warnings = chosen(project, VKPLAN_CACHE=str(cache))
        assert name == "second" and "first was passed over: the driver gets the values of output 'y' wrong" in warnings
    wrong, right = sorted((cache / "verdicts").iterdir())
    assert "driver gets" in project.start("--list", "--variant", "first", VKPLAN_CACHE=str(cache)).stderr
    wrong.write_bytes(right.read_bytes())  # so it is the cache that is believed
    assert "variant first" in project.start("--list", VKPLAN_CACHE=str(cache)).stdout
    for file in [wrong, *(cache / "pipelines").iterdir()]:
        file.write_bytes(file.read_bytes()[:-1] + b"?")
    assert chosen(project, VKPLAN_CACHE=str(cache))[0] == "second"
    assert chosen(project, VKPLAN_CACHE=os.devnull)[0] == "second"


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint8", "int16", "uint32", "int64", "uint64", "float16", "bfloat16", "float64"]
)
def test_a_sample_of_any_type_tells_right_from_wrong(dtype, tmp_path):
    values = np.array([1, np.nan, -np.inf, -2.5] if "float" in dtype else [1, 0, -1, -128]).astype(dtype)

    def copying(name, right):
        b = Builder()
        steps = Copy(b.port("input", "x", [4], dtype), b.port("output", "y", [4], dtype))
        expected = Expected("y", (4,), 1, right.astype(np.float64).tobytes(), 0.25)
        return replace(
            b.plan(steps, sample=Sample((Given("x", (4,), values.tobytes()),), (expected,))), target=Target(name=name)
        )

    wrong = [copying(f"wrong {place}", np.where(np.arange(4) == place, 7, values.astype(float))) for place in range(4)]
    assert (
        Project(joined(*wrong, copying("right", values)), tmp_path).start("--list").stdout.startswith("variant right,")
    )


def test_a_fault_in_the_sample_or_a_wrong_shape_counts_against_the_driver(tmp_path):
    right = variant("right")
    faulty = replace(variant("faulty"), steps=(Check(0, "an index is out of range"),))
    misshapen = replace(
        variant("misshapen"), sample=replace(right.sample, outputs=(Expected("y", (2, 4), 1, b"", 0.0),))
    )
    name, warnings = chosen(Project(joined(faulty, misshapen, right), tmp_path))
    assert (
        name == "right" and "faults on this driver: an index is out of range" in warnings and "the shape of" in warnings
    )


def test_a_failed_probe_passes_a_variant_over(tmp_path):
    b = Builder()
    x, y, verdict = b.port("input", "x", [8]), b.port("output", "y", [8]), b.span("control")
    setup = (b.dispatch("y[0] = 1", 1, y=verdict, ints="y"),)
    probing = b.plan(Copy(x, y), setup=setup, probes=(Probe("rowsInQuads", verdict),))
    project = Project(joined(probing, variant("second")), tmp_path)
    name, warnings = chosen(project)
    assert name == "second" and "a trial shows that the driver lacks rowsInQuads" in warnings


def test_weights_that_are_not_whole_are_refused(tmp_path):
    project, other = Project(doubling(), tmp_path / "a"), Project(doubling(9), tmp_path / "b")
    whole, rng = project.weights.read_bytes(), random.Random(0)
    flipped = [
        whole[:at] + bytes([whole[at] ^ 1 << rng.randrange(8)]) + whole[at + 1 :]
        for at in (50, 64, 700, len(whole) - 1)
    ]
    for data, message in [
        (b"", "cut or damaged: 0 bytes"),
        (whole[:-1], "cut or damaged"),
        (whole + b"\n", "cut or damaged"),
        (whole[:64] + whole[68:72] + whole[64:68] + whole[72:], "fail their checksum"),
        *((data, "fail their checksum") for data in flipped),
        (other.weights.read_bytes(), "from another export"),
        (project.plan.to_bytes(), "not weights that `vkplan export` wrote"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ]:
        project.weights.write_bytes(data)
        done, outputs = project.run(X)
        assert (done.returncode, outputs) == (1, []) and message in done.stderr
    for path, message in (("absent", "cannot read 'absent': No such file"), (".", "it is not a file")):
        assert message in project.start("--list", "--weights", path).stderr


def test_mistakes_are_explained(tmp_path):
    project = Project(every_step(), tmp_path)
    (tmp_path / "x").write_bytes(bytes(8))
    (tmp_path / "nan").write_bytes(np.float32([np.nan, 0]).tobytes())
    for arguments, code, message in [
        ("x", 2, "takes 1 input file(s) and 1 output file(s)"),
        ("x y --dims n=2", 2, "there is no option --dims"),
        ("x y", 2, "no size is set for 'n', which the plan takes from 1 to 8; add --dim"),
        ("x y --dim n=two", 2, "a whole number"),
        ("x y --dim n=1", 1, "'x' is too long for input 'x', which is 4 bytes of float32"),
        ("x y --dim n=3", 1, "'x' is too short"),
        ("absent y --dim n=2", 1, "cannot read 'absent'"),
        ("x absent/y --dim n=2", 1, "cannot write 'absent/y'"),
        ("nan y --dim n=2", 1, "x starts with NaN"),
        ("--list --device 9", 1, "there is no Vulkan device '9'; choose from 0 ("),
    ]:
        done = project.start(*arguments.split())
        assert done.returncode == code and message in done.stderr, done.stderr
        assert not (tmp_path / "y").exists()
    done = project.start("--list", VK_DRIVER_FILES=os.devnull, VK_ICD_FILENAMES=os.devnull)
    assert done.returncode == 1 and "install your GPU's Vulkan driver" in done.stderr


NAMES = ['"); abort(); //', "*/ ??/\n#error \\", "%s%n \x1b[2J \x9b", "vkplan_x VKPLAN_X é=字", "long" * 2000]


def test_names_stay_text(tmp_path):
    b = Builder(**{NAMES[3]: (1, 8)})
    inputs = [b.port("input", name, [NAMES[3]]) for name in NAMES]
    b.symbols, symbols, y = [], b.symbols, b.port("output", NAMES[0], [NAMES[3]])
    steps = [
        b.dispatch("y[i] = x[i]", 8, x=inputs[0], y=y, fields={"nodes": (name,), "kernel": name}) for name in NAMES
    ]
    b.symbols = symbols
    plan = b.plan(
        steps[0], *(replace(step, when=0) for step in steps), Check(("lt", NAMES[3], 8), NAMES[2]), faults=tuple(NAMES)
    )
    plan = replace(plan, target=Target(name=NAMES[1]))
    assert_same_bytes_from_c(plan, dict.fromkeys(NAMES, ramp(3)))
    done, _ = Project(plan, tmp_path).run(
        dict.fromkeys(NAMES, ramp(3)), dict.fromkeys(NAMES, ramp(8)), options=["--list"]
    )
    assert all(f"input   {name}: float32" in done.stdout for name in (NAMES[0], *NAMES[3:]))
    assert "error: %s%n \\x1b[2J \\xc2\\x9b\n" in done.stderr
