"""What both runtimes work out for themselves: a device's abilities, formulas and halves."""

import json
import os
import random
from itertools import product
from unittest import mock

import numpy as np
import pytest

from support import drivers
from support.exported import Project
from support.marks import seeds
from support.plans import Builder, doubling
from support.processes import run_script
from vkplan.export.slots import MOST
from vkplan.runtime.format import families, needs, target
from vkplan.runtime.format.formulas import OPERATORS, evaluate
from vkplan.runtime.format.records import Derived, Port
from vkplan.runtime.format.target import Target

DESCRIBE = """
import dataclasses, json
from vkplan.runtime.device import adapters
adapter = adapters()[0]
print(json.dumps([dataclasses.asdict(adapter.target), adapter.subgroup_sizes, adapter.max_pinned_subgroups]))
"""
DRIVERS = {"own": dict, "swiftshader": drivers.swiftshader}
DRIVERS |= {chip: lambda chip=chip: drivers.radv(chip) for chip in drivers.RADV_FAMILIES.values()}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return Project(doubling(), tmp_path_factory.mktemp("project"))


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_device_has_the_same_abilities(project, driver):
    with mock.patch.dict(os.environ, DRIVERS[driver]()):
        device, subgroup_sizes, max_pinned = json.loads(run_script(DESCRIBE))
        features, fragments, counts, limits = (line.split() for line in project.ask_inside("device"))
    assert sorted(features) == device["features"]
    shapes = [[*each, 0] for each in device["fragments"]] + [[*each, 1] for each in device["byte_fragments"]]
    assert set(fragments) == {",".join(map(str, shape)) for shape in shapes}
    assert [*map(int, counts)] == [sum(subgroup_sizes), max_pinned, device["cores"]]
    assert [*map(int, limits)] == [device[name] for name in needs.limits(project.plan)]


def test_a_family_has_the_same_facts(project):
    vendors = {preset.vendor_id for preset in families.PRESETS.values()} | {0x10005, 0x1AE0}
    names = ("NVIDIA", "NVK", "MoltenVK", "KosmicKrisp")
    stated = [(), (target.KEEPS_TINY_HALVES,), (target.KEEPS_SPECIAL_SINGLES,)]
    cases = list(product(vendors, (8, 16), (0, 1), (0, 8, 16), names, stated))
    cases = [(*case, (*features, *[target.COOPERATIVE_MATRIX] * bool(case[3]))) for *case, features in cases]
    answers = project.ask_inside(
        "family", "".join(" ".join(map(str, [*case[:-1], *case[-1]])) + "\n" for case in cases)
    )
    for (vendor, narrowest, mixed, side, driver, features), answer in zip(cases, answers, strict=True):
        facts = {"vendor_id": vendor, "driver": driver, "features": features, "fragments": ((side,) * 3,) * bool(side)}
        device = families.with_family_facts(Target(max_storage_buffers=100, **facts))
        is_sound = families.has_sound_matrices(vendor, families.Generation(narrowest, bool(mixed)))
        numbers = [is_sound, families.keeps_its_subgroup_size(vendor), device.max_storage_buffers]
        assert ([*map(int, answer.split()[:3])], sorted(answer.split()[3:])) == (numbers, list(device.features)), facts


def test_every_feature_is_known(project):
    names = {name for name in vars(target).values() if isinstance(name, str) and name.isalnum()}
    (answer,) = project.ask_inside("family", f"0 0 0 0 driver {' '.join(names)}\n")
    assert len(names) > 20 and set(answer.split()[3:]) == names


def test_halves_are_rounded_as_numpy_rounds_them(project):
    halves = np.arange(0x7C01, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = np.append((halves[1:-1] + halves[:-2]) / 2, np.float32(65520))
    near = [np.nextafter(ties, np.float32(towards)) for towards in (0, np.inf)]
    singles = np.concatenate([halves, -ties, *near, np.float32([np.nan, 1e-30, 1e30, -0.0])])
    answers = project.ask_inside("half", "".join(f"{bits}\n" for bits in singles.view(np.uint32)))
    with np.errstate(over="ignore"):
        right = singles.astype(np.float16)
    found = np.array([line.split() for line in answers], np.uint32)
    np.testing.assert_array_equal(found, np.c_[right.view(np.uint16), right.astype(np.float32).view(np.uint32)])


def formula_of(rng, leaves, depth):
    if not depth or rng.random() < 0.15:
        return rng.choice(leaves)
    operator = rng.choice(list(OPERATORS))
    leaves.append(made := (operator, *(formula_of(rng, leaves, depth - 1) for _ in range(OPERATORS[operator][0]))))
    return made


def parts_of(formula):
    yield formula
    for operand in formula[1:] if isinstance(formula, tuple) else ():
        yield from parts_of(operand)


@pytest.mark.parametrize("seed", seeds(2, 24))
def test_a_formula_has_the_same_value_or_its_overflow_shows(seed, tmp_path):
    rng, b = random.Random(seed), Builder(a=(-9, 9), b=(0, 1 << 30))
    leaves = ["a", "b"] * 8 + [0, 1, -1, 2, -7, 50_000]
    derived = Derived("d", formula_of(rng, list(leaves), 2))
    cube = ("mul", "b", ("mul", "b", "b"))
    axes = [cube, *(formula_of(rng, [*leaves, "d", "d"], 3) for _ in range(60))]
    b.outputs.append(Port("y", "float32", 4, tuple(axes), b.span("output")))
    plan = b.plan(derived=(derived,))
    runs = [{"a": rng.randint(-9, 9), "b": rng.choice([0, 1, 5, 77, 1 << 30])} for _ in range(50)]
    answers = Project(plan, tmp_path).ask_inside("formulas", "".join(f"{run['a']} {run['b']}\n" for run in runs))
    for sizes, answer in zip(map(plan.completed, runs), answers, strict=True):
        fits = all(abs(evaluate(part, sizes)) <= MOST for each in (derived.formula, *axes) for part in parts_of(each))
        assert [*map(int, answer.split())] == [evaluate(axis, sizes) for axis in axes if fits]
    assert any(answers) and not all(answers)
