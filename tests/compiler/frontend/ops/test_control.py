"""If, Loop and Scan, both compiled away and as steps of the plan."""

import numpy as np
import onnx
import pytest

from support.oracle import check, graph_of, run, session
from support.text_models import constants, count, parse, ramp
from vkplan import InputError, ModelError
from vkplan.compiler.ir.control import If, Loop
from vkplan.compiler.ir.nodes import Bind

YES, NO = np.array(True), np.array(False)
NUMBERS = constants(zero=0, one=1, four=4, at0=[0], at1=[1], half=0.5, limit=20.0)
LONG = "n = Size (x) c = Greater (n, four)"


def choice(then, otherwise, inputs="float[n] x, bool c", before=""):
    branches = f"then_branch = t () => (a) {{ {then} }}, else_branch = e () => (b) {{ {otherwise} }}"
    return parse(f"({inputs}) => (y)", f"{NUMBERS} {before} chosen = If (c) <{branches}> y = Neg (chosen)")


@pytest.mark.parametrize(
    ("then", "otherwise", "binds"),
    [
        ("a = Abs (x)", "b = Mul (x, half)", 0),
        ("a = Concat <axis = 0> (x, x)", "b = ReduceSum (x)", 1),
        ("m = Greater (x, half) a = Compress (x, m)", "b = Identity (x)", 1),
    ],
)
def test_a_branch_on_data(then, otherwise, binds):
    model, dims = choice(then, otherwise), {"n": (1, 9)}
    graph = graph_of(model, dims=dims)
    assert (count(graph, If), count(graph, Bind)) == (1, binds)
    check(model, [{"x": ramp(n), "c": c} for n in (1, 9, 4) for c in (YES, NO)], dims=dims)
    assert count(graph_of(model, dims=dims, constants={"c": True}), If) == 0


def test_a_branch_on_a_random_number_is_taken_at_the_run():
    coin = "r = RandomUniform <shape = [1]> () c = Less (r, half)"
    assert count(graph_of(choice("a = Abs (x)", "b = Neg (x)", "float[2] x", coin)), If) == 1


def test_a_branch_on_sizes_needs_nothing_from_the_device():
    model = choice("a = Concat <axis = 0> (x, x)", "b = ReduceSum (x)", "float[n] x", LONG)
    graph = graph_of(model, dims={"n": (1, 9)})
    assert (count(graph, If), count(graph, Bind)) == (1, 0)
    check(model, [{"x": ramp(n)} for n in (1, 4, 5, 9)], dims={"n": (1, 9)})
    assert count(graph_of(model, dims={"n": (5, 9)}), If) == 0


def test_a_size_chosen_by_a_branch_on_sizes_is_a_formula():
    branches = "then_branch = t () => (a) { a = Shape (x) }, else_branch = e () => (b) { b = Identity (at1) }"
    model = parse("(float[n] x) => (y)", f"{NUMBERS} {LONG} s = If (c) <{branches}> y = ConstantOfShape (s)")
    assert count(graph_of(model, dims={"n": (1, 9)}), If | Bind) == 0
    check(model, [{"x": ramp(n)} for n in (4, 5)], dims={"n": (1, 9)})


@pytest.mark.parametrize("misfit", ["then", "else"])
def test_a_branch_that_does_not_fit_fails_only_when_taken(misfit):
    sides = ["{} = Reshape (x, at1)", "{} = Abs (x)"][:: 1 if misfit == "then" else -1]
    model, taken = choice(sides[0].format("a"), sides[1].format("b")), np.array(misfit == "then")
    with session(model, dims={"n": 3}) as opened:
        assert opened.run({"x": ramp(3), "c": ~taken})["y"].tolist() == [0, -1, -2]
        with pytest.raises(InputError, match=f"{misfit} branch is taken.*cannot reshape"):
            opened.run({"x": ramp(3), "c": taken})


def summing(trips, inputs="float[n] x", before="", stop="go = Identity (on)", scans=True):
    """Each iteration adds its number to the state."""
    results = "go, next" + ", seen" * scans
    body = f"""b (int64 i, bool on, float[k] state) => ({results}) {{
        f = Cast <to = 1> (i)
        next = Add (state, f)
        seen = Mul (next, x)
        total = ReduceSum <keepdims = 0> (next)
        {stop}
    }}"""
    outputs = "y" + ", stack" * scans
    yes = "yes = Constant <value = bool {1}> ()"
    return parse(
        f"({inputs}) => ({outputs})", f"{NUMBERS} {yes} {before} {outputs} = Loop ({trips}, yes, x) <body = {body}>"
    )


EARLY = "go = Less (total, limit)"


@pytest.mark.parametrize(("trips", "loops"), [(1, 0), (8, 0), (9, 1), (300, 1)])
def test_short_loops_are_unrolled(trips, loops):
    model = summing("m", before=constants(m=trips))
    graph = graph_of(model, dims={"n": 3})
    assert (count(graph, Loop), count(graph, Bind)) == (loops, 0)
    check(model, {"x": ramp(3)}, dims={"n": 3})


@pytest.mark.parametrize("trips", [0, -3])
def test_a_loop_that_never_runs(trips):
    found = run(summing("m", before=constants(m=trips)), {"x": ramp(3)}, dims={"n": 3})
    assert found["y"].tolist() == [0, 1, 2] and found["stack"].shape == (0, 3)


def test_a_count_that_follows_a_size():
    model, dims = summing("m", before="m = Size (x)"), {"n": (1, 12)}
    assert count(graph_of(model, dims=dims), Bind) == 0
    check(model, [{"x": ramp(n)} for n in (1, 12, 5)], dims=dims)


@pytest.mark.parametrize("trips", [3, 30])
def test_an_early_exit_shortens_the_scan_outputs(trips):
    model = summing("m", before=constants(m=trips), stop=EARLY)
    check(model, [{"x": ramp(3) + start} for start in (-900, 0, 30)], dims={"n": 3})


@pytest.mark.parametrize("trips", ['""', "m"])
def test_a_while_loop_needs_a_bound_only_for_scan_outputs(trips):
    options = {"before": constants(m=2**63 - 1), "stop": EARLY}
    check(summing(trips, scans=False, **options), [{"x": ramp(3) + start} for start in (-50, 30)], dims={"n": 3})
    model = summing(trips, **options)
    with pytest.raises(ModelError, match=r"dims=\{'y': \(0, N\)\}"):
        graph_of(model, dims={"n": 3})
    dims = {"n": 3, "y": (0, 4)}
    assert len(check(model, {"x": ramp(3)}, dims=dims)["stack"]) == 4
    with pytest.raises(InputError, match="'y' is not from 0 to 4"):
        run(model, {"x": ramp(3) - 1}, dims=dims)


def test_a_trip_count_from_the_data():
    def feeds(*counts):
        return [{"x": ramp(3), "m": np.array(m)} for m in counts]

    check(summing("m", "float[3] x, int64 m", scans=False), feeds(0, -1, 1, 40))
    model = summing("m", "float[3] x, int64 m")
    for name in ("y", "m"):
        check(model, feeds(1, 6), dims={name: (0, 6)})
        with pytest.raises(InputError, match="not from 0 to 6"):
            run(model, feeds(7)[0], dims={name: (0, 6)})


def test_a_loop_that_cannot_end_is_refused():
    with pytest.raises(ModelError, match="never ends"):
        graph_of(summing('""', scans=False), dims={"n": 3})


def growing(inputs, before=""):
    body = (
        "b (int64 i, bool on, float[k] state) => (go, next) { go = Identity (on) next = Concat <axis = 0> (state, x) }"
    )
    return parse(f"({inputs}) => (y)", f'{before} y = Loop (m, "", x) <body = {body}>')


def test_a_state_that_grows_is_unrolled():
    check(growing("float[n] x", constants(m=12)), [{"x": ramp(n)} for n in (0, 1, 3)], dims={"n": (0, 3)})
    with pytest.raises(ModelError, match="4,096 iterations"):
        graph_of(growing("float[2] x", constants(m=10**10)))


@pytest.mark.parametrize("bound", [{"m": (0, 5)}, {"y": (0, 5)}, {"state.0": (0, 18)}])
def test_a_state_that_grows_for_as_long_as_the_data_says(bound):
    model, dims = growing("float[n] x, int64 m"), {"n": (0, 3)} | bound
    assert count(graph_of(model, dims=dims), Loop) == 1
    check(model, [{"x": ramp(n), "m": np.array(m)} for n, m in ((3, 5), (1, 0), (0, 2), (2, 1))], dims=dims)
    for trips in (6, 7):  # the result outgrows its room, or an iteration's input does
        with pytest.raises(InputError, match=r"'state\.0' is not from 0 to 18"):
            run(model, {"x": ramp(3), "m": np.array(trips)}, dims=dims)


def test_a_growing_state_asks_for_a_bound():
    model = growing("float[2] x, int64 m")
    with pytest.raises(ModelError, match=r"constants=\{'m': .*dims=\{'state\.0': \(0, N\)\}"):
        graph_of(model)
    with pytest.raises(ModelError, match=r"next\.0"):
        graph_of(model, dims={"state.0": (0, 9), "next.0": (0, 9)})


def test_a_state_that_the_data_shrinks_needs_no_bound():
    body = """b (int64 i, bool on, float[k] left) => (go, next) {
        mean = ReduceMean (left) kept = Greater (left, mean) next = Compress (left, kept)
        size = Size (next) go = Greater (size, four)
    }"""
    model = parse("(float[n] x, bool c) => (y)", f'{NUMBERS} y = Loop ("", c, x) <body = {body}>')
    check(model, [{"x": ramp(n) ** 2, "c": c} for n, c in ((40, YES), (1, YES), (7, NO))], dims={"n": (1, 40)})


def test_states_that_grow_along_two_axes_beside_others():
    body = """b (int64 i, bool on, float[1] scale, float[h, w] grid, float[1] total) => (go, scale, next, sum, seen) {
        go = Identity (on)
        wide = Pad (grid, pads, half) next = Mul (wide, scale)
        seen = ReduceSum <keepdims = 0> (next) sum = Add (total, seen)
    }"""
    nodes = f'm = Size (steps) s, y, t, z = Loop (m, "", two, x, two) <body = {body}>'
    before = NUMBERS + constants(two=[2.0], pads=[1, 0, 0, 2])
    model = parse("(float[2, 3] x, float[n] steps) => (s, y, t, z)", before + nodes)
    check(model, [{"x": ramp(2, 3), "steps": ramp(n)} for n in (1, 6, 3)], dims={"n": (1, 6)})


def test_a_state_that_is_replaced_by_one_of_another_size():
    body = "b (int64 i, bool on, float[k] state) => (go, next) { go = Identity (on) next = Neg (other) }"
    model = parse("(float[n] x, float[k] other) => (y)", f'{constants(m=12)} y = Loop (m, "", x) <body = {body}>')
    check(model, {"x": ramp(2), "other": ramp(5)}, dims={"n": (1, 9), "k": (1, 9)})


def test_nested_control_flow_reads_outer_values():
    inner = """c (int64 j, bool on2, float[1] s2) => (go2, next2) {
        go2 = Identity (on2)
        odd = Less (j, four)
        row = Unsqueeze (i, at0)
        end = Add (row, at1)
        piece = Slice (x, row, end)
        next2 = If (odd) <then_branch = t () => (a) { a = Add (s2, piece) }, else_branch = e () => (b) { b = Neg (s2) }>
    }"""
    outer = f"""b (int64 i, bool on, float[1] state) => (go, next, seen) {{
        go = Identity (on)
        next = Loop (i, "", state) <body = {inner}>
        seen = Identity (next)
    }}"""
    body = f'{NUMBERS} m = Size (x) first = ReduceSum (x) y, z = Loop (m, "", first) <body = {outer}>'
    check(parse("(float[10] x) => (y, z)", body), {"x": ramp(10)})


SCAN = """b (float[2] state, float[2] p, float[2] q) => (next, seen) {
    product = Mul (state, p)
    next = Add (product, q)
    seen = Neg (next)
}"""


@pytest.mark.parametrize("length", [3, 11, (1, 11)])
def test_scan_with_axes_and_directions(length):
    forms = "scan_input_axes = [0, -1], scan_input_directions = [1, 0], scan_output_axes = [1]"
    call = f"y, z = Scan (s, a, b) <body = {SCAN}, num_scan_inputs = 2, {forms}, scan_output_directions = [1]>"
    model = parse("(float[2] s, float[n, 2] a, float[2, n] b) => (y, z)", call)
    feeds = [{"s": ramp(2), "a": ramp(n, 2) / 20, "b": ramp(2, n)} for n in np.atleast_1d(length)]
    check(model, feeds, dims={"n": length})


@pytest.mark.parametrize("length", [3, 10])
def test_scan_of_opset_8_with_lengths(length):
    call = f"y, z = Scan (lengths, s, a, b) <body = {SCAN}, num_scan_inputs = 2, directions = [1, 0]>"
    model = parse("(int64[2] lengths, float[2, 2] s, float[2, n, 2] a, float[2, n, 2] b) => (y, z)", call)
    model.opset_import[0].version = 8
    for output in model.graph.node[0].attribute[0].g.output:
        output.CopyFrom(onnx.helper.make_tensor_value_info(output.name, 1, [2]))
    data = ramp(2, length, 2)
    check(model, {"lengths": np.int64([2, length]), "s": ramp(2, 2), "a": data / 40, "b": data}, dims={"n": length})


def test_a_sequence_built_in_a_loop():
    body = """b (int64 i, bool on, seq(float[]) items) => (go, more) {
        go = Identity (on)
        piece = SequenceAt (rows, i)
        more = SequenceInsert (items, piece, zero)
    }"""
    text = f"""{NUMBERS}
        rows = SplitToSequence <keepdims = 0> (x)
        m = SequenceLength (rows)
        none = SequenceEmpty ()
        all = Loop (m, "", none) <body = {body}>
        most = SequenceErase (all)
        y = ConcatFromSequence <axis = -1, new_axis = 1> (most)
    """
    check(parse("(float[10, n] x) => (y)", text), [{"x": ramp(10, n)} for n in (1, 4)], dims={"n": (1, 4)})
