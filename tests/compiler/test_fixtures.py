"""Files that release 0.1 wrote, which every later release must open. Never write them anew: add others beside them."""

import json
import zipfile
from dataclasses import fields
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

import vkplan
from support import oracle
from support.text_models import constants, parse, ramp
from vkplan.compiler.tuning.records import Record, Records
from vkplan.runtime.format import target
from vkplan.runtime.format.records import Binding, Block, Constant, Image, Port, Repeat, Shader, Step, Symbol
from vkplan.runtime.format.target import PORTABLE, Target
from vkplan.runtime.plan import Plan, read_plan

FIXTURES = Path(__file__).parents[1] / "fixtures"
PLAN, RECORDS = FIXTURES / "version1.vkplan", FIXTURES / "version1-records.json"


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


def test_the_plan_runs_to_the_right_answer():
    with vkplan.load(PLAN) as session:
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


def test_the_format_page_names_every_field_and_feature():
    page = (FIXTURES.parents[1] / "docs/plan-format.md").read_text("utf-8")
    records = (Plan, Port, Symbol, Block, Constant, Image, Shader, Binding, *get_args(Step))
    names = [field.name for record in records for field in fields(record)]
    names += [value for name, value in vars(target).items() if name.isupper() and isinstance(value, str)]
    assert [name for name in names if f"`{name}`" not in page] == []
