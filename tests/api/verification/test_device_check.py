"""`vkplan devices --check` covers every kernel, passes a sound driver and fails a faulty one."""

import math
import os
import re
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import vkplan
from support import faulty_drivers
from support.drivers import swiftshader
from support.processes import run_script
from vkplan.compiler.api import load_model
from vkplan.compiler.codegen.schedule import Schedule
from vkplan.runtime.format.families import PRESETS
from vkplan.runtime.session import Session
from vkplan.verification import device_check, specimens
from vkplan.verification.examination import compile_specimen, examine, largest_error
from vkplan.verification.kernel_families import FAMILIES
from vkplan.verification.worker import CallFailed, Worker

BY_NAME = {family.name: family for family in FAMILIES}
QUICK = replace(BY_NAME["elementwise"], rate=None)


def kernels_of(schedule):
    for each in schedule.__subclasses__():
        if each.__module__.startswith("vkplan.") and hasattr(each, "kernel"):
            yield each.kernel
        yield from kernels_of(each)


def test_every_kernel_of_the_compiler_has_a_row():
    assert {family.kernel for family in FAMILIES} - {None} == set(kernels_of(Schedule))


@pytest.mark.parametrize("name", BY_NAME)
def test_each_specimen_reaches_its_kernel(name):
    """Or else a device that has all it needs would be told that the family is not offered."""
    family = BY_NAME[name]
    specimen = family.specimen(np.random.default_rng(0))
    plan = compile_specimen(family, load_model(specimen.model()), specimen.batch, PRESETS["nvidia-server"])
    assert any(family.includes(dispatch, plan) for dispatch in plan.dispatches)


def test_this_device_passes(cli):
    report = cli("devices", "--check", "--json").json
    assert report["ok"] and report["device"]["name"] == vkplan.devices()[0].name
    assert report["versions"]["vkplan"] == vkplan.__version__ and "portable" in report["presets"]
    assert [row["family"] for row in report["families"]] == list(BY_NAME)
    for family, row in zip(FAMILIES, report["families"], strict=True):
        if set(family.needs) <= set(report["device"]["features"]):
            assert row["status"] == "passed" and row["error"] <= row["tolerance"], row
            assert bool(row["gb_per_s"]) == bool(family.rate), row
            assert bool(row["tflops"]) == (family.rate == "arithmetic"), row
        else:
            assert row["status"] == "not offered"


@pytest.mark.parametrize("offered", ["int64", pytest.param("winograd", marks=pytest.mark.slow)])
def test_what_a_device_lacks_is_said_and_is_no_pass(offered):
    """Winograd's is the kernel that SwiftShader finds hardest to compile."""
    script = f"""
from vkplan.cli import main
from vkplan.verification import device_check
device_check.FAMILIES = [each for each in device_check.FAMILIES if each.name in ("{offered}", "matrix")]
main(["devices", "--check"])
"""
    with mock.patch.dict(os.environ, swiftshader()):
        text = run_script(script)
    assert re.search(r"^matrix +not offered +the device lacks cooperativeMatrix$", text, re.MULTILINE)
    assert "1 passed, 0 failed, 1 not offered" in text


def test_a_crash_and_a_wrong_result_are_reported_and_the_rest_still_run(cli, monkeypatch):
    crashing = replace(QUICK, name="crashing", specimen=faulty_drivers.crashing)
    miscompiling = replace(QUICK, name="miscompiling", specimen=faulty_drivers.miscompiling)
    monkeypatch.setattr(device_check, "FAMILIES", [crashing, QUICK, miscompiling])
    text = cli("devices", "--check", code=1).out
    assert re.search(r"^crashing +FAILED +the process crashed", text, re.MULTILINE)
    assert re.search(r"^elementwise +passed", text, re.MULTILINE)
    assert re.search(r"^miscompiling +FAILED .* output 'y' is wrong$", text, re.MULTILINE)
    assert "1 passed, 2 failed, 0 not offered" in text


def test_a_call_that_hangs_is_given_up():
    with Worker(0.2) as worker, pytest.raises(CallFailed, match="no answer came"):
        worker.call(faulty_drivers.hanging, None)


@pytest.mark.parametrize("name", ["reduce", "images fp16", "int64"])
@pytest.mark.parametrize("wrong_run", [0, 1])
def test_one_wrong_element_of_any_run_fails(name, wrong_run, monkeypatch):
    run, faults = Session.run, iter(faulty_drivers.one_wrong_element if n == wrong_run else dict for n in range(2))
    monkeypatch.setattr(Session, "run", lambda *arguments: next(faults)(run(*arguments)))
    finding, _ = examine(replace(BY_NAME[name], rate=None), 0)
    assert finding.status == "failed" and finding.error > finding.tolerance


@pytest.mark.parametrize(
    ("right", "got", "error"),
    [
        (np.nan, np.nan, 0),
        (2, 3, 0.25),
        *((*pair, math.inf) for pair in [(1, np.nan), (np.nan, 1), (np.inf, -np.inf), (1, np.inf), (-0.0, 0.0)]),
    ],
)
def test_special_values_must_be_the_same(right, got, error):
    items, batch = np.float32([[right, 4]]), np.float32([[right, 4], [got, 4]])
    assert largest_error(batch, items, np.zeros(2, int)) == error


def test_the_rates_are_the_kernels_work_over_their_time():
    finding, _ = examine(BY_NAME["tiled integers"], 0)
    specimen = specimens.integer_product(np.random.default_rng(0))
    terms, columns = specimen.weights["w"].shape
    assert finding.tflops * finding.microseconds * 1e6 == pytest.approx(2 * finding.batch * terms * columns)
    nbytes = finding.batch * (terms + 4 * columns) + terms * columns
    assert finding.gb_per_s * finding.microseconds * 1e3 == pytest.approx(nbytes, rel=0.05)


def test_a_device_that_is_not_there_is_named(cli):
    assert "no Vulkan device '9'" in cli("devices", "--check", "--device", "9", code=1).err
