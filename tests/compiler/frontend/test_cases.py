"""Tensors whose rank differs from run to run."""

import numpy as np
import pytest

import vkplan
from support.compiling import compiled
from support.oracle import check, graph_of, session
from support.text_models import constants, count, parse, ramp
from vkplan.compiler.ir.control import When

NUMBERS = constants(zero=0, one=1, at0=[0], at1=[1], any_length=[-1], column=[-1, 1])
HITS = [{"x": np.float32(x)} for x in ([1, 0, 2], [0, 0, 0], [0, 5, 0], [3, 4, 5])]
SQUEEZED = f"{NUMBERS} hits = NonZero (x) i = Squeeze (hits) v = Gather (x, i)"


@pytest.mark.parametrize(
    "rest",
    [
        "y = Reshape (v, column)",
        "y = Neg (v)",
        "y = Shape (v)",
        "y = ReduceSum <keepdims = 0> (v)",
        "w = Mul (v, v) s = Shape (i) t = Concat <axis = 0> (s, any_length) u = Unsqueeze (w, at0) y = Reshape (v, s)",
        "u = Unsqueeze (v, at0) s = Shape (u) r = Size (s) last = Sub (r, at1) y = ReduceSum (u, last)",
        "y = SequenceConstruct (v, x)",
    ],
)
def test_a_detector_works_with_exactly_one_hit(rest):
    check(parse("(float[3] x) => (y)", f"{SQUEEZED} {rest}"), HITS)


def test_every_combination_of_ranged_ones_is_squeezed():
    model = parse("(float[a, 1, b, 2, c] x) => (y)", "s = Squeeze (x) y = Softmax (s)")
    feeds = [{"x": ramp(a, 1, b, 2, c) / 9} for a in (1, 2) for b in (1, 3) for c in (1, 4)]
    check(model, feeds, dims={"a": (1, 2), "b": (1, 3), "c": (1, 4)})


def test_a_range_without_one_needs_no_cases():
    model = parse("(float[n, 1] x) => (y)", "y = Squeeze (x)")
    assert count(graph_of(model, dims={"n": (2, 9)}), When) == 0
    assert count(graph_of(model, dims={"n": (1, 9)}), When) == 2


def test_a_case_that_is_invalid_fails_only_its_own_runs():
    model = parse("(float[n, 3] x) => (y)", "s = Squeeze (x) y = Transpose <perm = [1, 0]> (s)")
    with session(model, dims={"n": (1, 4)}) as opened:
        assert opened.run({"x": ramp(2, 3)})["y"].shape == (3, 2)
        with pytest.raises(vkplan.InputError, match=r"n == 1.*not a permutation"):
            opened.run({"x": ramp(1, 3)})


def test_independent_squeezes_add_up_and_do_not_multiply():
    def plan_for(classes):
        each = "k# = Constant <value_float = #.0> () m# = Equal (x, k#) h# = NonZero (m#) i# = Squeeze (h#) "
        later = "g# = Gather (x, i#) r# = Reshape (g#, any_length) "
        body = "".join(part.replace("#", str(n)) for part in (each, later) for n in range(classes))
        return parse(
            "(float[6] x) => (y)",
            f"{NUMBERS} {body} y = Concat <axis = 0> ({', '.join(f'r{n}' for n in range(classes))})",
        )

    check(plan_for(4), [{"x": np.float32(x)} for x in ([0, 1, 1, 3, 3, 3], [2, 0, 1, 3, 9, 9])])
    assert len(compiled(plan_for(16)).kernels) <= 4 * len(compiled(plan_for(4)).kernels)


def test_many_squeezes_into_one_node():
    names = [f"s{n}" for n in range(8)]
    body = "".join(f"{name} = Squeeze (x{name}) " for name in names) + f"y = Concat <axis = -1> ({', '.join(names)})"
    model = parse(f"({', '.join(f'float[n{name}, 2] x{name}' for name in names)}) => (y)", body)
    feeds = [{f"x{name}": ramp(n, 2) for name in names} for n in (1, 3)]
    check(model, feeds, dims={f"n{name}": (1, 3) for name in names})


def test_the_nodes_of_one_case_fuse():
    model = parse("(float[n, 8] x) => (y)", "s = Squeeze (x) a = Tanh (s) b = Neg (a) c = Mul (b, s) y = Exp (c)")
    assert len(compiled(model, dims={"n": (1, 4)}).kernels) == 3  # one for each case, and one that chooses


def choice(then, otherwise, condition, rest, inputs="float[n] x, bool c"):
    branches = f"then_branch = t () => (a) {{ {then} }}, else_branch = e () => (b) {{ {otherwise} }}"
    return parse(f"({inputs}) => (y)", f"{NUMBERS} {condition} z = If (test) <{branches}> {rest}")


EVERY_WAY = [{"x": ramp(n) + 1, "c": np.array(c)} for n in (1, 3) for c in (True, False)]


@pytest.mark.parametrize("condition", ["test = Identity (c)", "n = Size (x) test = Equal (n, one)"])
@pytest.mark.parametrize(
    ("then", "otherwise", "rest"),
    [
        ("a = Unsqueeze (x, at0)", "b = Neg (x)", "y = Exp (z)"),
        ("a = ReduceSum <keepdims = 0> (x)", "m = Cast <to = 9> (x) b = Compress (x, m)", "y = Add (z, x)"),
        ("a = Identity (column)", "b = Identity (any_length)", "y = Reshape (x, z)"),
        ("a = Squeeze (x)", "b = Neg (x)", "y = Reshape (z, column)"),
        ("u = Unsqueeze (x, at0) a = SequenceConstruct (x, u)", "b = SequenceConstruct (x)", "y = Identity (z)"),
    ],
)
def test_branches_may_differ_in_rank(then, otherwise, condition, rest):
    check(choice(then, otherwise, condition, rest), EVERY_WAY, dims={"n": (1, 3)})


def test_an_optional_may_be_empty_in_some_runs():
    sides = "a = Optional (x)", "b = Optional <type = float[]> ()"
    check(choice(*sides, "test = Identity (c)", "y = OptionalHasElement (z)"), EVERY_WAY, dims={"n": (1, 3)})


def test_a_branch_says_what_to_pin_if_a_later_node_needs_one_size():
    sides = "a = Concat <axis = 0> (x, x) w = Unsqueeze (x, at0)", "b = Identity (x) w = Identity (x)"
    branches = f"then_branch = t () => (a, w) {{ {sides[0]} }}, else_branch = e () => (b, w) {{ {sides[1]} }}"
    model = parse(
        "(int64[1] x, float[2, 2] d, bool c) => (y, v)", f"{NUMBERS} z, v = If (c) <{branches}> y = Reshape (d, z)"
    )
    with pytest.raises(vkplan.ModelError, match=r"constants=\{'c': "):
        graph_of(model, dims={"x": (1, 4)})


@pytest.mark.parametrize("trips", [3, 40, "m"])
def test_a_loop_whose_state_loses_its_axis_when_one_element_is_left(trips):
    body = """b (int64 i, bool on, float[] left) => (go, next, seen) {
        flat = Reshape (left, any_length) least = ReduceMin (flat) seen = ReduceSum <keepdims = 0> (left)
        kept = Greater (flat, least) places = NonZero (kept) place = Squeeze (places) next = Gather (flat, place)
        n = Size (next) go = Greater (n, zero)
    }"""
    before = NUMBERS + ("m = Size (x)" if trips == "m" else constants(m=trips))
    model = parse("(float[k] x, bool c) => (y, sums)", f"{before} y, sums = Loop (m, c, x) <body = {body}>")
    check(model, [{"x": ramp(k), "c": np.array(True)} for k in (1, 2, 4, 6)], dims={"k": (1, 6)})


def test_an_output_of_varying_rank_survives_the_file_and_reaches_out():
    plan = vkplan.compile(parse("(float[3] x) => (y)", f"{SQUEEZED} y = Neg (v)"))
    with vkplan.load(vkplan.Plan.from_bytes(plan.to_bytes())) as opened:
        scalar = np.zeros((), np.float32)
        opened.run(HITS[2], out={"y": scalar})
        assert scalar == -5
        assert opened.run(HITS[2], on_device=["y"])["y"].shape == ()
        assert opened.run(HITS[0], on_device=["y"])["y"].numpy().tolist() == [-1, -2]
