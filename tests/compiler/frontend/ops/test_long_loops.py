"""A long loop stays a loop, and one that has to be unrolled past a limit is refused before the work is done."""

import numpy as np
import pytest

from support.compiling import compiled
from support.oracle import check, graph_of
from support.text_models import constants, count, parse, ramp
from vkplan import ModelError
from vkplan.compiler.frontend.scope import Scope
from vkplan.compiler.ir.control import Loop

NUMBERS = constants(zero=0, one=1, at0=[0], at1=[1], unit=1.0)
X = {"x": ramp(2) + 1}

GROW = "out# = Concat <axis = 0> (IN, x)"
APPEND = "out# = SequenceInsert (IN, x)"
BY_ITERATION = "k# = Min (i#, at0) out# = ReduceMax (IN, k#)"  # the iteration chooses an axis


def nested(trips, step, before="start = Identity (x)", state="float[]", after="y = Identity (end)"):
    """`step` makes out# from IN, at each level #."""

    def level(depth, source, result):
        inner = level(depth + 1, f"s{depth}", f"r{depth}") if depth + 1 < len(trips) else ""
        work = step.replace("IN", "r#" if inner else "s#")
        own = f"b# (int64 i#, bool on#, {state} s#) => (go#, out#) {{ go# = Identity (on#) {inner} {work} }}"
        text = f'{constants(**{"m#": trips[depth]})} {result} = Loop (m#, "", {source}) <body = {own}>'
        return text.replace("#", str(depth))

    return parse("(float[2] x) => (y)", f"{NUMBERS} {before} {level(0, 'start', 'end')} {after}")


def listing(trips, after="y = ConcatFromSequence <axis = 0> (end)"):
    return nested(trips, APPEND, "start = SequenceEmpty ()", "seq(float[])", after)


@pytest.mark.parametrize(
    "step",
    [
        GROW,
        "to# = Add (i#, at1) r# = Range (zero, i#, one) f# = Cast <to = 1> (r#) out# = Concat <axis = 0> (x, f#)",
        "t# = ReduceSum <keepdims = 0> (IN) out# = Sin (t#)",
        "r# = Range (zero, i#, one) f# = Cast <to = 1> (r#) out# = Concat <axis = 0> (IN, f#)",
    ],
    ids=["grows", "is replaced", "loses its axis", "grows ever faster"],
)
def test_a_state_that_changes_does_not_unroll_a_long_loop(step):
    check(nested([40], step), X)
    assert len(compiled(nested([501], step)).kernels) == len(compiled(nested([40], step)).kernels)


def test_a_steady_growth_keeps_its_exact_size():
    assert graph_of(nested([501], GROW)).outputs[0].shape == (1004,)


def test_a_loop_is_unrolled_after_all_if_a_later_node_needs_its_exact_size():
    step = "both# = Concat <axis = 0> (IN, IN) out# = Slice (both#, at0, most)"
    before, after = (
        constants(most=[3]) + "start = Identity (x)",
        "s = Shape (end) o = ConstantOfShape <value = int64[1] {1}> (s)",
    )
    model = nested([40], step, before, after=f"{after} first = ReduceSum (end) y = Reshape (first, o)")
    assert count(graph_of(model), Loop) == 0
    assert check(model, X)["y"].shape == (1, 1, 1)


def writing_at_a_counter(limit):
    """`while i < n: table[i : i + 1] = ...`, with the counter as a state that goes through floats."""
    body = """b (int64 unused, bool on, int64[1] i, int64[1] n, float[k] table) => (go, next, same, written) {
        f = Cast <to = 1> (i) g = Add (f, unit) next = Cast <to = 7> (g) same = Add (n, zero) go = Less (next, n)
        first = Squeeze (i) last = Squeeze (next) places = Range (first, last, one)
        old = Slice (table, i, next) sum = ReduceSum (table) mean = Mul (sum, small) new = Add (old, mean)
        written = ScatterElements (table, places, new)
    }"""
    before = f"{NUMBERS} {constants(ever=2**63 - 1, limit=[limit], small=0.001)} yes = Less (zero, one)"
    return parse(f"(float[{limit}] x) => (y)", f"{before} i2, n2, y = Loop (ever, yes, at0, limit, x) <body = {body}>")


def test_a_counter_among_the_states_gives_the_trips_and_the_sizes():
    model = writing_at_a_counter(50)
    assert count(graph_of(model), Loop) == 1
    check(model, {"x": ramp(50)})


@pytest.mark.parametrize("trips", [[40], [3, 40], [8, 8, 8]])
def test_long_and_nested_loops_append(trips):
    check(listing(trips), X)
    assert count(graph_of(listing(trips)), Loop) >= 1


def test_a_long_list_is_cheap_unless_it_is_an_output():
    assert len(compiled(listing([5000])).kernels) < 8
    with pytest.raises(ModelError, match=r"up to 5,000 tensors.*4,096"):
        graph_of(listing([5000], "y = Identity (end)"))


def test_only_the_innermost_of_many_short_loops_are_unrolled():
    step = "out# = Add (IN, x)"
    assert sum(count(region, Loop) for region in graph_of(nested([8] * 6, step)).nested()) == 4
    assert count(graph_of(nested([2] * 6, step)), Loop) == 0
    check(nested([7] * 4, step), X)
    check(nested([7] * 3, GROW), X)


def test_a_loop_that_needs_its_number_is_unrolled_around_others():
    check(nested([10, 9], BY_ITERATION), X)


@pytest.mark.parametrize(
    ("trips", "limit"), [([5000], "4,096 iterations"), ([8] * 6, "200,000"), ([500] * 2, "200,000")]
)
def test_a_limit_is_found_out_in_the_first_iterations(trips, limit, monkeypatch):
    lowered, lower = [], Scope._lower
    monkeypatch.setattr(Scope, "_lower", lambda scope, node: lower(scope, lowered.append(node) or node))
    with pytest.raises(ModelError, match=limit):
        graph_of(nested(trips, BY_ITERATION))
    assert len(lowered) < 5000


def test_a_scan_output_whose_size_each_iteration_works_out():
    body = """b (int64 i, bool on) => (go, seen) {
        go = Identity (on) big = Greater (x, unit) kept = Compress (x, big)
        f = Cast <to = 1> (i) seen = Add (kept, f) }"""
    model = parse("(float[4] x) => (y)", f'{NUMBERS} {constants(m=40)} y = Loop (m, "") <body = {body}>')
    assert count(graph_of(model), Loop) == 1
    check(model, [{"x": np.float32(x)} for x in ([0, 2, 3, 0], [5, 6, 7, 8])])


def test_a_list_of_several_ranks_is_built_by_unrolling():
    step = "u# = Unsqueeze (x, at0) l# = SequenceInsert (IN, x) out# = SequenceInsert (l#, u#)"
    check(nested([40], step, "start = SequenceEmpty ()", "seq(float[])", "y = SequenceAt (end, one)"), X)
