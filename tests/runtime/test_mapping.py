"""Plan files that are large enough to be mapped."""

import gc
import io
import mmap
import os
import struct
import threading
import weakref
import zipfile
from dataclasses import replace

import numpy as np
import pytest

import vkplan
from support.plans import doubling
from vkplan.runtime import mapping, upload
from vkplan.runtime.format.records import Block, Constant, Copy, Port, Span
from vkplan.runtime.plan import Plan, read_plan

WORDS = 3 << 19


def table(seed=0):
    return np.random.default_rng(seed).integers(0, 1 << 31, WORDS, np.int32)


def giving(words):
    """A plan whose output is its weights."""
    held, given = Span(0, 0, words.nbytes), Span(1, 0, words.nbytes)
    return replace(
        doubling(),
        inputs=(),
        outputs=(Port("y", "int32", 4, words.shape, given),),
        blocks=(Block("weights", words.nbytes), Block("output", words.nbytes)),
        constants=(Constant(held, words.tobytes()),),
        steps=(Copy(held, given),),
    )


@pytest.fixture
def path(tmp_path):
    giving(table()).save(tmp_path / "m.vkplan")
    return tmp_path / "m.vkplan"


@pytest.fixture
def mappings(monkeypatch):
    """Those that are open. The collector is off, since a file must not stay mapped until it happens to run."""
    alive = weakref.WeakSet()
    monkeypatch.setattr(mapping._Mapping, "__init__", lambda self, *_, **__: alive.add(self))
    gc.disable()
    yield alive
    gc.enable()


def answer(plan):
    with vkplan.load(plan) as session:
        return session.run({})["y"]


def test_weights_are_views_of_the_file_that_start_on_a_page(path):
    (constant,) = read_plan(path).constants
    assert isinstance(constant.data.obj, mmap.mmap)
    assert mapping.bytes_of(constant.data).ctypes.data % 4096 == 0


@pytest.mark.parametrize("zip64_limit", [zipfile.ZIP64_LIMIT, 100])
def test_every_entry_is_aligned_and_zipfile_reads_it(monkeypatch, zip64_limit):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", zip64_limit)
    data = giving(table()).to_bytes()
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        assert archive.testzip() is None
        starts = [info.header_offset for info in archive.infolist()]
    assert [(at + 30 + sum(struct.unpack_from("<HH", data, at + 26))) % 64 for at in starts] == [0] * 5


def test_a_session_keeps_no_mapping(path, mappings, monkeypatch):
    monkeypatch.setattr(upload, "STAGING_BYTES", 1_000_000)  # pieces that end within pages
    plan = read_plan(path)
    assert len(mappings) == 1
    del plan
    with vkplan.load(path) as session:
        assert not mappings
        path.write_bytes(b"")
        np.testing.assert_array_equal(session.run({})["y"], table())


@pytest.mark.parametrize("place", [200, 5000, 2 * WORDS, 4 * WORDS])
def test_damage_is_caught_and_leaves_nothing_open(path, mappings, driver, place):
    data = bytearray(path.read_bytes())
    data[place] ^= 1
    path.write_bytes(data)
    with pytest.raises(vkplan.PlanError, match=r"m.vkplan' is damaged.*checksum") as raised:
        vkplan.load(path)
    assert raised.value.__traceback__
    assert not mappings
    assert driver.calls.count("vkAllocateMemory") == driver.calls.count("vkFreeMemory")


def test_a_refused_plan_is_not_left_mapped(path, mappings):
    replace(read_plan(path), features=("teleportation",)).save(path.with_name("other"))
    with pytest.raises(vkplan.Error, match="teleportation") as raised:
        vkplan.load(path.with_name("other"))
    assert raised.value.__traceback__
    assert not mappings


def test_entries_that_are_not_aligned_load(path):
    """Of two places a byte apart, at least one is not aligned."""
    assert {_load_after_padding(path, nbytes) % 64 for nbytes in (1, 2)} != {0}


def _load_after_padding(path, nbytes):
    with zipfile.ZipFile(path) as aligned, zipfile.ZipFile(other := path.with_name(f"{nbytes}"), "w") as packed:
        packed.writestr("odd", bytes(nbytes))
        for name in aligned.namelist():
            packed.writestr(name, aligned.read(name))
    np.testing.assert_array_equal(answer(other), table())
    return mapping.bytes_of(read_plan(other).constants[0].data).ctypes.data


@pytest.mark.skipif(os.name == "nt", reason="Windows refuses to replace a mapped file")
def test_saving_over_a_mapped_file_changes_neither_plan(path):
    whole, mapped = path.read_bytes(), read_plan(path)
    mapped.save(path)
    assert path.read_bytes() == whole
    giving(table(1)).save(path)
    np.testing.assert_array_equal(answer(mapped), table())
    np.testing.assert_array_equal(answer(path), table(1))


def test_a_file_that_cannot_be_mapped_is_read(path, monkeypatch):
    def refuse(*_, **__):
        raise OSError("No such device")

    monkeypatch.setattr(mapping._Mapping, "__init__", refuse)
    np.testing.assert_array_equal(answer(path), table())


def test_a_plan_does_not_change_with_the_buffer_that_it_came_from(path):
    data = bytearray(path.read_bytes())
    plan = Plan.from_bytes(data)
    data[:] = bytes(len(data))
    assert plan.constants[0].data == table().tobytes()


def test_a_callers_private_mapping_keeps_its_changes(path):
    changed = np.memmap(path, np.uint8, "c")
    changed[:] = 7
    assert all((piece == 7).all() for _ in range(2) for _, piece in mapping.pieces(changed, 1 << 20))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="the system has no named pipes")
def test_a_pipe_gets_the_same_bytes(path):
    os.mkfifo(pipe := path.with_name("pipe"))
    writer = threading.Thread(target=read_plan(path).save, args=[pipe])
    writer.start()
    assert pipe.read_bytes() == path.read_bytes()
    writer.join()
