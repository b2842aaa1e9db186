"""A plan that checks the driver, and remembers its verdict."""

import math
import zipfile
from dataclasses import replace

import numpy as np
import pytest

import vkplan
from support import oracle
from support.damage import miscompiled, with_variant
from support.small_models import normal, perceptron
from vkplan.runtime import vk
from vkplan.runtime.cache import cache_folder
from vkplan.runtime.device import open_device
from vkplan.runtime.driver_check import DriverCheck, disagreement, filled
from vkplan.runtime.format.records import Check, Expected, Given
from vkplan.runtime.format.target import PORTABLE

FEEDS = {"x": normal(4, 16, seed=7)}
WRONG_RELU = "vk_max(total0[0], 0.0)", "vk_max(total0[0], 0.5)"


@pytest.fixture(scope="module")
def plan():
    first = replace(PORTABLE, name="first", vendor_id=vkplan.devices()[0].vendor_id)
    return vkplan.compile(perceptron(), target=[first, "portable"], sample={"x": normal(4, 16)})


@pytest.fixture(scope="module")
def damaged(plan):
    return miscompiled(plan, "first", *WRONG_RELU)


@pytest.fixture
def checks(monkeypatch):
    """One item for each time that a sample is run."""
    made, make = [], DriverCheck.make
    monkeypatch.setattr(DriverCheck, "make", lambda *arguments: made.append(None) or make(*arguments))
    return made


def taken(plan):
    with vkplan.load(plan) as session:
        oracle.assert_same(session.run(FEEDS), oracle.reference(perceptron(), FEEDS))
        return session.variant


def verdicts():
    return list(cache_folder().glob("verdicts/*"))


def test_a_variant_that_runs_and_is_wrong_gives_way_to_the_next(damaged, tmp_path, checks, caplog):
    with pytest.raises(AssertionError):
        taken(replace(damaged, sample=None))  # it does run, and is wrong
    damaged.save(tmp_path / "p.vkplan")
    before = set(open_device().live_objects)
    for _ in range(2):
        caplog.clear()
        assert taken(tmp_path / "p.vkplan") == "portable"
        assert "passing over the variant 'first'" in caplog.text and "output 'squash' is" in caplog.text
        assert len(checks) == 2
    assert open_device().live_objects <= before


def test_if_all_are_wrong_loading_fails(damaged):
    with pytest.raises(vkplan.DeviceError, match=r"\n  first: .*fails the plan's sample.*\n  portable: .*fails the"):
        vkplan.load(miscompiled(damaged, "portable", *WRONG_RELU))
    for load in (lambda: vkplan.load(damaged, variant="first"), lambda: vkplan.Session(damaged.variant("first"))):
        with pytest.raises(vkplan.DeviceError, match="fails the plan's sample"):
            load()


def test_a_fault_in_the_sample_counts_as_wrong(plan, caplog):
    assert taken(replace(plan, steps=(Check(0, "an index is out of range"), *plan.steps))) == "portable"
    assert "fails the plan's sample: an index is out of range" in caplog.text


def test_a_verdict_serves_the_same_plan_in_any_form(plan, tmp_path, checks):
    plan.save(tmp_path / "p.vkplan")
    assert {taken(each) for each in (plan, tmp_path / "p.vkplan", vkplan.Plan.from_bytes(plan.to_bytes()))} == {"first"}
    assert len(checks) == 1
    verdicts()[0].write_bytes(b"")
    assert (taken(plan), len(checks)) == ("first", 2)


def test_other_shaders_or_weights_do_not_inherit_a_verdict(plan, damaged):
    def with_other_weights(variant):
        halved = (
            replace(each, data=(np.frombuffer(each.data, np.float32) / 2).tobytes()) for each in variant.constants
        )
        return replace(variant, constants=tuple(halved))

    read = vkplan.Plan.from_bytes(plan.to_bytes())
    plans = read, damaged, with_variant(read, "first", with_other_weights), plan
    assert list(map(taken, plans)) == ["first", "portable", "portable", "first"]


@pytest.mark.parametrize("change", [{"driver": "newer"}, {"device_id": 7}])
def test_nor_does_another_driver_or_device(plan, change, checks, monkeypatch):
    taken(plan)
    monkeypatch.setattr(adapter := open_device().adapter, "target", replace(adapter.target, **change))
    assert (taken(plan), len(checks)) == ("first", 2)


def test_the_driver_is_not_blamed_for_damaged_weights(plan, tmp_path, checks):
    plan.save(path := tmp_path / "p.vkplan")
    with zipfile.ZipFile(path) as archive:
        weights = max((archive.read(name) for name in archive.namelist() if name.startswith("weights/")), key=len)
    path.write_bytes(path.read_bytes().replace(weights, bytes(len(weights))))
    with pytest.raises(vkplan.PlanError, match="fails its checksum"):
        vkplan.load(path)
    assert checks == verdicts() == []


@pytest.mark.parametrize("accident", ["VK_ERROR_OUT_OF_DEVICE_MEMORY", "VK_ERROR_DEVICE_LOST"])
def test_an_accident_is_no_verdict(plan, driver, accident, monkeypatch):
    make, accidents = DriverCheck.make, [getattr(vk, accident)]

    def make_unluckily(*arguments):
        if accidents:
            driver.fail("vkQueueSubmit", accidents.pop())
        make(*arguments)

    monkeypatch.setattr(DriverCheck, "make", make_unluckily)
    assert (taken(plan), taken(plan)) == ("portable", "first")


def test_a_cache_that_cannot_be_written_only_costs_time(damaged, tmp_path, checks, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("VKPLAN_CACHE", str(tmp_path / "file"))
    assert (taken(damaged), taken(damaged), len(checks)) == ("portable", "portable", 4)


def test_an_input_is_repeated_to_fill_its_shape():
    assert filled(Given("x", (2, 4), np.int16([1, 2, 3]).tobytes()), np.dtype("int16")).tolist() == [
        [1, 2, 3, 1],
        [2, 3, 1, 2],
    ]
    assert filled(Given("x", (0, 4), b""), np.dtype("int16")).shape == (0, 4)


@pytest.mark.parametrize(
    ("actual", "fault"),
    [
        ([4, 99, 6, 99, math.nan, 99, -math.inf], ""),
        ([4, 0, 6.1, 0, math.nan, 0, -math.inf], "is 5.08 away from the right answer, where 5 is allowed"),
        ([math.nan, 0, 2, 0, math.nan, 0, -math.inf], "has a NaN or an infinity that is wrong"),
        ([1, 0, 2, 0, 0, 0, -math.inf], "lacks a NaN or an infinity that is right"),
        ([1, 0, 2, 0, math.nan, 0, math.inf], "lacks a NaN or an infinity that is right"),
        ([1, 0, 2], "has shape [3], not [7]"),
        (None, "is missing"),
    ],
)
def test_what_agrees(actual, fault):
    expected = Expected("y", (7,), 2, np.float64([1, 2, math.nan, -math.inf]).tobytes(), 5.0)
    assert disagreement(actual and np.float32(actual), expected) == fault


@pytest.mark.parametrize(
    ("part", "change"),
    [
        *(
            ("inputs", each)
            for each in ({"name": "z"}, {"shape": (64,)}, {"shape": (1 << 40, 16)}, {"shape": (-4, -16)})
        ),
        *(("inputs", {"data": bytes(length)}) for length in (0, 6, 260)),
        *(("outputs", each) for each in ({"name": "z"}, {"shape": (400, 8)}, {"data": bytes(8)}, {"stride": 0})),
        *(("outputs", {"allowance": allowance}) for allowance in (-1.0, math.nan, math.inf)),
    ],
)
def test_a_damaged_sample_is_refused(plan, part, change):
    sample = replace(plan.sample, **{part: (replace(*getattr(plan.sample, part), **change),)})
    with pytest.raises(vkplan.PlanError, match="damaged: its sample"):
        vkplan.load(replace(plan, sample=sample))
