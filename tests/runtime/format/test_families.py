import json
import os
import re
from dataclasses import asdict, replace
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from support import drivers
from support.compiling import compiled
from support.layers import conv
from support.net import Net
from support.processes import run_script
from support.spirv import OP_CAPABILITY, OP_EXECUTION_MODE, OP_EXTENDED, instructions
from vkplan.request.targets import resolve
from vkplan.runtime.adapter import float_controls
from vkplan.runtime.format import families
from vkplan.runtime.format import target as vulkan
from vkplan.runtime.format.families import PRESETS, Generation, with_family_facts
from vkplan.runtime.format.target import PORTABLE, Target

CHECKOUT = Path(__file__).parents[3]
AMD, APPLE, ARM, INTEL, MESA, NVIDIA, QUALCOMM = 0x1002, 0x106B, 0x13B5, 0x8086, 0x10005, 0x10DE, 0x5143
UNKNOWN = 0x1AE0
SQUARE, OBLONG = ((16, 16, 16),), ((8, 16, 16),)
FENCES, UNSHARED, QUADS = vulkan.WORKGROUP_FENCES, vulkan.UNSHARED_FRAGMENTS, vulkan.ROWS_IN_QUADS
BUILT_INS, CONVERTS = vulkan.IEEE_BUILT_INS, vulkan.CONVERTS_TINY_HALVES
NOT_FROM_A_DRIVER = {FENCES, UNSHARED, QUADS, BUILT_INS, CONVERTS}
FACTS = (
    "registers",
    "core_registers",
    "factor_copies",
    "matrix_copies",
    "half_copies",
    "prefers_images",
    "shared_is_cache",
)


def facts(target):
    return {name: getattr(target, name) for name in FACTS}


def device(vendor, *features, **fields):
    """As a driver describes one that keeps NaN in fp32, completed."""
    said = Target(name="a GPU", vendor_id=vendor, features=(vulkan.KEEPS_SPECIAL_SINGLES, *features), **fields)
    return with_family_facts(said)


def test_the_presets_by_name():
    assert " ".join(PRESETS) == "nvidia nvidia-server amd amd-rdna3 intel intel-xe2 apple adreno mali portable"
    assert all(resolve(name) is preset for name, preset in PRESETS.items())


@pytest.mark.parametrize("preset", PRESETS.values(), ids=PRESETS)
def test_a_preset_is_a_valid_description_of_at_least_what_vulkan_guarantees(preset, tmp_path):
    (path := tmp_path / "device.json").write_text(json.dumps([asdict(preset)]))
    assert resolve(path) == preset
    assert all(value >= getattr(PORTABLE, name) for name, value in asdict(preset).items() if name.startswith("max_"))
    assert bool(preset.fragments) == (vulkan.COOPERATIVE_MATRIX in preset.features)


@pytest.mark.parametrize("preset", PRESETS.values(), ids=PRESETS)
def test_a_device_with_just_what_a_preset_holds_is_given_the_rest_of_it(preset):
    """Otherwise it would refuse its own family's plans, for a feature that no driver can state."""
    features = tuple(feature for feature in preset.features if feature not in NOT_FROM_A_DRIVER)
    assert with_family_facts(replace(preset, features=features, **facts(PORTABLE))) == preset


@pytest.mark.parametrize(
    ("described", "family", "gained"),
    [
        pytest.param(device(NVIDIA, fragments=SQUARE), "nvidia", {FENCES, BUILT_INS, UNSHARED, QUADS}, id="RTX"),
        pytest.param(
            device(NVIDIA, fragments=SQUARE, driver="NVK Mesa"),
            "nvidia",
            {FENCES, BUILT_INS, UNSHARED},
            id="RTX through Mesa",
        ),
        pytest.param(device(NVIDIA), "nvidia", {FENCES, BUILT_INS}, id="GTX 16"),
        pytest.param(device(AMD), "amd", {FENCES, BUILT_INS}, id="RDNA 2"),
        pytest.param(device(AMD, fragments=SQUARE), "amd-rdna3", {FENCES, BUILT_INS}, id="RDNA 3"),
        pytest.param(device(INTEL), "intel", {FENCES, BUILT_INS}, id="Iris Xe"),
        pytest.param(device(INTEL, fragments=OBLONG), "intel-xe2", {FENCES, BUILT_INS}, id="Arc B"),
        pytest.param(device(APPLE, driver="MoltenVK 1.4.0"), "apple", {CONVERTS}, id="M1"),
        pytest.param(device(APPLE, driver="KosmicKrisp Mesa"), "apple", {CONVERTS}, id="M1 through Mesa"),
        pytest.param(device(AMD, driver="MoltenVK 1.4.0"), "amd", {CONVERTS}, id="a Radeon in a Mac"),
        pytest.param(device(INTEL, driver="MoltenVK 1.4.0"), "intel", {CONVERTS}, id="an Iris in a Mac"),
        pytest.param(device(QUALCOMM), "adreno", {FENCES}, id="Adreno"),
        pytest.param(device(ARM, vulkan.KEEPS_TINY_HALVES), "mali", {FENCES, CONVERTS}, id="Mali"),
        pytest.param(device(ARM, fragments=SQUARE), "mali", {FENCES}, id="Mali with matrices"),
        pytest.param(device(MESA, kind="software"), "nvidia", {FENCES, BUILT_INS, CONVERTS}, id="lavapipe"),
        pytest.param(device(UNKNOWN, kind="software"), "nvidia", {FENCES}, id="SwiftShader"),
        pytest.param(device(UNKNOWN), "portable", {FENCES}, id="unknown"),
        pytest.param(device(UNKNOWN, fragments=SQUARE), "nvidia", {FENCES}, id="unknown with matrices"),
    ],
)
def test_a_device_gets_its_familys_facts(described, family, gained):
    assert facts(described) == facts(PRESETS[family])
    assert NOT_FROM_A_DRIVER.intersection(described.features) == gained
    assert described.max_shared_bytes == PORTABLE.max_shared_bytes  # a limit is the driver's to say
    assert with_family_facts(described) == described


def test_built_ins_are_not_trusted_without_the_promise_to_keep_nan():
    assert BUILT_INS not in with_family_facts(Target(vendor_id=NVIDIA)).features


def test_a_description_that_states_a_fact_is_taken_at_its_word():
    described = Target(vendor_id=NVIDIA, registers=96)
    assert with_family_facts(described) == described


@pytest.mark.parametrize(
    ("vendor", "generation", "is_sound"),
    [
        pytest.param(INTEL, Generation(8, True), False, id="Arc A"),
        pytest.param(INTEL, Generation(16, True), True, id="Arc B"),
        pytest.param(AMD, Generation(32, False), False, id="RDNA 2"),
        pytest.param(AMD, Generation(32, True), True, id="RDNA 3"),
        pytest.param(QUALCOMM, Generation(64, True), False, id="Adreno"),
        pytest.param(NVIDIA, Generation(32, False), True, id="RTX"),
        pytest.param(UNKNOWN, Generation(4, False), True, id="unknown"),
    ],
)
def test_whose_matrices_are_used(vendor, generation, is_sound):
    assert families.has_sound_matrices(vendor, generation) == is_sound


def test_only_server_chips_are_taken_to_have_fast_matrices():
    chips = [(NVIDIA, 64), (NVIDIA, 48), (NVIDIA, 32), (AMD, 64)]
    assert [families.matrix_speed(vendor, Generation(32, True, held)) for vendor, held in chips] == [10, 1, 1, 1]


def test_subgroup_sizes():
    vendors = (NVIDIA, AMD, INTEL, ARM, QUALCOMM, UNKNOWN)
    assert [families.usual_subgroup_size(vendor) for vendor in vendors] == [32, 32, 16, 16, 32, 32]
    assert [vendor for vendor in vendors if not families.keeps_its_subgroup_size(vendor)] == [INTEL]


@pytest.mark.parametrize(
    ("independence", "lacking", "has_doubles", "is_offered"),
    [(1, 32, True, True), (2, 32, False, False), (0, 32, True, True), (0, 64, True, False), (2, 64, False, True)],
)
def test_a_control_is_offered_only_with_the_widths_tied_to_it(independence, lacking, has_doubles, is_offered):
    """Independence is 0 of fp32 only, 1 of all widths, or 2 of none."""
    stems = ("RoundingModeRTE", "DenormPreserve", "SignedZeroInfNanPreserve")
    flags = {f"shader{stem}Float{bits}": bits != lacking for stem in stems for bits in (16, 32, 64)}
    said = SimpleNamespace(roundingModeIndependence=independence, denormBehaviorIndependence=1, **flags)
    offered = float_controls(said, has_doubles)
    assert (vulkan.ROUNDS_HALVES_EVENLY in offered) == is_offered
    assert {vulkan.KEEPS_TINY_HALVES, vulkan.KEEPS_SPECIAL_HALVES} <= offered


@pytest.mark.parametrize(
    ("changes", "family", "gained"),
    [
        ({}, "nvidia", {FENCES, CONVERTS}),
        ({"vendor_id": NVIDIA, "fragments": [[16, 16, 16]]}, "nvidia", {FENCES, UNSHARED, QUADS}),
        ({"vendor_id": AMD, "kind": "discrete"}, "amd-rdna3", {FENCES}),
        ({"vendor_id": APPLE, "kind": "integrated", "fragments": []}, "apple", {CONVERTS}),
        ({"vendor_id": QUALCOMM, "kind": "integrated", "fragments": []}, "adreno", {FENCES}),
    ],
)
def test_a_description_of_version_1_gets_facts_and_no_promise_that_it_did_not_make(changes, family, gained, tmp_path):
    (saved,) = json.loads((CHECKOUT / "tests/fixtures/version1-device.json").read_text())
    (path := tmp_path / "device.json").write_text(json.dumps([saved | changes]))
    described = resolve(path)
    assert facts(described) == facts(PRESETS[family])
    assert set(described.features) == {*saved["features"], *gained}


def layers():
    net = Net()
    net.add("Softmax", conv(net, net.add("Relu", conv(net, net.input(1, 32, 24, 24), 32, 32, 3)), 32, 32))
    return net.model()


PACK_HALF_2X16, ROUNDING_MODE_RTE, FLOAT16_CAPABILITY = 58, 4462, 9


@pytest.mark.parametrize("preset", PRESETS.values(), ids=PRESETS)
def test_a_presets_plan_keeps_within_it_and_leaves_no_rounding_to_the_device(preset):
    plan = compiled(layers(), target=preset.name, precision="fp16").plan
    assert plan.target == preset and set(plan.features) <= set(preset.features)
    assert (vulkan.COOPERATIVE_MATRIX in plan.features) == bool(preset.fragments)
    assert bool(plan.images) == preset.prefers_images
    for shader in plan.shaders:
        assert shader.invocations <= preset.max_invocations and shader.shared_bytes <= preset.max_shared_bytes
        assert shader.subgroup_size in (0, preset.subgroup_size)
        code = list(instructions(shader))
        assert PACK_HALF_2X16 not in [operands[3] for op, operands in code if op == OP_EXTENDED]
        if (OP_CAPABILITY, [FLOAT16_CAPABILITY]) in code:
            assert [ROUNDING_MODE_RTE, 16] in [operands[1:] for op, operands in code if op == OP_EXECUTION_MODE]


_ON_RADV = """
import json, sys
from dataclasses import asdict
import vkplan
from test_families import layers
from vkplan.runtime.device import open_device
from vkplan.runtime.requirements import loadable_presets
from vkplan.runtime.statistics import dispatch_statistics

adapter = open_device().adapter
presets = loadable_presets(adapter)
built = dispatch_statistics(vkplan.compile(layers(), target=presets[0], precision="fp16"))
print(json.dumps([presets, asdict(adapter.target), [each.registers for each in built]]))
"""


@pytest.mark.parametrize(("chip", "preset"), [("navi10", "amd"), ("navi21", "amd"), ("navi31", "amd-rdna3")])
def test_radv_has_all_of_its_preset_and_builds_its_pipelines(chip, preset):
    with mock.patch.dict(os.environ, drivers.radv(chip), PYTHONPATH=str(Path(__file__).parent)):
        presets, described, registers = json.loads(run_script(_ON_RADV))
    assert presets[0] == preset and presets[-1] == "portable"
    assert "nvidia" not in presets and ("amd-rdna3" in presets) == (preset == "amd-rdna3")
    assert facts(SimpleNamespace(**described)) == facts(PRESETS[preset]) and described["subgroup_size"] == 32
    assert registers and all(registers)


def test_only_the_table_names_a_vendor():
    """A Vulkan extension's name does not count, nor the preset that a docstring gives as an example."""
    names = "nvidia|geforce|amd|radeon|rdna|intel|apple|adreno|qualcomm|mali"
    numbers = "|".join(f"{vendor:#x}" for vendor in (AMD, APPLE, ARM, INTEL, NVIDIA, QUALCOMM))
    vendor = re.compile(rf'\b({names}|{numbers})\b(?!-rdna3")', re.IGNORECASE)
    files = [path for folder in ("compiler", "runtime", "vkplan") for path in (CHECKOUT / folder).rglob("*.py")]
    files += [path for path in (CHECKOUT / "shaders").iterdir() if path.is_file()]
    assert [path.name for path in files if vendor.search(path.read_text("utf-8"))] == ["families.py"]
