"""The compressed entries of a plan file, whole and damaged."""

import json
import lzma
import random
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import vkplan
from support import layers
from support.marks import seeds
from support.net import Net
from support.plans import doubling, entries_of, zipped
from vkplan.runtime.format import modules
from vkplan.runtime.format.compression import MAX_RATIO, compress, decompress
from vkplan.runtime.format.families import PRESETS
from vkplan.runtime.plan import Plan

RECORDS, CODE, GLSL = "variants/0.json.xz", "shaders/0.xz", "glsl.json.xz"


@pytest.mark.parametrize("seed", seeds(30, 1000))
def test_any_words_come_back(seed):
    rng = np.random.default_rng(seed)

    def module():
        count, bound = rng.integers(5, 400), rng.choice([0, 1, 90, 3000, 1 << 15, 1 << 17, (1 << 32) - 1])
        kinds = rng.integers(0, [[70], [3000], [1 << 16], [1 << 32]], (4, count))
        words = rng.choice([*kinds.ravel(), *(-kinds[:3].ravel())], count).astype("<u4")
        words[3] = bound
        return words.tobytes()

    each = [module() for _ in range(seed % 5)]
    assert modules.parted(modules.joined(each)) == each


def test_words_that_leave_no_mark_free_come_back():
    module = np.concatenate([[1, 2, 3, 50, 7], np.arange(1 << 16) << 16]).astype("<u4").tobytes()
    assert modules.parted(modules.joined([module])) == [module]


def test_ids_as_distances_compress_far_better():
    layers.unet(net := Net(), side=16, levels=2)
    code = [shader.spirv for shader in vkplan.compile(net.model(), target="portable").shaders]
    assert len(compress(modules.joined(code), in_words=True)) < 0.7 * len(compress(b"".join(code), in_words=True))


@pytest.mark.parametrize("length", [0, 1, 100_000, 3_000_001])
def test_what_compresses_too_well_is_padded_to_the_bound(length):
    entry = compress(bytes(length))
    assert decompress(entry) == lzma.decompress(entry) == bytes(length)
    assert length <= MAX_RATIO * len(entry) and len(entry) % 4 == 0


@pytest.mark.parametrize("name", [RECORDS, CODE, GLSL])
def test_a_small_entry_cannot_unpack_into_a_huge_one(name):
    entries = entries_of(doubling())
    data = zipped(entries | {name: lzma.compress(bytes(16 << 20), preset=0)})
    tracemalloc.start()
    try:
        with pytest.raises(vkplan.PlanError, match="over 256 times"):
            Plan.from_bytes(data)
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()
    with pytest.raises(vkplan.PlanError, match="Memory usage limit"):
        filters = [{"id": lzma.FILTER_LZMA2, "preset": 0, "dict_size": 32 << 20}]
        Plan.from_bytes(zipped(entries | {name: lzma.compress(b"[]", filters=filters)}))


def test_damage_behind_a_right_checksum_raises_only_plan_error():
    entries, draw, refused = entries_of(doubling()), random.Random(0), 0
    for trial in range(300):
        name, is_inside = draw.choice([RECORDS, CODE, GLSL]), trial % 2
        data = bytearray(decompress(entries[name]) if is_inside else entries[name])
        if trial % 3:
            data[draw.randrange(12 if trial % 3 == 1 else len(data))] ^= 1 << draw.randrange(8)
        else:
            del data[draw.randrange(len(data)) :]
        try:
            Plan.from_bytes(zipped(entries | {name: compress(bytes(data)) if is_inside else bytes(data)}))
        except vkplan.PlanError:
            refused += 1
    assert refused > 225


def test_entries_that_do_not_belong_together_are_refused():
    entries, manifest = entries_of(doubling()), json.loads(entries_of(doubling())["plan.json"])
    (heading,) = manifest["variants"]
    for change, message in [
        ({CODE: compress(modules.joined([]))}, "1 shaders, and spirv for 0"),
        ({GLSL: compress(b'[["", ""]]')}, "1 shaders, and glsl for 2"),
        ({GLSL: compress(b"[[1]]")}, "its GLSL cannot be 1"),
        ({"plan.json": json.dumps(manifest | {"variants": []})}, "no variant"),
        ({"plan.json": json.dumps(manifest | {"variants": [heading] * 2})}, "no entry 'variants/1"),
        ({"plan.json": json.dumps(manifest | {"variants": [heading | {"has_sample": True}]})}, "not as its manifest"),
    ]:
        with pytest.raises(vkplan.PlanError, match=message):
            Plan.from_bytes(zipped(entries | change))


def test_a_load_unpacks_neither_glsl_nor_variants_that_it_does_not_try(tmp_path):
    plan, path = doubling(), tmp_path / "m.vkplan"
    foreign = replace(plan, target=PRESETS["mali"])
    entries = entries_of(replace(foreign, alternatives=(plan, replace(plan, target=replace(plan.target, name="last")))))
    unread = [RECORDS, CODE, GLSL, "variants/2.json.xz", "shaders/2.xz"]
    assert entries.keys() > set(unread)
    path.write_bytes(zipped(entries | dict.fromkeys(unread, b"damaged")))
    with vkplan.load(path) as session:
        assert session.variant == "portable" and (session.run({"x": np.ones(8)})["y"] == 3).all()
    with pytest.raises(vkplan.PlanError, match="damaged"):
        vkplan.load(path, variant="last")
