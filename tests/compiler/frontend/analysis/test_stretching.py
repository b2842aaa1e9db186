"""Broadcasting of sizes that are 1 in some runs only."""

import itertools

import numpy as np
import pytest

from support.compiling import compiled
from support.oracle import check, session
from support.sketch import Sketch
from support.text_models import constants, parse, ramp
from vkplan import InputError

PAIRS = [(5, 5), (7, 1), (1, 6), (1, 1), (0, 1), (1, 0), (0, 0)]


@pytest.mark.parametrize("low", [0, 1])
@pytest.mark.parametrize("shapes", [(["t", 6], ["m", 6]), ([3, "t"], ["m"]), (["t", 2, "m"], ["m", 1, "t"])])
@pytest.mark.parametrize("operator", ["Sub", "Max", "Greater", "Sum"])
def test_either_operand_may_be_the_one_that_stretches(operator, shapes, low):
    sketch = Sketch()
    sketch.output(operator, *(sketch.input(*shape) for shape in shapes))
    sketch.check(dict(zip("tm", zip(*(pair for pair in PAIRS if min(pair) >= low), strict=True), strict=True)))


def test_three_operands_stretch_in_every_combination():
    sketch = Sketch()
    sketch.output("Where", sketch.input("a", dtype=np.bool_), sketch.input("b"), sketch.input("c"))
    sketch.check(dict(zip("abc", zip(*itertools.product((1, 9), repeat=3), strict=True), strict=True)))


@pytest.mark.parametrize("operator", ["MatMul", "Einsum", "Expand", "PRelu", "Gemm", "LayerNormalization"])
def test_operators_that_broadcast_on_the_way(operator):
    sketch, sizes = Sketch(), {"t": (5, 7, 1), "m": (5, 1, 1)}
    if operator in ("MatMul", "Einsum"):
        equation = {"equation": "...ij,...jk->...ik"} if operator == "Einsum" else {}
        sketch.output(operator, sketch.input("t", 5, 8), sketch.input("m", 8, 6), **equation)
    elif operator == "Expand":
        sketch.output(operator, sketch.input("m", 2), sketch.add("Shape", sketch.input("t", 1)))
    elif operator == "Gemm":
        sketch.output(operator, sketch.input("t", 4), sketch.input(4, 3), sketch.input("m", 3))
    else:
        sketch.output(operator, sketch.input(2, "t", 3), sketch.input("m", 3))
    sketch.check(sizes)


def test_a_count_from_the_data_stretches():
    model = parse(
        "(float[3] x, bool[3] m, bool[3] k) => (y, z)",
        "p = Compress (x, m) q = Compress (x, k) y = Sub (x, p) z = Mul (p, q)",
    )
    masks = [np.array(mask, bool) for mask in ([1, 1, 1], [0, 1, 0])]
    check(model, [{"x": ramp(3) + 1, "m": m, "k": k} for m in masks for k in masks])


def test_sizes_that_differ_and_are_not_one_are_still_refused():
    model = parse("(float[t] x, float[m] z) => (y)", "y = Add (x, z)")
    with session(model, dims={"t": (1, 9), "m": (1, 9)}) as opened, pytest.raises(InputError, match="cannot broadcast"):
        opened.run({"x": ramp(3), "z": ramp(2)})


def test_sizes_that_are_equal_by_different_routes_still_fuse():
    body = f"""{constants(start=[0], end=[2**40], axis=[0], two=[2], back=[-2], last=[-1], first=[-(2**40)])}
        a = Slice (x, start, end, axis, two) b = Slice (x, last, first, axis, back) p = MatMul (a, w) y = Add (p, b)"""
    assert len(compiled(parse("(float[n, 16] x, float[16, 16] w) => (y)", body), dims={"n": (1, 64)}).graph) == 1


def test_scores_that_could_never_stretch_to_their_mask_are_still_fused():
    """If they did, they would not fit the values."""
    body = """k = Concat <axis = 1> (past, q) t = Transpose <perm = [0, 2, 1]> (k) s = MatMul (q, t)
        masked = Add (s, mask) p = Softmax (masked) y = MatMul (p, k)"""
    model = parse("(float[2, new, 64] q, float[2, old, 64] past, float[total] mask) => (y)", body)
    dims = {"new": (1, 128), "old": (0, 4096), "total": (1, 4224)}
    assert "attention" in compiled(model, dims=dims, precision="fp16").kernels
    sizes = [(1, 0, 1), (2, 3, 5), (2, 3, 1)]
    feeds = [{"q": ramp(2, a, 64) / 999, "past": ramp(2, b, 64) / 999, "mask": ramp(c)} for a, b, c in sizes]
    check(model, feeds, dims={"new": (1, 4), "old": (0, 4), "total": (1, 8)})


@pytest.mark.parametrize("operator", ["Scan", "Loop"])
def test_a_state_may_meet_a_size_of_another_name(operator):
    call = {
        "Scan": """Scan (s, x) <num_scan_inputs = 1, body = b (float[] old, float[] row) => (new)
            { new = Add (old, row) }>""",
        "Loop": """Loop (m, "", s) <body = b (int64 i, bool on, float[] old) => (go, new)
            { go = Identity (on) row = Gather (x, i) new = Add (old, row) }>""",
    }[operator]
    model = parse("(float[a] s, float[n, b] x) => (y)", f"m = Shape <end = 1> (x) y = {call}")
    sizes = [(3, 3), (3, 1), *[(1, 3)] * (operator == "Loop")]
    check(model, [{"s": ramp(a), "x": ramp(4, b)} for a, b in sizes], dims={"a": (1, 3), "b": (1, 4), "n": (1, 9)})
