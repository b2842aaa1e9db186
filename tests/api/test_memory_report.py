"""The memory that `compile` and `inspect` report is what a session allocates."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

import vkplan
from support.memory_tables import MIB, TABLES, Simulation, table
from support.small_models import convolutions
from support.text_models import constants, parse
from vkplan.runtime.device import open_device
from vkplan.runtime.memory_needs import memory_needs

UPSCALING = parse("(float[1,3,h,w] x) => (y)", constants(s=[1.0, 1.0, 4.0, 4.0]) + 'y = Resize(x, "", s)')
GROWING = parse(
    "(float[p,4096] past, float[1,4096] x) => (present, y)",
    "present = Concat <axis = 0> (past, x)  y = ReduceSum(present)",
)
CASES = {
    "ranged": (UPSCALING, {"dims": {"h": (1, 100), "w": (1, 120)}}, (1, 3, 100, 120)),
    "too large to keep ready": (UPSCALING, {"dims": {"h": (1, 600), "w": 601}}, (1, 3, 600, 601)),
    "fixed": (UPSCALING, {"dims": {"h": 90, "w": 70}}, (1, 3, 90, 70)),
    "images": (convolutions(), {"shapes": {"x": (1, 3, 128, 128)}, "storage": "image"}, (1, 3, 128, 128)),
    "state": (GROWING, {"dims": {"p": (0, 99)}, "state": "auto"}, (1, 4096)),
}
NOT_MAPPABLE = table([(4096 * MIB, True), (4096 * MIB, False)], [(0x1, 0), (0xE, 1)])


def allocated_by(plan, shape):
    def held():
        return {token: nbytes for heap in open_device().allocations.values() for token, nbytes in heap.items()}

    before = held()
    with vkplan.load(plan) as session:
        session.run({"x": np.ones(shape, np.float32)})
        return sum(nbytes for token, nbytes in held().items() if token not in before)


@pytest.mark.parametrize("case", [pytest.param(c, marks=[pytest.mark.slow] * ("large" in c)) for c in CASES])
def test_the_total_is_what_a_run_at_the_largest_sizes_has_allocated(case, monkeypatch):
    model, options, shape = CASES[case]
    plan = vkplan.compile(model, **options)
    if plan.target.kind == "software":
        assert allocated_by(plan, shape) == pytest.approx(memory_needs(plan).total, rel=0.01)
    most = memory_needs(replace(plan, target=replace(plan.target, kind="discrete"))).total
    padding = 16 * MIB * bool(plan.images) * (plan.target.kind != "software")  # a GPU lays images out in tiles
    for name in ("nvidia", "amd integrated", "mali"):
        with monkeypatch.context() as patch:
            Simulation(patch, open_device(), TABLES[name])
            assert allocated_by(plan, shape) <= 1.01 * most + padding, name
    Simulation(monkeypatch, open_device(), NOT_MAPPABLE)
    assert allocated_by(plan, shape) == pytest.approx(most, abs=most / 100 + padding)


def test_the_commands_show_every_part(cli):
    onnx.save(UPSCALING, "m.onnx")
    compiling = ["compile", "m.onnx", "--target", "portable", "--shape", "x=1,3,1:1024,1:1024"]
    line = "a load takes up to 408.0 MiB: "
    assert line in (text := cli(*compiling).out) and line in cli("inspect", "m.vkplan").out
    assert "12.0 MiB of inputs, 192.0 MiB of outputs, 204.0 MiB of staging" in text
    memory = cli(*compiling, "--json").json["memory_bytes"]
    assert memory == cli("inspect", "m.vkplan", "--json").json["memory_bytes"]
    assert memory.pop("total") == sum(memory.values()) and memory["outputs"] == 192 * MIB
    assert "staging" in cli(*compiling, "--target", "nvidia").out
