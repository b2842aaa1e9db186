"""Shape arithmetic, and sizes that depend on the data."""

import re

import numpy as np
import pytest

from support.oracle import check, graph_of, run, session
from support.text_models import constants, count, parse, ramp
from vkplan import InputError, ModelError
from vkplan.compiler.ir.nodes import Bind, Require
from vkplan.compiler.passes.fold_constants import fold_constants
from vkplan.compiler.passes.options import Options
from vkplan.runtime.format.target import Target


def test_shape_arithmetic_leaves_nothing_behind():
    body = """
        s = Shape (x)
        b = Gather (s, zero)
        b1 = Unsqueeze (b, at0)
        n = Slice (s, at1, at2)
        heads = Concat <axis = 0> (b1, n, two, rest)
        split = Reshape (x, heads)
        every = ReduceProd (s)
        flat = Reshape (split, every)
        y = Reshape (flat, s)
    """
    body = constants(zero=0, at0=[0], at1=[1], at2=[2], two=[2], rest=[-1]) + body
    model, dims = parse("(float[b, n, 6] x) => (float[b, n, 6] y)", body), {"b": (1, 3), "n": (1, 9)}
    graph = graph_of(model, dims=dims)
    assert graph.outputs[0].shape == graph.inputs[0].shape
    assert all(value.dtype.name == "float32" for node in graph for value in node.outputs)
    assert count(graph, Bind | Require) == 0
    check(model, [{"x": ramp(1, 1, 6)}, {"x": ramp(3, 7, 6)}], dims=dims)


# Each gives `size` from the vector `s`, which is [n], or from `f`, the same as a float.
FORMULAS = {
    "half": constants(k=0.5) + "p = Mul (f, k) q = Floor (p) size = Cast <to = 7> (q)",
    "third up": constants(k=3.0) + "p = Div (f, k) q = Ceil (p) size = Cast <to = 7> (q)",
    "inexact scale": constants(k=0.2) + "p = Mul (f, k) size = Cast <to = 7> (p)",
    "negative quotient": constants(a=20, b=3) + "p = Sub (s, a) q = Div (p, b) size = Abs (q)",
    "padding": constants(k=8) + "p = Neg (s) size = Mod (p, k)",
    "signed remainder": constants(a=20, b=-7) + "p = Sub (s, a) q = Mod <fmod = 1> (p, b) size = Add (q, a)",
    "choice": constants(k=9) + "p = Greater (s, k) size = Where (p, k, s)",
    "through int32": "p = Cast <to = 6> (s) q = Add (p, p) size = Cast <to = 7> (q)",
    "running sum": constants(k=0, a=[1], b=[2])
    + "p = Concat <axis = 0> (s, s) q = CumSum (p, k) size = Slice (q, a, b)",
    "scattered": constants(k=[0], a=[5]) + "size = ScatterElements (a, k, s)",
}
INEXPRESSIBLE = {
    # In float32, 100 * 0.53 falls short of 53.
    "rounding that no ratio follows": constants(k=0.53) + "p = Mul (f, k) size = Cast <to = 7> (p)",
    "root": constants(k=0.5) + "o = Add (f, k) p = Sqrt (o) size = Cast <to = 7> (p)",
    "wrapping": constants(k=20) + "o = Mul (s, k) p = Cast <to = 2> (o) size = Cast <to = 7> (p)",
}


@pytest.mark.parametrize("name", [*FORMULAS, *INEXPRESSIBLE])
def test_a_size_is_a_formula_only_if_that_is_exact(name):
    body = f"s = Shape (x) f = Cast <to = 1> (s) {(FORMULAS | INEXPRESSIBLE)[name]} y = ConstantOfShape (size)"
    model, dims = parse("(float[n] x) => (float[m] y)", body), {"n": (0, 120)}
    assert count(graph_of(model, dims=dims), Bind) == (name in INEXPRESSIBLE)
    check(model, [{"x": ramp(n)} for n in range(121)], dims=dims)


def test_a_fixed_axis_of_a_ranged_shape_is_a_constant():
    body = (
        constants(a=[1], b=[2]) + "s = Shape (x) width = Slice (s, a, b) axis = Sub (width, b) y = ReduceSum (x, axis)"
    )
    check(parse("(float[n, 3] x) => (float[n, 1] y)", body), {"x": ramp(5, 3)}, dims={"n": (1, 9)})


def test_an_axis_that_varies_says_what_to_fix():
    model = parse("(float[n] x) => (float[1] y)", "s = Shape (x) y = ReduceSum (x, s)")
    with pytest.raises(ModelError, match="give one size for n with dims or shapes"):
        graph_of(model, dims={"n": (1, 9)})


TOTAL = parse(
    "(float[n] x) => (float[a] y, float[b] z)",
    constants(one=1, three=3)
    + """
    sum = ReduceSum (x)
    total = Cast <to = 7> (sum)
    more = Add (total, one)
    triple = Mul (total, three)
    again = Sub (more, one)
    p = ConstantOfShape (again)
    q = ConstantOfShape (total)
    y = Add (p, q)
    z = ConstantOfShape (triple)
    """,
)


def test_the_error_gives_the_option_that_mends_it():
    with pytest.raises(ModelError, match=r"depends on the data; give its range with dims=\{'total': \(0, N\)\}$"):
        graph_of(TOTAL, dims={"n": (1, 9)})
    with pytest.raises(
        ModelError, match=re.escape("pin it with constants={'x': ...}, or give its range with dims={'total': (0, N)}")
    ):
        graph_of(TOTAL, dims={"n": 2})


def test_one_bound_serves_every_size_that_follows_from_it():
    dims = {"n": (1, 9), "total": (0, 10)}
    graph = graph_of(TOTAL, dims=dims)
    assert (count(graph, Bind), count(graph, Require)) == (1, 0)
    check(TOTAL, [{"x": ramp(n)} for n in (1, 3, 5)], dims=dims)


def test_overflow_raises_and_never_truncates():
    with session(TOTAL, dims={"n": 1, "total": (0, 10)}) as opened:
        for total in (11, -1, 2**32):
            with pytest.raises(InputError, match="'total' is not from 0 to 10"):
                opened.run({"x": np.float32([total])})
        assert opened.run({"x": np.float32([10])})["z"].shape == (30,)


@pytest.mark.parametrize(
    ("body", "most"),
    [
        (constants(k=0.0) + "p = Greater (x, k) q = Cast <to = 7> (p) size = ReduceSum (q)", 5),
        (constants(a=0, b=7) + "p = ReduceMax (x) q = Cast <to = 7> (p) size = Clip (q, a, b)", 7),
        ("size = ArgMax (x)", 5),
    ],
)
def test_a_capacity_is_derived(body, most):
    model = parse("(float[5] x) => (float[m] y)", f"{body} y = ConstantOfShape (size)")
    assert 4 <= graph_of(model).outputs[0].capacity <= most
    check(model, [{"x": np.float32(x)} for x in ([0] * 5, [1, 2, 3, 4, 9], [1, 3, 0, 0, 0])])


def test_repeats_of_one_count_share_a_symbol_but_others_do_not():
    body = """
        big = Greater (x, one)
        copy = Identity (big)
        also = Greater (x, same)
        bigger = Greater (x, two)
        a = NonZero (copy)
        b = NonZero (also)
        y = Add (a, b)
        z = NonZero (bigger)
    """
    model = parse("(float[5] x) => (int64[1, a] y, int64[1, b] z)", constants(one=1.0, same=1.0, two=2.0) + body)
    graph = graph_of(model)
    assert (count(graph, Bind), count(graph, Require)) == (2, 0)
    check(model, {"x": ramp(5)})


def test_a_bound_size_does_not_take_an_inputs_name():
    model = parse("(float[y] x) => (int64[1, m] y)", "y = NonZero (x)")
    check(model, [{"x": ramp(n)} for n in (1, 6)], dims={"y": (0, 6)})


def test_only_what_a_lowering_asks_for_is_folded():
    body = (
        constants(w=[1, 2, 3], k=2.0, a=[3])
        + "f = Cast <to = 1> (w) g = Mul (f, k) s = Abs (a) p = Reshape (x, s) y = Add (p, g)"
    )
    graph = graph_of(parse("(float[1, 3] x) => (float[3] y)", body))
    assert {value.name: value.data for node in graph for value in node.outputs}["g"] is None


@pytest.mark.parametrize("operands", ["first, other", "other, first"])
def test_a_slice_of_at_most_one_element_broadcasts(operands):
    nodes = f"{constants(at0=[0], at1=[1])} first = Slice (x, at0, at1) y = Sub ({operands})"
    model, dims = parse("(float[n] x, float[k] other) => (y)", nodes), {"n": (0, 5), "k": (0, 5)}
    check(model, [{"x": ramp(n) + 7, "other": ramp(k)} for n, k in ((3, 4), (1, 1), (5, 0), (0, 0))], dims=dims)
    with pytest.raises(InputError, match="cannot broadcast"):
        run(model, {"x": ramp(0), "other": ramp(4)}, dims=dims)


@pytest.mark.parametrize(("axis", "is_constant"), [(0, False), (1, True)])
def test_a_scale_from_a_fixed_axis_is_constant_though_another_axis_varies(axis, is_constant):
    body = constants(axis=[axis]) + "s = Shape (x) d = Gather (s, axis) f = Cast <to = 1> (d) r = Sqrt (f)"
    body += "y = Div (x, r)"
    model, dims = parse("(float[n, 9] x) => (float[n, 9] y)", body), {"n": (1, 5)}
    check(model, [{"x": ramp(n, 9)} for n in (1, 4)], dims=dims)
    fold_constants(graph := graph_of(model, dims=dims), Options(Target()))
    assert any(value.name == "r" for node in graph for value in node.outputs) != is_constant
