"""Sequences whose length, or a position in which, only the run can tell."""

import numpy as np
import pytest

import vkplan
from support.oracle import check, graph_of, run, session
from support.text_models import constants, count, parse, ramp
from vkplan.compiler.ir.control import Loop
from vkplan.compiler.ir.nodes import Bind

NUMBERS = constants(zero=0, one=1, two=2, back=-1, at0=[0], at1=[1], limit=4.5)
ROWS = [{"x": ramp(n, 2)} for n in (1, 2, 6, 5)]
DIMS = {"n": (1, 6)}

PIECES = {
    "a row": "piece = Slice (x, from, to)",
    "all rows so far": "piece = Slice (x, at0, to)",
    "what the data selects": """row = Gather (x, i) big = Greater (row, limit) c = Compress (row, big)
        piece = Unsqueeze (c, at1)""",
}
CHANGES = {
    "append": "out = SequenceInsert (items, piece)",
    "append twice": "once = SequenceInsert (items, piece) minus = Neg (piece) out = SequenceInsert (once, minus)",
    "insert first": "out = SequenceInsert (items, piece, zero)",
    "insert in the middle": "at = Div (i, two) out = SequenceInsert (items, piece, at)",
    "append at times": """odd = Mod (i, two) even = Equal (odd, zero) out = If (even) <
        then_branch = t () => (a) { a = SequenceInsert (items, piece) },
        else_branch = e () => (b) { b = Identity (items) }>""",
    "append in an inner loop": """again = Add (i, one) out = Loop (again, "", items) <
        body = inner (int64 j, bool on2, seq(float[]) more) => (go2, most)
        { go2 = Identity (on2) most = SequenceInsert (more, piece) }>""",
    "read the last": """longer = SequenceInsert (items, piece) last = SequenceAt (longer, back) minus = Neg (last)
        longest = SequenceInsert (longer, minus) out = SequenceErase (longest, zero)""",
}


def building(
    change, piece="a row", rest="y = ConcatFromSequence <axis = 0> (all)", start="SequenceEmpty ()", trips=None
):
    body = f"""b (int64 i, bool on, seq(float[]) items) => (go, out) {{
        go = Identity (on) from = Unsqueeze (i, at0) to = Add (from, at1) {PIECES[piece]} {CHANGES[change]} }}"""
    trips = trips or "m = Shape <end = 1> (x)"
    return parse(
        "(float[n, 2] x) => (y)", f'{NUMBERS} {trips} none = {start} all = Loop (m, "", none) <body = {body}> {rest}'
    )


@pytest.mark.parametrize("piece", PIECES)
@pytest.mark.parametrize("change", CHANGES)
def test_a_loop_builds_a_sequence_for_as_long_as_a_size_says(change, piece):
    check(building(change, piece), ROWS, dims=DIMS)


@pytest.mark.parametrize(
    "rest",
    [
        "y = ConcatFromSequence <axis = -1> (all)",
        "y = ConcatFromSequence <axis = 1, new_axis = 1> (all)",
        "y = SequenceLength (all)",
        "y = SequenceAt (all, back)",
        "y = SequenceErase (all, zero)",
        "y = SequenceInsert (all, x, one)",
        "y = SequenceMap (all, x) <body = f (float[] a, float[] whole) => (float[] sum) { sum = Add (a, whole) }>",
        "y = Identity (all)",
    ],
)
def test_what_can_be_done_with_it(rest):
    check(building("append", rest=rest), ROWS, dims=DIMS)


@pytest.mark.parametrize("change", ["append", "insert first"])
def test_it_may_start_with_tensors_and_be_an_output(change):
    model = building(change, "all rows so far", "y = Identity (all)", "SequenceConstruct (x, x)")
    check(model, ROWS, dims=DIMS)
    found = vkplan.InferenceSession(model).run(None, ROWS[1])
    assert [each.shape[0] for each in found[0]] == ([2, 2, 1, 2] if change == "append" else [2, 1, 2, 2])


@pytest.mark.parametrize("change", ["append", "insert first"])
def test_the_data_may_decide_the_trips_and_make_them_none(change):
    trips = "big = Greater (x, limit) places = NonZero (big) found = Shape <start = 1> (places) m = Div (found, two)"
    check(building(change, rest="y = Identity (all)", trips=trips), ROWS, dims=DIMS)


def test_appending_needs_no_wait_for_the_device():
    graph = graph_of(building("append"), dims=DIMS)
    assert count(graph, Loop) == 1 and not any(count(region, Bind) for region in graph.nested())


def test_tensors_that_cannot_be_joined_fail_the_run():
    model = building("append", "all rows so far", "y = ConcatFromSequence <axis = 1> (all)")
    with session(model, dims=DIMS) as opened:
        assert opened.run(ROWS[0])["y"].shape == (1, 2)
        with pytest.raises(vkplan.InputError, match="differ in shape"):
            opened.run(ROWS[1])


@pytest.mark.parametrize("split", ["<keepdims = 0> (x)", "<axis = 0> (x)", "(x, two)"])
@pytest.mark.parametrize(
    "rest", ["y = Identity (all)", "y = ConcatFromSequence <axis = 0> (all)", "y = SequenceAt (all, back)"]
)
def test_a_ranged_axis_splits_into_a_sequence(split, rest):
    check(parse("(float[n, 2] x) => (y)", f"{NUMBERS} all = SplitToSequence {split} {rest}"), ROWS, dims=DIMS)


def test_the_data_may_choose_a_position():
    model = parse(
        "(float[2] a, float[3] b, int64 at) => (y)", "all = SequenceConstruct (a, b, a) y = SequenceAt (all, at)"
    )
    feeds = [{"a": ramp(2), "b": ramp(3) + 5, "at": np.array(at)} for at in (0, 1, -1, -2, 3)]
    check(model, feeds[:-1])
    with pytest.raises(vkplan.InputError, match="position in the sequence is out of range"):
        run(model, feeds[-1])


def test_a_position_among_several_ranks_has_to_be_pinned():
    model = parse(
        "(float[2] a, float[3, 1] b, int64 at) => (y)", "all = SequenceConstruct (a, b) y = SequenceAt (all, at)"
    )
    with pytest.raises(vkplan.ModelError, match=r"constants=\{'at': "):
        graph_of(model)
