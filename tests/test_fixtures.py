"""Files that earlier versions wrote, which every later one must open. Never write them anew: add others beside them."""

import json
import pickle
import zipfile
from dataclasses import fields
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

import vkplan
from support import layers, oracle
from support.net import Net
from support.text_models import constants, parse, ramp
from vkplan.compiler.tuning.records import Record, Records
from vkplan.runtime.format import target
from vkplan.runtime.format.records import Binding, Block, Constant, Image, Port, Repeat, Round, Shader, Step, Symbol
from vkplan.runtime.format.target import PORTABLE, Target
from vkplan.runtime.plan import Plan, read_plan

FIXTURES = Path(__file__).with_name("fixtures")
PLAN, RECORDS = FIXTURES / "version1.vkplan", FIXTURES / "version1-records.json"
UNCOMPRESSED = FIXTURES / "version2-uncompressed.vkplan"  # the same model, for amd and portable, and stripped


def source_model():
    """The plan is this model, compiled with `--target portable --dim length=1:40`."""
    counted = """b (int64 i, bool go, float[length, 3] s) => (bool on, float[length, 3] next) {
        on = Identity(go)  p = MatMul(s, w)  q = Add(p, rows)  next = Tanh(q) }"""
    nodes = f"""
        table = Constant <value = float[5, 3] {{{", ".join(f"{(7 * n % 11 - 5) / 8}" for n in range(15))}}}> ()
        w = Constant <value = float[3, 3] {{0.5, -1.0, 0.25, 0.75, 0.5, -0.5, -0.25, 1.0, 1.25}}> ()
        rows = Gather(table, ids)
        state = Loop <body = {counted}> (trips, "", x)
        y = Softmax <axis = 0> (state)"""
    signature = "(int32[length] ids, float[length, 3] x) => (float[length, 3] y, float[length, 3] state)"
    return parse(signature, constants(trips=12) + nodes)


def test_the_plan_is_version_1_with_a_range_a_loop_and_weights():
    with zipfile.ZipFile(PLAN) as archive:
        assert json.loads(archive.read("plan.json"))["version"] == 1
    plan = read_plan(PLAN)
    assert (plan.target, plan.features) == (PORTABLE, ())
    assert [(each.name, each.low, each.high) for each in plan.symbols] == [("length", 1, 40)]
    assert len(plan.constants) >= 2 and any(isinstance(step, Repeat) for step in plan.steps)


def test_version_2_opens_with_its_variants_in_the_manifest():
    with zipfile.ZipFile(UNCOMPRESSED) as archive:
        assert json.loads(archive.read("plan.json"))["plan"]["alternatives"]
    plan = read_plan(UNCOMPRESSED)
    assert [target.name for target in plan.targets] == ["amd", "portable"]
    assert Plan.from_bytes(plan.to_bytes()) == plan


@pytest.mark.parametrize("path", [PLAN, UNCOMPRESSED], ids=lambda path: path.stem)
def test_the_plan_runs_to_the_right_answer(path):
    with vkplan.load(path) as session:
        for length in (1, 7, 40):
            feeds = {"ids": np.arange(length, dtype=np.int32) % 5, "x": np.sin(ramp(length, 3))}
            oracle.assert_same(session.run(feeds), oracle.reference(source_model(), feeds))
        with pytest.raises(vkplan.InputError, match="Gather"):
            session.run({"ids": np.int32([5]), "x": ramp(1, 3)})


def test_the_tuning_records_are_read_whole():
    saved, records = json.loads(RECORDS.read_bytes()), Records.read(RECORDS)
    assert saved["version"] == 1 and len(records) == len(saved["records"]) > 1
    for entry in saved["records"]:
        assert records.find(Target(name=entry["device"], driver=entry["driver"]), entry["kernel"]) == Record(**entry)


TUNED_WITH = [{"precision": "fp32"}, {"precision": "fp16"}, {"precision": "fp16", "algorithm": "halo"}]


def tuned_model():
    """Its records are from tuning it on the described device, with `--dim length=1:48` and each of `TUNED_WITH`."""
    net = Net()
    layers.encoder_layer(net, net.add("Gather", net.normal(50, 32), net.given(np.zeros((1, 24), np.int64))), 32, 2)
    layers.conv(net, net.add("Relu", layers.conv(net, net.input(1, 16, 12, 12), 16, 16, 3)), 16, 16, 3, stride=2)
    net.add("Softmax", net.add("Transpose", net.input("length", 40)))
    return net.model()


def test_every_tuning_record_still_finds_its_kernel_and_its_schedule():
    records, device = FIXTURES / "version1-kernels-records.json", FIXTURES / "version1-device.json"
    applied = set()
    for options in TUNED_WITH:
        plan = vkplan.compile(tuned_model(), dims={"length": (1, 48)}, target=device, records=records, **options)
        applied |= {(each.schedule, each.reason) for each in plan.dispatches if each.reason.startswith("fastest")}
    saved = json.loads(records.read_bytes())["records"]
    assert applied == {
        (each["schedule"], f"fastest of {each['tried']} timed, at {each['microseconds']} µs") for each in saved
    }
    assert {schedule.split()[0] for schedule, _ in applied} >= {"attention", "halo", "matrix", "reduce", "tiled"}


def test_a_pickled_plan_opens():
    """Release 0.1 pickled a plan as a call of this function on the file's bytes."""
    function = pickle.loads(b"\x80\x04cvkplan.runtime.plan\nPlan.from_bytes\n.")
    assert function(PLAN.read_bytes()) == read_plan(PLAN)


def test_the_format_page_names_every_field_and_feature():
    page = (FIXTURES.parents[1] / "docs/plan-format.md").read_text("utf-8")
    records = (Plan, Port, Symbol, Block, Constant, Image, Shader, Binding, Round, *get_args(Step))
    names = [field.name for record in records for field in fields(record) if field.compare]
    names += [value for name, value in vars(target).items() if name.isupper() and isinstance(value, str)]
    assert [name for name in names if f"`{name}`" not in page] == []
