"""Benchmarks that can run without PyTorch: the device-to-device comparison on exported workloads, and the page's."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from support import browsers
from support.environment import unavailable

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
RELU = '<ir_version: 10, opset_import: ["": 17]> relu (float[1, 3] x) => (float[1, 3] y) { y = Relu(x) }'


def run(script, *arguments, folder):
    command, environment = [sys.executable, BENCHMARKS / script, *arguments], os.environ | {"TMPDIR": str(folder)}
    return subprocess.run(command, env=environment, check=True, capture_output=True, encoding="utf-8").stdout


def export(folder, name, expected_over_result):
    x = np.float32([[-1, 2, 3]])
    (place := folder / "vkplan-benchmarks" / name).mkdir(parents=True)
    onnx.save(onnx.parser.parse_model(RELU), place / "model.onnx")
    np.save(place / "x.npy", x)
    np.save(place / "y.npy", expected_over_result * np.maximum(x, 0))
    return place / "model.onnx"


def test_outputs_are_checked_and_a_failure_costs_only_its_own_row(tmp_path):
    export(tmp_path, "swin-t", 1).write_bytes(b"damaged")
    export(tmp_path, "vocoder", 2)
    results = tmp_path / "results.jsonl"
    run("on_device.py", "-w", "swin-t,vocoder", "-e", "vkplan-fp32", "-s", "0.01", "-o", results, folder=tmp_path)
    failed, timed = map(json.loads, results.read_text().splitlines())
    assert (failed["workload"], "failed" in failed, "ms" in failed) == ("swin-t", True, False)
    assert (timed["workload"], timed["error"]) == ("vocoder", 0.5)


def test_the_report_compares_with_the_faster_peer_and_names_the_gaps(tmp_path):
    times = {"swin-t": (1, 8, 4), "vocoder": (4, 2, None)}
    rows = [
        {"workload": name, "engine": engine, "on_device": True} | ({"ms": ms, "error": 1} if ms else {"failed": "late"})
        for name, each in times.items()
        for engine, ms in zip(("vkplan-fp16", "torch-graph", "inductor-graph"), each, strict=True)
    ]
    (results := tmp_path / "results.jsonl").write_text("\n".join(map(json.dumps, rows)))
    report = run("report.py", results, folder=tmp_path)
    assert "| swin-t | 4.00× | 1.00× |\n| vocoder | 0.50× | 1.00× |\n| **Geometric mean** | **1.41×** |" in report
    assert "takes longer than PyTorch CUDA on vocoder (2.00×)" in report
    assert "- inductor-graph on vocoder: late" in report


@pytest.mark.slow
def test_a_decoder_is_checked_and_timed_and_a_missing_peer_costs_only_its_row(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    results = tmp_path / "results.jsonl"
    table = run("language_models.py", "-w", "tiny-q4", "-t", "decode", "-r", "1", "-o", results, folder=tmp_path)
    ours, theirs = map(json.loads, results.read_text().splitlines())
    assert 0 < ours["error"] < 5e-3
    assert f"| tiny-q4 | {ours['decode']:,.0f} / none |" in table
    assert "failed" in theirs


@pytest.mark.slow
def test_the_pages_benchmark_times_each_kind_of_step(tmp_path):
    if missing := browsers.missing_for("chromium"):
        unavailable(f"{missing[0]} is not on PATH")
    row = json.loads(
        run("page.py", "deep", "--nodes=100", "--visits=1", "-o", tmp_path / "page.jsonl", folder=tmp_path)
    )
    assert row["nodes"] >= 100 and all(f"{kind}_ms" in row for kind in ("open", "tab", "search", "choose", "pass"))
