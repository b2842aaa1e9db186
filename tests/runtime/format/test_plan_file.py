"""Saving and loading plans, whole and damaged."""

import copy
import json
import pickle
import random
import zipfile
from dataclasses import replace

import numpy as np
import pytest

from support.plans import Builder, doubling, entries_of, every_step, zipped
from vkplan.runtime.format.compression import compress, decompress
from vkplan.runtime.format.errors import Error, PlanError
from vkplan.runtime.format.records import Binding, Constant, Copy, Derived, Fill, Image, Repeat, Span, Symbol, While
from vkplan.runtime.plan import Plan, read_plan
from vkplan.runtime.session import Session


def test_round_trips(tmp_path):
    plan, path = every_step(), tmp_path / "模型 1.vkplan"
    plan.save(path)
    assert read_plan(path) == pickle.loads(pickle.dumps(plan)) == plan
    assert read_plan(path).to_bytes() == path.read_bytes()
    assert {info.date_time for info in zipfile.ZipFile(path).infolist()} == {(1980, 1, 1, 0, 0, 0)}
    assert len(repr(plan)) < 100


def test_equal_data_is_stored_once():
    b, weights = Builder(), np.arange(6, dtype=np.float32).reshape(2, 3)
    b.constant(weights)
    b.constants.append(Constant(b.span("weights", 24), memoryview(weights)))
    b.image(3, 2, "r32f", weights.tobytes())
    assert list(entries_of(b.plan())) == ["plan.json", "variants/0.json.xz", "shaders/0.xz", "weights/0.bin"]
    assert {constant.data for constant in pickle.loads(pickle.dumps(b.plan())).constants} == {weights.tobytes()}


def test_zip64(monkeypatch):
    plan = every_step()
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    data = plan.to_bytes()
    assert b"PK\x06\x06" in data
    assert Plan.from_bytes(data) == plan


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b"\x08\x08\x12\x07pytorch", "vkplan compile"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"\n<!DOCTYPE html>", "web page"),
        (zipped({"x.npy": ""}), "not a plan"),
        (zipped({"plan.json": "[]"}), "not a plan"),
        (zipped({"plan.json": '{"format": "vkplan", "version": 3}'}), "version 3.*upgrade"),
        (zipped({"plan.json": "[" * 100_000}), "damaged"),
        (zipped({"plan.json": " " * 100_000}, zipfile.ZIP_DEFLATED), "uncompressed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named_for_what_they_are(tmp_path, data, message):
    (tmp_path / "m.vkplan").write_bytes(data)
    with pytest.raises(PlanError, match=f"m.vkplan.*{message}"):
        read_plan(tmp_path / "m.vkplan")


def test_missing_file(tmp_path):
    with pytest.raises(PlanError, match=r"cannot read .*No such file"):
        read_plan(tmp_path / "m.vkplan")


def test_truncated_and_bit_flipped_plans_give_an_error_or_the_same_plan():
    plan, draw = doubling("n", n=(1, 8)), random.Random(0)
    whole, refused = plan.to_bytes(), 0
    for trial in range(3000):
        data = bytearray(whole)
        if trial % 3 == 0:
            del data[draw.randrange(len(data)) :]
        else:  # the directory at the end has no checksum, so it gets half of the flips
            data[draw.randrange(len(data)) if trial % 3 == 1 else -draw.randrange(1, 220)] ^= 1 << draw.randrange(8)
        try:
            assert Plan.from_bytes(bytes(data)) == plan
        except PlanError:
            refused += 1
    assert 2000 < refused < 3000


def places(value):
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from places(value[key])


def test_fuzzed_manifests_raise_only_error():
    entries, draw = entries_of(every_step()), random.Random(0)
    odd = [None, True, -1, 0, 1, 7, 256, 1 << 31, 1 << 70, 0.5, "", "n", "parameters", [], [[]], ["add", 1], {}]
    refused = 0
    for trial in range(700):
        name = "variants/0.json.xz" if trial % 7 else "plan.json"
        unpack, pack = (decompress, compress) if trial % 7 else (bytes, bytes)
        manifest = json.loads(unpack(entries[name]))
        spots = list(places(manifest))
        (holder, key), (other, other_key) = draw.choices(spots, k=2)
        holder[key] = copy.deepcopy(draw.choice([*odd, other[other_key]]))
        if draw.random() < 0.1:
            del holder[key]
        try:
            plan = Plan.from_bytes(zipped(entries | {name: pack(json.dumps(manifest).encode())}))
        except Error:
            refused += 1
        else:
            assert Plan.from_bytes(plan.to_bytes()) == plan
    assert 400 < refused < 700


def nested(wrap, core, depth=300):
    for _ in range(depth):
        core = wrap(core)
    return core


def test_ranges_and_indices_are_checked_before_the_driver_sees_them(driver):
    plan = doubling()
    (step,), (x,), (constant,) = plan.steps, plan.inputs, plan.constants

    def dispatch(**fields):
        return {"steps": (replace(step, **fields),)}

    for change, message in [
        (dispatch(shader=1), "no shader 1"),
        (dispatch(shader=-1), "no shader -1"),
        (dispatch(bindings=(Binding(0),)), "no image 0"),
        (dispatch(bindings=(Binding(Span(-1, 0, 16)),)), "no block -1"),
        (dispatch(bindings=(Binding(Span(0, 256, 48)),)), "outside its block"),
        (dispatch(bindings=(Binding(Span(0, -256, 16)),)), "outside its block"),
        (dispatch(bindings=(Binding(Span(0, 16, 16)),)), "misaligned"),
        (dispatch(constants=(1 << 32,)), "32 bits"),
        (dispatch(when="n"), "no symbol 'n'"),
        (dispatch(when=("eval", 1)), "wrong operator"),
        (dispatch(when=nested(lambda f: ("not", f), 1)), "nested too deeply"),
        ({"steps": nested(lambda body: (Repeat(1, body),), ())}, "nested too deeply"),
        ({"steps": (Copy(x.span, x.span),)}, "overlaps itself"),
        ({"steps": (Fill(x.span, 1 << 32),)}, "32 bits"),
        ({"steps": (While(x.span, ()),)}, "role control"),
        ({"symbols": (Symbol("n", 1, 2),)}, "nothing gives a value"),
        ({"derived": (Derived("a", "b"), Derived("b", 1))}, "no symbol 'b'"),
        ({"derived": (Derived("a", 1), Derived("a", 2))}, "sizes repeat"),
        ({"derived": (Derived("a", 8),), "inputs": (replace(x, shape=("a",)),)}, "is a derived size"),
        ({"outputs": (replace(plan.outputs[0], rank="r"),)}, "no symbol 'r'"),
        ({"inputs": (x, x)}, "share a name"),
        ({"inputs": (replace(x, shape=(9,)),)}, "does not fit"),
        ({"inputs": (replace(x, dtype="object"),)}, "unknown type"),
        ({"inputs": (replace(x, itemsize=1),)}, "1-byte items"),
        ({"constants": (replace(constant, data=bytes(17)),)}, "overflows"),
        ({"constants": (constant, constant)}, "overlap"),
        ({"images": (Image(2, 2, "r32f", bytes(15)),)}, "does not fit"),
        ({"shaders": (replace(plan.shaders[0], spirv=b"#version 450" * 4),)}, "not SPIR-V"),
    ]:
        with pytest.raises(PlanError, match=message):
            Session(replace(plan, **change))
    assert not [call for call in driver.calls if call.startswith(("vkCreate", "vkCmd"))]
