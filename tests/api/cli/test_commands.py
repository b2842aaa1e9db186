import json
import os
import select
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import vkplan
from support.oracle import reference, single
from support.small_models import convolutions, doubling, normal, perceptron
from support.text_models import constants, parse
from vkplan.cli.terminal import shell_word


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    path = tmp_path_factory.mktemp("plan") / "perceptron.vkplan"
    vkplan.compile(perceptron(), target="portable").save(path)
    return path


def test_compile_then_run_with_ranges(cli):
    onnx.save(convolutions(), "网 络.onnx")
    assert "网 络.vkplan: " in cli("compile", "网 络.onnx", "--shape", "x=1,3,4:16:4,5").out
    np.save("вход.npy", x := normal(1, 3, 8, 5))
    report = cli("run", "网 络.vkplan", "-i", "x=вход.npy", "-o", "出.npz", "--json").json
    expected = reference(convolutions(), {"x": x})["head"]
    np.testing.assert_allclose(np.load("出.npz")["head"], expected, atol=1e-5)
    assert report["outputs"][0]["shape"] == [1, 3, 8, 5]
    assert report["outputs"][0]["max"] == pytest.approx(expected.max(), rel=1e-4)
    np.save("odd.npy", normal(1, 3, 7, 5))
    assert "from 4 to 16 and a multiple of 4" in cli("run", "网 络.vkplan", "-i", "odd.npy", code=1).err


def test_the_commands_take_outputs_that_vary_in_rank_and_in_number(cli):
    body = """n = Shape(x) p = Mul(n, big) end = Div(p, big2) cut = Slice(x, zero, end) s = Squeeze(cut) y = Neg(s)
        items = SplitToSequence(cut)"""
    onnx.save(parse("(float[n] x) => (y, items)", constants(zero=[0], big=[2**33 + 1], big2=[2**33]) + body), "m.onnx")
    cli("compile", "m.onnx", "--dim", "n=1:3", "--tune", "--tune-seconds", "0.1")
    assert all(word in cli("inspect", "m.vkplan").out for word in ("size: size_", "rank of y: ", "rank of items[2]: "))
    np.save("x.npy", np.float32([5]))
    cli("run", "m.vkplan", "-i", "x.npy", "-o", "all.npz")
    assert {name: array.tolist() for name, array in np.load("all.npz").items()} == {"y": -5, "items[0]": [5]}
    assert "gives no 'items[2]'" in cli("run", "m.vkplan", "-i", "x.npy", "-o", "items[2]=last.npy", code=1).err
    cli("verify", "m.onnx", "--dim", "n=1:3", "-i", "x.npy")


def test_each_flag_reaches_compile(cli, monkeypatch, plan):
    seen = {}
    monkeypatch.setattr("vkplan.api.compile", lambda _, **options: seen.update(options) or vkplan.Plan.from_bytes(data))
    data = plan.read_bytes()
    flags = """--shape x=1,2:4 --dim n=1:8:2 --const c=1,2 --precision fp16 --keep-fp32 a,b --keep-fp32 -c
    --target portable --storage image --elempack 4 --algorithm direct --tune --tune-for n=4 --tune-seconds 1.5
    --records r --export-records e --dump-ir d --seed 7"""
    cli("compile", "m.onnx", *flags.split())
    assert seen == {
        **{"shapes": {"x": (1, (2, 4))}, "dims": {"n": (1, 8, 2)}, "constants": {"c": [1, 2]}, "precision": "fp16"},
        **{"keep_fp32": ("a,b", "-c"), "target": "portable", "storage": "image", "elempack": 4, "tune": True},
        **{"algorithm": ("direct",), "tune_for": {"n": 4}, "tune_seconds": 1.5, "records": Path("r"), "seed": 7},
        **{"export_records": Path("e"), "dump_ir": Path("d"), "progress": None},
    }


def test_a_constant_comes_from_a_list_or_a_file(cli):
    onnx.save(single("Reshape", {"x": normal(6), "to": np.int64([2, 3])}), "m.onnx")
    np.save("to.npy", [3, 2])
    assert "--const to=" in cli("compile", "m.onnx", code=1).err
    for value, shape in (("2,3", [2, 3]), ("to.npy", [3, 2])):
        assert cli("compile", "m.onnx", "--const", f"to={value}", "--json").json["outputs"][0]["shape"] == shape


def test_devices_describes_a_target(cli):
    Path("device.json").write_text(cli("devices", "--json").out)
    onnx.save(doubling(), "m.onnx")
    assert cli("compile", "m.onnx", "--target", "device.json", "--json").json["target"] in cli("devices").out


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("compile absent.onnx", 1, "does not exist"),
        ("compile open.onnx", 1, "give its size with --shape x="),
        ("compile open.onnx -o open.onnx", 1, "what this command reads"),
        ("compile open.onnx -o absent/p.vkplan", 1, "no folder 'absent'"),
        ("compile open.onnx --shape x=1x3", 2, "write it like x=1,3"),
        ("compile open.onnx --dim height=1 --dim height=2", 2, "given twice"),
        ("compile open.onnx --precision int8", 2, "fp16"),
        ("run open.onnx", 1, "vkplan compile"),
        ("run PLAN", 1, "missing input 'x'"),
        ("run PLAN -i y=x.npy", 1, "no input 'y'; the inputs are 'x'"),
        ("run PLAN -i x=absent.npy", 1, "cannot read 'absent.npy'"),
        ("run PLAN -i x.npy -i x.npy", 1, "given twice"),
        ("run PLAN -i x.npy -o out.txt", 1, "cannot tell what to write"),
        ("run PLAN -i x.npy --device 9", 1, "no Vulkan device '9'"),
        ("bench PLAN --dim n=3", 1, "no ranged dimension 'n'"),
        ("inspect PLAN --dispatch 99", 1, "no dispatch 99"),
        ("inspect PLAN --precision fp16", 2, "--precision does not apply to a plan"),
        ("inspect .", 1, "--dump-ir"),
        ("dance", 2, "No such command"),
    ],
)
def test_a_mistake_gets_a_short_error_and_an_exit_code(cli, plan, arguments, code, message):
    onnx.save(convolutions(), "open.onnx")
    np.save("x.npy", normal(4, 16))
    outcome = cli(*(plan if word == "PLAN" else word for word in arguments.split()), code=code)
    assert message in outcome.err and outcome.out == "" and len(outcome.err.splitlines()) <= 3


def test_a_bug_is_reported_without_a_traceback(cli, monkeypatch):
    monkeypatch.delenv("VKPLAN_TRACEBACK")
    monkeypatch.setattr("vkplan.api.compile", lambda *_, **__: 1 / 0)
    error = cli("compile", "m.onnx", code=70).err
    assert "ZeroDivisionError" in error and "Traceback" not in error


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_shows_progress_and_an_interrupt_leaves_the_earlier_plan(tmp_path):
    os.mkfifo(tmp_path / "slow.onnx")  # reading it never ends
    (tmp_path / "slow.vkplan").write_bytes(b"earlier")
    screen, terminal = os.openpty()
    line = [sys.executable, "-m", "vkplan", "compile", "slow.onnx", "--target", "portable"]
    process = subprocess.Popen(
        line, cwd=tmp_path, stderr=terminal, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    try:
        os.close(terminal)
        assert select.select([screen], [], [], 60)[0]
        shown = os.read(screen, 1000)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
        shown += os.read(screen, 1000)
    finally:
        process.kill()
        os.close(screen)
    assert b"] 0/1 " in shown and b"interrupted" in shown and b"Traceback" not in shown
    assert (tmp_path / "slow.vkplan").read_bytes() == b"earlier" and len(os.listdir(tmp_path)) == 2


def test_inspect_a_plan(cli, plan):
    report = cli("inspect", plan, "--json").json
    assert [set(each["nodes"]) for each in report["dispatches"]] == [
        {"First", "Rectify"},
        {"Second", "Fold", "Shift"},
        {"Third", "Squash"},
    ]
    held = next(tensor for tensor in report["tensors"] if tensor["name"] == "rectify")
    assert (held["shape"], held["storage"]) == ([4, 32], "buffer") and held["elempack"] in (1, 4, 8)
    assert report["arena_bytes"] >= 4 * (32 + 24) * 4
    text = cli("inspect", plan).out
    for each in [held, *report["dispatches"]]:
        assert each["reason"] and each["reason"] in text
    assert "#version" not in text and "#version" in cli("inspect", plan, "--glsl").out
    one = cli("inspect", plan, "--dispatch", 1).out
    assert "Fold" in one and "Squash" not in one and "#version" in one


def test_inspect_a_model_and_its_dumps(cli):
    onnx.save(convolutions(), "m.onnx")
    assert "[1, 3, height, width]" in cli("inspect", "m.onnx").out
    assert cli("inspect", "m.onnx", "--json").json["operators"] == {"Conv": 3, "Relu": 1, "Add": 1}
    ir = cli("inspect", "m.onnx", "--shape", "x=1,3,8,8", "--json").json["ir"]
    assert "input %x: float32[1, 3, 8, 8]" in ir
    cli("compile", "m.onnx", "--shape", "x=1,3,8,8", "--dump-ir", "ir")
    assert ir in cli("inspect", "ir/00-import.ir").out
    assert len(cli("inspect", "ir", "--json").json["passes"]) == len(os.listdir("ir"))
    assert "\n-%stem" in cli("inspect", "ir").out


def test_names_cannot_drive_the_terminal(cli):
    model = doubling(source="in\x1b[2J", result="out\x07\u202e")
    model.graph.node[0].name = "\x1b]0;title\x07"
    onnx.save(model, "m.onnx")
    cli("compile", "m.onnx")
    commands = ["inspect m.onnx", "inspect m.vkplan --glsl", "run m.vkplan", "bench m.vkplan --runs 1 --profile"]
    for command in [*commands, "verify m.onnx"]:
        outcome = cli(*command.split(), code=None)
        text = outcome.out + outcome.err
        assert "\\x" in text and text.replace("\n", "").isprintable(), command


@pytest.mark.skipif(sys.platform == "win32", reason="needs bash")
@pytest.mark.parametrize("name", ["/a/b", "it's $x", "é\n'\\\x1b"])
def test_a_printed_name_can_be_pasted_into_a_shell(name):
    assert subprocess.check_output(["bash", "-c", f"printf %s {shell_word(name)}"]) == name.encode()


def test_bench_profiles_and_traces(cli, plan):
    report = cli("bench", plan, "--runs", 3, "--trace", "trace.json", "--json").json
    assert report["runs"] == 3 and 0 < report["min_ms"] <= report["median_ms"] <= report["p90_ms"]
    assert list(report["profile"]["host"]) == ["copy_in_ms", "submit_ms", "wait_ms", "copy_out_ms"]
    first, *_ = dispatches = report["profile"]["dispatches"]
    assert sum(each["share"] for each in dispatches) == pytest.approx(1)
    assert first["tflops"] * first["ms"] * 1e9 == pytest.approx(2 * 4 * 16 * 32) and first["gb_per_s"] > 0
    events = [e for e in json.loads(Path("trace.json").read_text())["traceEvents"] if e["ph"] == "X" and e["tid"] == 1]
    assert [event["args"]["nodes"] for event in events] == [each["nodes"] for each in dispatches]
    assert events[1]["ts"] == pytest.approx(events[0]["ts"] + first["ms"] * 1e3)
    text = cli("bench", plan, "--runs", 1, "--profile").out
    assert all(word in text for word in ("TFLOP/s", "GB/s", "Squash", "copy out"))


def test_bench_takes_the_size_of_a_range(cli):
    vkplan.compile(doubling(("n", 3)), dims={"n": (1, 9)}).save("p.vkplan")
    np.save("x.npy", normal(2, 3))
    for extra, rows in (([], 9), (["--dim", "n=4"], 4), (["-i", "x.npy"], 2)):
        assert cli("bench", "p.vkplan", "--runs", 1, "--json", *extra).json["shapes"] == {"x": [rows, 3]}
