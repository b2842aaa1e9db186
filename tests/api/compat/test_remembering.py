"""Processes share plans and weights through the cache, say when they compile, and lose only time to a damaged one."""

import gc
import io
import os
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import onnx
import pytest

import vkplan
from support.growing import agree
from support.oracle import single
from support.processes import run_script
from support.small_models import normal
from support.text_models import parse
from vkplan.compat import plan_cache, turns
from vkplan.runtime.device import open_device

WEIGHT_BYTES = 500 * 1024 * 4
TALL_AND_WIDE = [{"x": normal(*shape)} for shape in ((9000, 1), (1, 9000), (9001, 1))]


def weighty(seed=0):
    """The kernel that reads the weights is the same at any sizes, so they are stored in one form."""
    model = parse("(float[a,b] x) => (y)", "s = ReduceMax(x)  m = Mul(w, s)  r = ReduceMax(m)  y = Add(x, r)")
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(1, WEIGHT_BYTES // 4, seed=seed), "w"))
    return model


def rows(*counts):
    return [{"x": normal(1, count)} for count in counts]


def files(tmp_path, folder):
    return sorted((tmp_path / "cache" / folder).iterdir())


def allocations():
    gc.collect()
    return {token: nbytes for heap in open_device().allocations.values() for token, nbytes in heap.items()}


@pytest.mark.skipif(sys.platform == "win32", reason="processes take no turns there")
def test_processes_that_start_at_once_compile_once_and_a_later_one_is_silent(work, tmp_path):
    script = """
import logging, sys, numpy as np, vkplan
logging.getLogger("vkplan").addHandler(logging.StreamHandler(sys.stdout))
session = vkplan.InferenceSession(sys.argv[1])
for count in map(int, sys.argv[2:]):
    assert session.run(None, {"x": np.ones((count, 2), np.float32)})[0].tolist() == [[-1, -1]] * count
"""
    onnx.save(single("Neg", {"x": normal(1, 2)}, shapes={"x": ["n", 2]}), path := tmp_path / "m.onnx")
    with ThreadPoolExecutor() as threads:
        said = "".join(threads.map(lambda _: run_script(script, path, "2", "3", "4"), range(2)))
    assert said.count("compiling 'm.onnx' for x [") == len(files(tmp_path, "plans")) == 2
    assert "compil" not in run_script(script, path, "7", "2", "1") and not files(tmp_path, "locks")


def test_a_turn_that_never_ends_is_not_waited_for(work, monkeypatch):
    monkeypatch.setattr(turns, "MOST_SECONDS", 0.1)
    waits = []
    with turns.turn_to_compile("model", pytest.fail), turns.turn_to_compile("model", lambda: waits.append(1)):
        assert waits or sys.platform == "win32"


@pytest.mark.parametrize("is_terminal", [False, True])
@pytest.mark.parametrize("severity", [-1, 3])
def test_it_says_that_it_compiles(work, caplog, monkeypatch, is_terminal, severity):
    options, screen = vkplan.SessionOptions(), io.StringIO()
    options.log_severity_level, screen.isatty = severity, lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    model = single("Neg", {"x": normal(3)})
    for _ in range(2):
        vkplan.InferenceSession(model, options).run(None, {"x": normal(3)})
    said = [line for line in caplog.messages if "is compiling" in line]
    assert said == ["vkplan is compiling a model for x [3]; later runs will reuse the plan"] * (
        is_terminal or severity < 3
    )
    assert screen.getvalue().count("compiling a model: import") == is_terminal
    assert not is_terminal or screen.getvalue().split("\r")[-2].isspace()


@pytest.mark.parametrize("folder", ["plans", "weights"])
@pytest.mark.parametrize("harm", ["removed", pytest.param("emptied", marks=pytest.mark.slow), "changed"])
def test_damage_costs_one_compilation(work, tmp_path, folder, harm):
    agree(model := weighty(), rows(1, 2))
    gc.collect()
    for file in files(tmp_path, folder):
        data = bytearray(file.read_bytes())
        data[len(data) // 2] ^= 1
        file.unlink() if harm == "removed" else file.write_bytes(data * (harm == "changed"))
    for _ in range(2):
        agree(model, rows(5))
        gc.collect()
        assert work.compilations == 3


def test_a_cache_that_cannot_be_written_still_widens(work, tmp_path):
    (tmp_path / "cache").write_text("a file")
    agree(weighty(), rows(1, 2, 3, 4, 1))
    assert work.compilations == 2


def test_plans_hold_one_copy_of_the_weights(work, tmp_path):
    before, model = allocations(), weighty()
    agree(model, rows(1))  # so that every module has been imported
    tracemalloc.start()
    try:
        sessions = [agree(model, TALL_AND_WIDE), agree(model, rows(1))]
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < WEIGHT_BYTES / 2
    finally:
        tracemalloc.stop()
    assert sum(len(session._plans._loaded) for session in sessions) >= 3
    assert len(files(tmp_path, "weights")) == 1 < len(files(tmp_path, "plans"))
    assert sum(file.stat().st_size for file in files(tmp_path, "plans")) < WEIGHT_BYTES / 4
    assert [n for token, n in allocations().items() if token not in before].count(WEIGHT_BYTES) == 1
    del sessions[0]
    agree(model, rows(1), sessions.pop())
    assert allocations().keys() <= before.keys()


def test_eviction_counts_shared_weights_once_and_removes_them_with_their_last_plan(work, tmp_path, monkeypatch):
    monkeypatch.setattr(plan_cache, "MAX_BYTES", WEIGHT_BYTES * 5 // 2)
    first, second, third = map(weighty, range(3))

    def compilations(model, runs):
        before = work.compilations
        time.sleep(0.02)  # a file's time may be coarse
        agree(model, runs)
        gc.collect()
        return work.compilations - before

    assert [compilations(first, rows(8, 9)), compilations(second, rows(8, 9))] == [2, 2]
    assert [compilations(first, rows(8)), compilations(third, rows(8)), compilations(first, rows(8))] == [0, 1, 0]
    assert len(files(tmp_path, "weights")) == 2
    (stray := tmp_path / "cache/weights/stray").write_bytes(b"of a process that died")
    os.utime(stray, (0, 0))
    assert compilations(second, rows(8)) == 1 and len(files(tmp_path, "weights")) == 2


def test_plans_are_loaded_again_once_the_device_has_been_lost(work):
    session = agree(model := weighty(), rows(1))
    open_device().lost = True
    agree(model, rows(1), session)
    assert work.compilations == 1
