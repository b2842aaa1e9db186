"""AMD's own compiler, on the schedules that its presets choose for large layers; and the estimates that guard them."""

import json
import os
from dataclasses import replace
from unittest import mock

import pytest

from support import drivers
from support.compiling import compiled
from support.large_layers import large_model
from support.processes import run_script
from vkplan.compiler.codegen.selector import candidates, usual_sizes
from vkplan.compiler.passes.options import Options
from vkplan.runtime.format.families import PRESETS

_COMPILE_WITH_RADV = """
import json, os, sys, tempfile
from dataclasses import replace

import vkplan
from support.large_layers import LAYERS, large_model
from vkplan.compiler.codegen.spirv import compile_glsl
from vkplan.runtime.format.families import PRESETS
from vkplan.runtime.statistics import dispatch_statistics

case = json.loads(sys.argv[1])
target, found = replace(PRESETS[case["preset"]], **case.get("facts", {})), []
errors = os.dup(2)
for layer in case.get("layers", LAYERS):
    plan = vkplan.compile(large_model(layer), target=target, precision=case["precision"])
    if "edit" in case:
        edited = [replace(each, spirv=compile_glsl(each.glsl.replace(*case["edit"]))) for each in plan.shaders]
        plan = replace(plan, shaders=tuple(edited))
    with tempfile.TemporaryFile("w+") as listing:  # the driver prints its instructions as errors
        os.dup2(listing.fileno(), 2)
        try:
            statistics = dispatch_statistics(plan)
        finally:
            os.dup2(errors, 2)
        listing.seek(0)
        code = listing.read()
    assert code.count("s_endpgm") >= len(plan.shaders), "the driver printed no instructions"
    kernels = [[dispatch.schedule, each.spills] for dispatch, each in zip(plan.dispatches, statistics)]
    found.append({"layer": layer, "kernels": kernels, "truncations": code.count("v_cvt_pkrtz") + code.count("pk_rtz")})
print(json.dumps(found))
"""


def on_radv(preset, precision, **case):
    """The kernel families that were used, the schedules that spill, and the layers that truncate to fp16."""
    variables = {"RADV_DEBUG": "cs,asm,nocache", "MESA_SHADER_CACHE_DISABLE": "true", "VKPLAN_VERIFY_IR": "0"}
    with mock.patch.dict(os.environ, drivers.radv(drivers.RADV_FAMILIES[preset]) | variables):
        layers = json.loads(
            run_script(_COMPILE_WITH_RADV, json.dumps({"preset": preset, "precision": precision} | case))
        )
    kernels = [(each["layer"], *kernel) for each in layers for kernel in each["kernels"]]
    families = {schedule.split()[0] for _, schedule, _ in kernels}
    spilling = [kernel for kernel in kernels if kernel[-1] != 0]
    return families, spilling, [each["layer"] for each in layers if each["truncations"]]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("preset", drivers.RADV_FAMILIES)
def test_no_chosen_schedule_spills_or_truncates(preset, precision):
    families, spilling, truncating = on_radv(preset, precision)
    assert (spilling, truncating) == ([], [])
    on_tensor_cores = precision == "fp16" and PRESETS[preset].fragments
    assert families >= {
        "reduce",
        "elementwise",
        "matvec",
        "strips",
        "sieve",
        *(["matrix", "halo", "attention"] if on_tensor_cores else []),
    }


def test_a_target_that_overstates_its_registers_is_seen_to_spill():
    facts = {"registers": 512, "core_registers": 1 << 18}
    _, spilling, _ = on_radv("amd-rdna3", "fp16", layers=["residual_block"], facts=facts)
    assert spilling


@pytest.mark.parametrize("preset", drivers.RADV_FAMILIES)
def test_a_truncating_conversion_is_seen(preset):
    edit = ["return packFloat2x16(f16vec2(a, b));", "return packHalf2x16(vec2(a, b));"]
    assert on_radv(preset, "fp16", layers=["thin_windows"], edit=edit)[2] == ["thin_windows"]


@pytest.mark.parametrize("layer", ["wide_attention", "long_rows", "norms_with_epilogues", "pointwise"])
@pytest.mark.parametrize("registers", [48, 64, 128])
def test_families_without_a_cost_model_offer_only_what_fits(layer, registers):
    target = replace(PRESETS["amd-rdna3"], registers=registers)
    options, offered = Options(target=target, precision="fp16"), 0
    for node in compiled(large_model(layer), target, precision="fp16").graph.primitives():
        for _, schedule in candidates(node, options, usual_sizes(node, options)):
            if schedule.kernel in ("attention", "reduce", "elementwise", "transpose"):
                assert schedule.registers(node, target) <= registers, schedule
                offered += 1
    assert offered


@pytest.mark.parametrize(
    ("preset", "precision", "layer", "spilling"),
    [
        ("intel", "fp16", "thin_windows", "strips width=2 span=7 taps=3 share=8"),
        ("intel-xe2", "fp16", "thin_windows", "strips width=8 span=7 taps=3"),
        ("intel-xe2", "fp32", "narrow_attention", "attention rows=4 quads=2 across=16 threads=128 slice=16"),
        (
            "intel-xe2",
            "fp16",
            "dilated_windows",
            "halo fragments_m=3 fragments_n=1 fragments_k=4 groups_m=2 groups_n=8 groups_k=1 splits=1 prefetch=True "
            "sliding=0",
        ),
    ],
)
def test_a_schedule_that_spills_on_anv_is_offered_only_with_more_registers(preset, precision, layer, spilling):
    nodes = list(compiled(large_model(layer), PRESETS[preset], precision=precision).graph.primitives())

    def is_offered(target):
        options = Options(target=target, precision=precision)
        offered = (each for node in nodes for _, each in candidates(node, options, usual_sizes(node, options)))
        return spilling in map(str, offered)

    assert not is_offered(PRESETS[preset])
    assert is_offered(replace(PRESETS[preset], registers=256, core_registers=1 << 17))
