"""Atomic writes and the pipeline cache."""

import os
from dataclasses import replace

import numpy as np
import pytest

from support.plans import doubling
from vkplan.runtime.cache import Cache, cache_folder
from vkplan.runtime.format.atomic_write import atomic_write
from vkplan.runtime.format.errors import Error
from vkplan.runtime.session import Session


def load_and_run():
    with Session(doubling()) as session:
        assert (session.run({"x": np.ones(8)})["y"] == 3).all()


def test_failed_write_leaves_the_earlier_file(tmp_path):
    path = tmp_path / "план 1"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert (os.listdir(tmp_path), path.read_bytes()) == ([path.name], b"old")


def test_write_follows_a_link_and_keeps_permissions(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.touch(0o600)
    link.symlink_to(real)
    with atomic_write(link) as file:
        file.write(b"new")
    assert (link.is_symlink(), real.read_bytes(), real.stat().st_mode & 0o777) == (True, b"new", 0o600)


@pytest.mark.parametrize("name", ["missing/file", "."])
def test_unwritable_path_is_named(tmp_path, name):
    with pytest.raises(Error, match="cannot write"), atomic_write(tmp_path / name):
        pass


def test_pipeline_cache_is_reused_and_rebuilt_if_damaged(driver):
    load_and_run()
    (path,) = (cache_folder() / "pipelines").iterdir()
    whole = path.read_bytes()
    for stored, rebuilt in [
        (whole, False),
        (b"", True),
        (whole[:-1], True),
        (whole[:-1] + bytes([whole[-1] ^ 1]), True),
    ]:
        path.write_bytes(stored)
        driver.calls.clear()
        load_and_run()
        assert ("vkGetPipelineCacheData" in driver.calls) == rebuilt
        assert (path.read_bytes() != stored) == rebuilt


def test_unwritable_cache_is_no_failure():
    cache_folder().write_text("a file in the folder's place")
    load_and_run()


@pytest.mark.parametrize("cache", [Cache("c", 1 << 20, 2), Cache("c", 2500, 99)])
def test_cache_drops_the_least_recently_used(cache):
    for age, key in enumerate("ab"):
        cache.write(key, bytes(1000))
        os.utime(cache_folder() / "c" / key, (age, age))
    assert cache.read("a") == bytes(1000)
    cache.write("c", bytes(1000))
    assert sorted(os.listdir(cache_folder() / "c")) == ["a", "c"]


def test_equal_dispatches_share_a_pipeline(driver):
    plan = doubling()
    (step,) = plan.steps
    Session(replace(plan, steps=(step, step, replace(step, constants=(1,))))).close()
    assert driver.calls.count("vkCreateComputePipelines") == 2
