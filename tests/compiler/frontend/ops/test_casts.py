import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node, np_dtype_to_tensor_dtype
from onnx.reference import ReferenceEvaluator

import vkplan
from support.oracle import ON_EVALUATOR, assert_same, check, model_of, run, single

PLAIN = [bool, np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
PLAIN += [np.float16, np.float32, np.float64]
FLOAT8 = [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2, ml_dtypes.float8_e5m2fnuz]


def code(dtype):
    return np_dtype_to_tensor_dtype(np.dtype(dtype))


@pytest.mark.parametrize("source", PLAIN)
def test_between_all_plain_types(source):
    if np.issubdtype(source, np.integer):  # out of range, they wrap
        x = np.array([np.iinfo(source).min, np.iinfo(source).max, 0, 1, 100, 127], source)
    else:
        x = np.array([0, 0.4, 0.999, 1.5, 2.5, 100.7, 127]).astype(source)
    names = [np.dtype(dtype).name for dtype in PLAIN]
    nodes = [make_node("Cast", ["x"], [name], to=code(name)) for name in names]
    check(model_of(nodes, {"x": x}, outputs=names), {"x": x}, 0, 0)


@pytest.mark.parametrize("source", [np.float16, np.float32, np.int64])
@pytest.mark.parametrize("narrow", [ml_dtypes.int2, ml_dtypes.int4, np.int8, np.int16])
@pytest.mark.parametrize("count", [25, 32])
def test_negative_numbers_reach_every_narrow_integer(source, narrow, count):
    """Whether it is stored or read again, one at a time or as a vector."""
    low = max(ml_dtypes.iinfo(narrow).min, -100)
    x = np.resize(np.arange(low, -low, 0.75), count).astype(source)
    nodes = [make_node("Cast", ["x"], ["y"], to=code(narrow)), make_node("Cast", ["y"], ["z"], to=TensorProto.FLOAT)]
    whole = np.trunc(x.astype(np.float32))
    for name, expected in {"y": whole.astype(np.int32).astype(narrow), "z": whole}.items():
        assert_same(run(model_of(nodes, {"x": x}, outputs=[name], opset=25), {"x": x}), {name: expected}, 0, 0)


@pytest.mark.parametrize("narrow", [ml_dtypes.int2, ml_dtypes.uint2, ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize("fixed", [False, True])
def test_a_float_beyond_a_few_bits_gives_what_the_reference_does(narrow, fixed):
    inputs = {"x": np.arange(-20, 20, dtype=np.float32)}
    model = single("Cast", inputs, opset=25, to=code(narrow))
    with np.errstate(invalid="ignore"):
        (expected,) = ReferenceEvaluator(model).run(None, inputs)
    assert_same(run(model, inputs, constants=inputs if fixed else {}), {"y0": expected})


def test_floats_truncate_towards_zero_and_nan_is_true():
    inputs = {"x": np.float32([-2.9, -0.5, -0.0, 0.5, 2.9, -3e9, 2**40])}
    check(single("Cast", inputs, to=TensorProto.INT64), inputs)
    inputs = {"x": np.float32([np.nan, -0.0, 1e-30, -np.inf])}
    check(single("CastLike", inputs, {"like": np.array(True)}), inputs)


@pytest.mark.parametrize("narrow", [np.float16, ml_dtypes.bfloat16, *FLOAT8])
@pytest.mark.parametrize("saturate", [0, 1])
def test_a_round_trip_through_a_narrow_float_is_not_fused_away(narrow, saturate):
    rng = np.random.default_rng(0)
    x = np.float32([*rng.normal(size=500) * 10 ** rng.uniform(-8, 6, 500), np.inf, -np.inf, np.nan, 0, 65520])
    nodes = [
        make_node("Cast", ["x"], ["narrow"], to=code(narrow), saturate=saturate),
        make_node("Cast", ["narrow"], ["y"], to=TensorProto.FLOAT),
    ]
    largest = float(ml_dtypes.finfo(narrow).max) if saturate and narrow in FLOAT8 else np.inf
    with np.errstate(over="ignore"):
        expected = np.clip(x, -largest, largest).astype(narrow).astype(np.float32)
    assert_same(run(model_of(nodes, {"x": x}), {"x": x}), {"y": expected}, 0, 0)


@pytest.mark.parametrize(
    ("round_mode", "saturate", "expected"),
    [
        ("up", 1, [0, 127, 128, 128, 254, 254, 255]),
        ("down", 1, [0, 127, 127, 127, 254, 254, 255]),
        ("nearest", 0, [255, 127, 127, 128, 255, 255, 255]),
    ],
)
def test_rounding_to_a_power_of_two(round_mode, saturate, expected):
    inputs = {"x": np.float32([0, 1, 1.4, 1.5, 3e38, np.inf, np.nan])}
    model = single("Cast", inputs, opset=24, to=TensorProto.FLOAT8E8M0, round_mode=round_mode, saturate=saturate)
    assert run(model, inputs)["y0"].view(np.uint8).tolist() == expected


@pytest.mark.parametrize(
    ("source", "target"),
    [(np.uint16, np.float16), (np.int16, ml_dtypes.bfloat16), (np.uint8, np.int8), (np.int64, np.uint64)],
)
def test_bit_cast_keeps_every_bit(source, target):
    x = np.arange(-(2**15), 2**15).astype(source)
    if ON_EVALUATOR and target is ml_dtypes.bfloat16:  # ml_dtypes drops the payload of a NaN
        x = x[x & 0x7FFF <= 0x7F80]
    y = run(single("BitCast", {"x": x}, opset=26, to=code(target)), {"x": x})["y0"]
    assert y.dtype == target
    assert y.tobytes() == x.tobytes()


@pytest.mark.parametrize(
    ("op", "to", "problem"),
    [("Cast", TensorProto.STRING, "string"), ("Cast", 999, "999"), ("BitCast", TensorProto.INT64, "width")],
)
def test_refusals(op, to, problem):
    inputs = {"x": np.float32([1])}
    with pytest.raises(vkplan.Error, match=problem):
        run(single(op, inputs, opset=26, to=to), inputs)


@pytest.mark.parametrize("source", [np.int8, np.int32, np.uint32])
def test_widened_integers_compare_as_they_did(source):
    x = np.array([np.iinfo(source).min, np.iinfo(source).max, 0, 4, 5, 6], source)
    limits = {f"limit {n}": np.int64(n) for n in (5, -1, -(2**31), 2**31, -(2**40))}
    pairs = [pair for name in limits for pair in (["wide", name], [name, "wide"])]
    nodes = [make_node(op, pair, [f"{op}{pair}"]) for op in ("Less", "LessOrEqual", "Equal") for pair in pairs]
    widen = make_node("Cast", ["x"], ["wide"], to=TensorProto.INT64)
    check(model_of([widen, *nodes], {"x": x}, limits, [node.output[0] for node in nodes]), {"x": x})
