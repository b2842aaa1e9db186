"""Settings for the whole suite, which its subprocesses inherit."""

import os

import pytest

os.environ.setdefault("VKPLAN_POISON", "1")  # scratch memory starts as NaN, so that reading it too early shows
os.environ.setdefault("VKPLAN_VERIFY_IR", "1")


@pytest.fixture(autouse=True, scope="session")
def temporary_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VKPLAN_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
