"""InferenceSession keeps its ranges within a budget, and mends by itself what `--dim` or `--shape` would."""

import pickle

import numpy as np
import onnx
import pytest

import vkplan
from support.growing import agree
from support.small_models import normal
from support.text_models import constants, parse
from vkplan.compat import planner
from vkplan.compat.widening import FREE_BYTES
from vkplan.request.compilation import Request
from vkplan.runtime.format.errors import DataFault


@pytest.fixture
def compiled(monkeypatch, tmp_path):
    """Each plan that is compiled, starting from an empty cache."""
    monkeypatch.setenv("VKPLAN_CACHE", str(tmp_path / "cache"))
    plans, compile_imported = [], Request.compile_imported
    monkeypatch.setattr(Request, "compile_imported", lambda *given: plans.append(compile_imported(*given)) or plans[-1])
    return plans


@pytest.fixture
def reserved(monkeypatch):
    """The bytes of each plan that is loaded."""
    sizes = []

    def load(plan, device):
        sizes.append(sum(block.nbytes for block in plan.blocks))
        assert sizes[-1] < 1 << 28
        return vkplan.load(plan, device)

    monkeypatch.setattr(planner, "load", load)
    return sizes


def negation(rank):
    return parse(f"(float[{','.join('abcdefg'[:rank])}] x) => (y)", "y = Neg(x)")


@pytest.mark.parametrize("shape", [(9, 10, 11), (1, 9, 10, 11), (3, 4, 5, 6, 7, 5)])
def test_many_varying_axes_share_a_budget(compiled, reserved, shape):
    shapes = [[size + more * (size > 1) for size in shape] for more in (-1, 0, 1)]
    agree(negation(len(shape)), ({"x": normal(*each)} for each in shapes))
    assert len(compiled) == 2 and max(reserved) <= FREE_BYTES


def test_the_budget_sees_a_tensor_that_grows_faster_than_the_inputs(compiled, reserved):
    body = "u = Unsqueeze(a, two)  v = Unsqueeze(u, three)  y = Add(v, b)"
    model = parse("(float[i,j] a, float[k,l] b) => (y)", constants(two=[2], three=[3]) + body)
    agree(model, ({"a": normal(n, n + 1), "b": normal(n + 2, n + 3)} for n in (3, 4, 6, 9)))
    assert max(reserved) <= FREE_BYTES and len(reserved) <= 3


def test_tall_and_wide_inputs_keep_a_plan_each(compiled, reserved):
    shapes = [shape for n in range(9000, 9006) for shape in ((n, 2), (2, n))]
    agree(negation(2), ({"x": normal(*shape)} for shape in shapes))
    assert len(compiled) == 3 and max(reserved) <= FREE_BYTES


WINDOW = constants(four=[4], one=[1], zero=[0]) + "end = Add(i, four)  "
IN_A_BRANCH = """yes = Greater(i, zero)  y = If(yes) <
    then_branch = a () => (float[] t) { t = Slice(x, i, end) }, else_branch = b () => (float[] e) { e = Neg(x) }>"""
IN_A_LOOP = """n = Squeeze(four)  start = ReduceSum(x)  y = Loop(n, "", start) <body = b (int64 k, bool c, float[1] s)
    => (bool d, float[1] t) { d = Identity(c)  w = Slice(x, i, end)  r = ReduceSum(w)  t = Add(s, r) }>"""


@pytest.mark.parametrize(
    "body",
    [
        "y = Slice(x, i, end)",
        "back = Neg(one)  y = Slice(x, end, i, zero, back)",
        IN_A_BRANCH,
        IN_A_LOOP,
        # Past the end the window holds zeros, and these would then be indices out of range.
        """ten = Constant <value_float = 99.0> ()  a = Abs(x)  b = Add(a, ten)  w = Slice(b, i, end)  c = Sub(w, ten)
        k = Cast <to = 7> (c)  y = Gather(x, k)""",
    ],
)
def test_a_window_that_runs_off_the_end_shortens(compiled, body):
    model = parse("(float[10] x, int64[1] i) => (y)", WINDOW + body)
    for compilations in (2, 0):
        compiled.clear()
        agree(model, ({"x": normal(10), "i": np.int64([i])} for i in (2, 8, 3, 10, -2, 9)))
        assert len(compiled) == compilations


def test_a_window_whose_shape_alone_is_read():
    model = parse("(float[10] x, int64[1] i) => (y)", WINDOW + "w = Slice(x, i, end)  y = Shape(w)")
    agree(model, ({"x": normal(10), "i": np.int64([i])} for i in (2, 8)))


def test_a_window_within_a_function_over_a_range(compiled):
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21, "local": 1]>
        g (float[n] x, int64[1] i) => (y) {{ y = local.Window(x, i) }}
        <domain: "local", opset_import: ["": 21]> Window (x, i) => (w)
        {{ {WINDOW} v = Slice(x, i, end) w = Neg(v) }}""")
    agree(model, ({"x": normal(n), "i": np.int64([i])} for n, i in [(9, 1), (10, 2), (10, 8), (5, 4), (300, 299)]))
    assert len(compiled) == 4


def test_many_windows_cost_few_compilations(compiled):
    slices = " ".join(
        f"m{k} = Constant <value_ints = [{k + 2}]> () e{k} = Add(i, m{k}) w{k} = Slice(x, i, e{k})" for k in range(5)
    )
    model = parse("(float[10] x, int64[1] i) => (w0, w1, w2, w3, w4)", slices)
    agree(model, ({"x": normal(10), "i": np.int64([i])} for i in range(11)))
    assert len(compiled) == 3


def test_a_plan_says_which_dimension_would_mend_its_fault():
    plan = vkplan.compile(parse("(float[10] x, int64[1] i) => (y)", WINDOW + "y = Slice(x, i, end)"))
    with vkplan.load(vkplan.Plan.from_bytes(plan.to_bytes())) as session, pytest.raises(DataFault) as raised:
        session.run({"x": normal(10), "i": [8]})
    assert pickle.loads(pickle.dumps(raised.value)).dimension == "y"


@pytest.mark.parametrize("end", ["end", "j"])
def test_a_length_that_must_be_fixed_pins_what_decides_it(end):
    body = (
        f"w = Slice(x, i, {end})  parts = SplitToSequence(w)  y = ConcatFromSequence <axis = 0, new_axis = 1> (parts)"
    )
    model = parse("(float[10] x, int64[1] i, int64[1] j) => (y)", WINDOW + body)
    agree(model, ({"x": normal(10), "i": np.int64([i]), "j": np.int64([9])} for i in (2, 8, 2)))


def test_an_empty_sequence_is_an_input_like_any_other():
    model = parse(
        "(seq(float[2]) s, float[2] x) => (y)", "t = SequenceInsert(s, x)  y = ConcatFromSequence <axis = 0> (t)"
    )
    session = vkplan.InferenceSession(model)
    for items in ([], [[1, 2]], []):
        assert session.run(None, {"s": items, "x": [3, 4]})[0].tolist() == [*np.ravel(items), 3, 4]
