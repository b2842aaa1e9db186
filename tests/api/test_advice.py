"""An error gives its way out in a few lines, in the words of the interface that was called, and the way works."""

import ast
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import vkplan
from support.memory_tables import MIB, Simulation, table
from support.oracle import single
from support.small_models import normal
from support.text_models import constants, parse
from vkplan.runtime.device import open_device

CHECKOUT = Path(__file__).parents[2]
FLAG = re.compile(r"(?<![\w-])--[a-z]")
ARGUMENT = re.compile(r"\b(shapes|dims|constants|target)\b")


def refusal(call, *arguments, **options):
    with pytest.raises(vkplan.Error) as raised:
        call(*arguments, **options)
    return str(raised.value)


def compiling(cli, model, *flags):
    onnx.save(model, "m.onnx")
    return cli("compile", "m.onnx", "--target", "portable", *flags, code=1).err


def summing(shape, count):
    names = [f"x{number}" for number in range(count)]
    return parse(f"({', '.join(f'float{shape} {name}' for name in names)}) => (y)", f"y = Sum({', '.join(names)})")


def test_many_inputs_that_share_dimensions_take_one_line(cli):
    model = summing("[batch,3,past]", 62)
    problem = "inputs 'x0', 'x1', 'x2' and 59 more have open dimensions; give each a size or a range, as in"
    assert compiling(cli, model) == f"error: {problem} --dim batch=1:N --dim past=1:N\n"
    assert refusal(vkplan.compile, model, dims={"batch": 1}) == f"{problem} dims={{'past': (1, N)}}"


@pytest.mark.parametrize("shape", ["[?,3]", "[]", "[n,n]"])
def test_many_inputs_without_names_for_their_sizes_take_four(cli, shape):
    lines = compiling(cli, summing(shape, 62)).splitlines()
    assert len(lines) == 4 and "--shape x2=" in lines[2] and lines[3].endswith("'x5' and 56 more")


def test_a_total_that_follows_from_the_cache_is_not_asked_for(cli):
    signature = "(float[1,past] past_x, float[1,new] x, float[1,total] attention_mask) => (float[1,total] present_x, y)"
    model = parse(signature, "present_x = Concat <axis = 1> (past_x, x)  y = Mul(present_x, attention_mask)")
    assert re.findall(r"--dim (\w+)", compiling(cli, model)) == ["past", "new"]
    vkplan.compile(model, dims={"past": (1, 4), "new": (1, 4)}, target="portable")


UPSCALING = parse("(float[n,3,h,w] x) => (y)", constants(s=[1.0, 1.0, 4.0, 4.0]) + 'y = Resize(x, "", s)')


def test_a_tensor_past_the_limit_names_the_ranges_and_ends_that_fit(cli):
    message = compiling(cli, UPSCALING, "--shape", "x=1:2,3,1:8000,32:8000:32")
    assert "narrow 'h' (axis 2 of 'x') from 1:8000 to 1:4735 and 'w' (axis 3 of 'x') from 32:8000:32 to" in message
    assert "32:4704:32" in message and "run --tile" in message and "'n'" not in message
    assert 2 * 3 * 16 * 4735 * 4704 < 2**31 <= 2 * 3 * 16 * 4736 * 4736


def test_the_ends_that_a_full_buffer_advises_compile():
    message = refusal(vkplan.compile, UPSCALING, shapes={"x": (1, 3, (1, 6000), 4000)}, target="portable")
    end = int(re.search(r"from \(1, 6000\) to \(1, (\d+)\)", message)[1])
    assert "one buffer" in message and "run_tiled" in message
    assert "one buffer" in refusal(vkplan.compile, UPSCALING, shapes={"x": (1, 3, end + 1, 4000)}, target="portable")
    vkplan.compile(UPSCALING, shapes={"x": (1, 3, (1, end), 4000)}, target="nvidia")


def test_fp16_is_advised_only_where_it_would_help():
    outer = "u = MatMul(a, b)  v = Softmax(u)  s = Transpose(v)  y = MatMul(s, a)"
    model = parse("(float[n,8] a, float[8,n] b) => (y)", outer)
    side = int((vkplan.compile(model, dims={"n": 2}, target="portable").target.max_allocation_bytes / 4) ** 0.5)

    def advises_it(model, n, **options):
        message = refusal(vkplan.compile, model, dims={"n": n}, target="portable", **options)
        assert "one buffer" in message
        return "fp16" in message

    assert advises_it(model, side + 8)
    assert not advises_it(model, side * 3 // 2)
    assert not advises_it(model, side * 3 // 2, precision="fp16")
    assert not advises_it(parse("(float[n,8] a, float[8,n] b) => (y)", "y = MatMul(a, b)"), side + 8)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_full_device_advises_fp16_only_to_a_plan_without_it(monkeypatch, caplog, precision):
    plan = vkplan.compile(
        single("Gather", {"i": np.int64([0])}, {"w": normal(1024, 1024)}, order=["w", "i"]), precision=precision
    )
    Simulation(monkeypatch, open_device(), table([(MIB, True), (64 * MIB, False)], [(0x0, 1), (0x1, 0), (0xE, 1)]))
    vkplan.load(plan).close()
    (warning,) = (line for line in caplog.messages if "no room" in line)
    assert ("precision='fp16'" in warning) == (precision == "fp32")


def test_a_plan_advises_whoever_runs_it(cli):
    counting = parse("(int64 n) => (y)", constants(zero=0, one=1) + "y = Range(zero, n, one)")
    window = parse("(float[9] x, int64[1] n) => (y)", constants(k=[4]) + "e = Add(n, k)  y = Slice(x, n, e)")
    np.save("x.npy", normal(9))
    for model, dims, feeds, in_python, in_command in [
        (counting, {"n": (0, 4)}, {"n": np.int64(8)}, "dims={'n': (LOW, HIGH)}", "--dim n=LOW:HIGH"),
        (window, {}, {"x": normal(9), "n": np.int64([8])}, "dims={'y': (0, 4)}", "--dim y=0:4"),
    ]:
        vkplan.compile(model, dims=dims).save("m.vkplan")
        np.save("n.npy", feeds["n"])
        with vkplan.load("m.vkplan") as session:
            assert refusal(session.run, feeds).endswith(in_python)
        inputs = [word for name in feeds for word in ("-i", f"{name}={name}.npy")]
        assert cli("run", "m.vkplan", *inputs, "-o", "y.npy", code=1).err.endswith(in_command + "\n")


@pytest.mark.parametrize(
    ("signature", "body", "feeds", "way"),
    [
        (
            "(float[2,2] x, int64[5000] many) => (y)",
            "axes = ReduceMax(many)  y = Unsqueeze(x, axes)",
            {"x": normal(2, 2), "many": np.zeros(5000, np.int64)},
            "export the model with a constant there",
        ),
        (
            "(float[n,1] a, float[1,n] b) => (y)",
            "y = Add(a, b)",
            {"a": normal(50000, 1), "b": normal(1, 50000)},
            "use smaller inputs",
        ),
    ],
)
def test_an_inference_session_advises_no_option_that_it_lacks(signature, body, feeds, way):
    message = refusal(vkplan.InferenceSession(parse(signature, body)).run, None, feeds)
    assert message.endswith(way) and not FLAG.search(message) and not ARGUMENT.search(message)


def test_an_exported_program_advises_flags(cli, tmp_path):
    body = constants(k=[4], zero=0, one=1) + "e = Add(i, k)  y = Slice(x, i, e)  z = Range(zero, n, one)"
    model = parse("(float[9] x, int64[1] i, int64 n) => (y, z)", body)
    vkplan.compile(model, dims={"n": (0, 4)}, target="portable").save("m.vkplan")
    cli("export", "m.vkplan", "-o", "c")
    source = "".join(path.read_text("utf-8") for path in (tmp_path / "c").rglob("*.c"))
    assert "let it shorten with --dim y=0:4" in source and "compile with a wider --dim n=LOW:HIGH" in source


def test_below_the_commands_no_message_spells_a_flag_by_itself():
    """But for a whole command to type, such as `vkplan devices --json`."""
    found = []
    for path in (
        path for folder in ("compiler", "runtime", "vkplan/request") for path in (CHECKOUT / folder).rglob("*.py")
    ):
        tree = ast.parse(text if FLAG.search(text := path.read_text("utf-8")) else "")
        exempt = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}  # docstrings
        for node in ast.walk(tree):
            if isinstance(node, ast.keyword) and node.arg == "command":
                exempt.update(ast.walk(node))
        texts = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and node not in exempt)
        found += [text for text in texts if isinstance(text, str) and FLAG.search(text) and "vkplan " not in text]
    assert found == []
