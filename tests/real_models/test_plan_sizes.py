"""A plan for five presets is at most one and a half times as large as a plan for any one of them."""

from dataclasses import replace

import pytest

import vkplan
from support.linked import assert_same_weights, stored_bytes
from support.marks import slow
from support.third_party import fetch
from vkplan.compiler.api import link
from vkplan.runtime.format.families import PRESETS

FIXED = {
    "ocr-detector": {"shapes": {"x": [1, 3, 640, 640]}},
    "minilm": {"dims": {"batch_size": 1, "sequence_length": 128}},
}
RANGED = {
    "ocr-detector": {"shapes": {"x": [1, 3, (32, 1280, 32), (32, 1280, 32)]}},
    "minilm": {"dims": {"batch_size": (1, 8), "sequence_length": (1, 256)}},
}
UNLIKE = ("nvidia-server", "amd-rdna3", "intel-xe2", "adreno", "portable")


def stripped(plan):
    return replace(plan, shaders=tuple(replace(shader, glsl="") for shader in plan.shaders))


def size_of(*plans):
    return len(link(plans).to_bytes())


@pytest.mark.parametrize("name", ["ocr-detector", *slow("minilm")])
def test_five_unlike_presets(name, monkeypatch):
    monkeypatch.delenv("VKPLAN_VERIFY_IR", raising=False)  # other tests verify these models' graphs
    plans = [vkplan.compile(fetch(name), target=preset, precision="fp16", **FIXED[name]) for preset in UNLIKE]
    linked = link(plans)
    assert stored_bytes(linked) < 1.02 * min(map(stored_bytes, plans))
    assert len(linked.to_bytes()) <= 1.5 * len(plans[-1].to_bytes())


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [FIXED, RANGED], ids=["fixed", "ranged"])
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("name", FIXED)
def test_any_five_presets(name, precision, sizes):
    whole = [vkplan.compile(fetch(name), target=preset, precision=precision, **sizes[name]) for preset in PRESETS]
    assert_same_weights(link(whole), whole)
    for plans in (whole, list(map(stripped, whole))):
        alone = list(map(size_of, plans))
        # Linking all 252 would take too long. The five with the most besides their weights stand for them.
        by_code = sorted(zip(plans, alone, strict=True), key=lambda each: each[1] - stored_bytes(each[0]))
        for five in ([plan for plan, _ in by_code[-5:]], [plan for plan in plans if plan.target.name in UNLIKE]):
            assert size_of(*five) <= 1.5 * min(alone)
