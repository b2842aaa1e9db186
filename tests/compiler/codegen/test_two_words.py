"""64-bit integers on a target that has none, against NumPy. Such a plan runs on any device."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator

from support import oracle
from support.integers import Columns, drawn, edges
from support.net import Net
from support.text_models import parse
from vkplan.compiler.ir.dtypes import BF16, BOOL, F16, F32, F64, I8, I16, I32, I64, INDEX, U8, U16, U32, U64
from vkplan.compiler.ir.expr import apply
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.scalar import OPERATIONS
from vkplan.runtime.device import open_device
from vkplan.runtime.format.target import FLOAT64, INT64, PORTABLE

UNARY = [Op.NEG, Op.ABS, Op.SIGN, Op.FLOOR, Op.CEIL, Op.TRUNC, Op.ROUND, Op.IS_NAN, Op.IS_INF]
SHIFTS = [Op.SHIFT_LEFT, Op.SHIFT_RIGHT]
OTHERS = (*SHIFTS, Op.MUL_HIGH, Op.EXACT_DIV, Op.MULTIPLY_ADD, Op.SATURATE)
BINARY = [op for op, each in OPERATIONS.items() if op not in OTHERS and "{1}" in str(each.glsl)]
wide = pytest.mark.parametrize("dtype", [I64, U64], ids=str)


def having(*features):
    if missing := set(features) - set(open_device().target.features):
        pytest.skip(f"the device lacks {missing}")
    return replace(PORTABLE, features=features)


def assert_as_numpy(columns, bodies, target=PORTABLE):
    for body, actual in zip(bodies, columns.run(bodies, target), strict=True):
        assert actual.tobytes() == (expected := columns.evaluate(body)).tobytes(), (
            f"{body} is wrong at {[each[actual != expected][:3] for each in columns.arrays]}"
        )


@wide
def test_every_operation(dtype):
    rng = np.random.default_rng(0)
    pairs = zip(np.meshgrid(edges(dtype), edges(dtype)), (drawn(rng, dtype, 20001) for _ in "ab"), strict=True)
    columns = Columns(*(np.concatenate([every.ravel(), rng.permutation(some)]) for every, some in pairs))
    a, b = columns.elements
    bodies = [apply(op, a) for op in UNARY] + [apply(op, a, b) for op in BINARY]
    assert {Op.DIV, Op.POW, Op.LE, Op.BIT_XOR} < set(BINARY)
    assert_as_numpy(columns, [*bodies, *(apply(op, a, b & 63) for op in SHIFTS)])


def near_ties(dtype, mantissa_bits):
    """Halfway between two floats, odd and even, and one to either side."""
    ties = [(1 << mantissa_bits) + odd << shift for odd in (1, 3, (1 << mantissa_bits) - 1) for shift in range(64)]
    numbers = [sign * (tie + step) % (1 << 64) for tie in ties for step in (-1, 0, 1) for sign in (1, -1)]
    return np.concatenate([np.array(numbers, np.uint64).astype(dtype.numpy), edges(dtype)])


@wide
def test_casts_from_two_words(dtype):
    columns = Columns(np.concatenate([near_ties(dtype, 24), drawn(np.random.default_rng(1), dtype, 2000)]))
    (x,) = columns.elements
    types = [BOOL, I8, U8, I16, U16, I32, U32, I64, U64, F16, F32]
    assert_as_numpy(columns, [*map(x.cast, types), x.cast(INDEX).cast(I32), x.bitcast(I64), x.bitcast(U64)])


@pytest.mark.parametrize("dtype", [I32, U32, I64, U64], ids=str)
def test_a_cast_to_bfloat16_rounds_once(dtype):
    """Not against NumPy, since some releases of ml_dtypes go through float32."""
    columns = Columns(numbers := near_ties(dtype, 8))
    steps = [1 << max(abs(number).bit_length() - 8, 0) for number in numbers.tolist()]
    expected = [round(Fraction(number, step)) * step for number, step in zip(numbers.tolist(), steps, strict=True)]
    (actual,) = columns.run([columns.elements[0].cast(BF16)], PORTABLE)
    assert actual.astype(float).tolist() == expected


def test_an_integer_that_goes_through_a_float_is_rounded():
    columns = Columns(np.int32([2**24 + 1, -(2**30) - 65, 7]))
    assert_as_numpy(columns, [columns.elements[0].cast(F32).cast(I32)])


def reals(dtype, real):
    """All that the integer type can hold, with fractions."""
    whole = np.concatenate([edges(dtype), drawn(np.random.default_rng(2), dtype, 2000)]).astype(real)
    x = np.concatenate([whole, whole / real(3), real([0.99, -0.99, -0.0, 1e-30])])
    return x[x < float(dtype.limits[1] + 1)]


@wide
def test_casts_to_two_words(dtype):
    x, rng = reals(dtype, np.float32), np.random.default_rng(3)
    integers = [drawn(rng, each, len(x)) for each in (I8, U8, I16, U16, I32, U32)]
    columns = Columns(x, np.clip(x, -6e4, 6e4).astype(np.float16), x > 5, *integers)
    assert_as_numpy(columns, [each.cast(dtype) for each in columns.elements])


@wide
def test_casts_on_a_device_that_has_fp64_alone(dtype):
    x = reals(dtype, np.float64)
    columns = Columns(x, np.resize(near_ties(dtype, 53), len(x)))
    real, whole = columns.elements
    bodies = [real.cast(dtype), real.bitcast(dtype), whole.cast(F64), (whole & ~(1 << 62) % (1 << 63)).bitcast(F64)]
    assert_as_numpy(columns, bodies, having(FLOAT64))


def test_every_template():
    net = Net(opset=22)
    data = drawn(net.rng, I64, 37 * 300).reshape(37, 300)
    x, small = net.given(data), net.given(data % 3 - 1)
    for operator in ("ReduceMin", "ReduceMax"):
        net.add(operator, x, np.int64([1]))
    net.add("ArgMax", x, axis=1)
    net.add("CumSum", x, np.array(1))
    net.add("TopK", x, np.int64([5]), outputs=2)
    net.add("MatMul", net.add("Transpose", x), small)
    net.add("Transpose", x)
    net.add("Unique", net.given(np.resize(edges(I64), 90)), outputs=4)
    # onnxruntime 1.30 misses the least and the greatest of such numbers.
    expected = ReferenceEvaluator(model := net.model()).run(None, net.feeds)
    actual = oracle.run(model, net.feeds, target="portable")
    oracle.assert_same(actual, dict(zip(actual, expected, strict=True)))


@pytest.mark.parametrize(("operator", "reference"), [("ReduceSum", np.sum), ("ReduceProd", np.prod)])
def test_sums_and_products_wrap(operator, reference):
    """onnxruntime takes these in fp64."""
    inputs = {"x": drawn(np.random.default_rng(4), I64, 3000).reshape(3, -1) | 1}
    actual = oracle.run(oracle.single(operator, inputs, {"axes": np.int64([1])}, keepdims=0), inputs, target="portable")
    np.testing.assert_array_equal(actual["y0"], reference(inputs["x"], axis=1))


def test_a_loop_counts_and_carries_two_words():
    body = """y = Loop (trips, go, x) <body = b (int64 i, bool c, int64 s) => (bool d, int64 t) {
        u = Add (s, s) t = Add (u, i) d = Less (t, most) }>"""
    model = parse("(int64 trips, bool go, int64 x, int64 most) => (y)", body)
    fixed = {"go": np.array(True), "x": np.array(2**31 - 1), "most": np.array(2**50)}
    oracle.check(model, [fixed | {"trips": np.array(trips)} for trips in (0, 3, 2**32 + 1)], target="portable")


COMBINERS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


@pytest.mark.parametrize("features", [(), (INT64,)], ids=["two words", "no atomics"])
@pytest.mark.parametrize("reduction", COMBINERS)
def test_scatters_combine_without_wide_atomics(reduction, features):
    """Rivals fill several turns of a workgroup, or a workgroup has the rivals of several rows."""
    rng = np.random.default_rng(5)
    like = {"x": (np.int64, ["rows", 5]), "at": (np.int64, ["rows", "n"]), "new": (np.int64, ["rows", "n"])}
    model = oracle.single("ScatterElements", like, axis=1, reduction=reduction)
    for most, shapes in [(300, [(3, 300), (1, 65), (2, 0)]), (7, [(40, 7), (23, 2)])]:
        with oracle.session(model, dims={"rows": (1, 40), "n": (0, most)}, target=having(*features)) as session:
            for rows, n in shapes:
                x, new = (drawn(rng, I64, rows * size).reshape(rows, size) | 1 for size in (5, n))
                at, expected = rng.integers(-5, 5, new.shape), x.copy()
                COMBINERS[reduction].at(expected, (np.arange(rows)[:, None], at), new)
                np.testing.assert_array_equal(session.run({"x": x, "at": at, "new": new})["y0"], expected)


def test_slices_of_fp64_are_scattered_in_turns_too():
    net = Net()
    at = net.given(net.rng.integers(0, 4, (150, 1)))
    x, new = (net.given(net.rng.normal(size=(rows, 3))) for rows in (4, 150))
    net.add("ScatterND", x, at, new, reduction="add")
    net.check(target=having(FLOAT64), rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("dtype", [I32, I64], ids=str)
def test_fractional_powers_of_integers_need_no_fp64(dtype):
    rng = np.random.default_rng(6)
    x = np.concatenate([np.abs(drawn(rng, dtype, 3000) | 1), np.arange(2, 1290, dtype=dtype.numpy) ** 2])
    y = (rng.uniform(-0.1, 0.99, len(x)) * (dtype.bits - 1) / np.log2(x + 1.0)).astype(np.float32)
    y[3000:] = rng.choice([0.5, 1.5], len(x) - 3000)
    inputs = {"x": x, "y": y}
    actual = oracle.run(oracle.single("Pow", inputs), inputs, target="portable")["y0"]
    real = x.astype(np.float64) ** y.astype(np.float64)
    np.testing.assert_array_equal(actual[3000:], np.rint(real[3000:]))
    assert np.all((real * (1 - 2.0**-45) - 1 <= actual) & (actual <= real * (1 + 2.0**-45)))


def test_attention_that_asks_for_a_softmax_in_fp64_needs_none():
    net = Net(opset=23)
    net.add("Attention", *(net.input(1, 2, 5, 4) for _ in "qkv"), softmax_precision=TensorProto.DOUBLE)
    net.check(target="portable")
