import math

import numpy as np
import pytest
from onnx.helper import make_node

from support.oracle import assert_same, check, model_of, run, single

UNARY = "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor IsInf IsNaN Log Neg Reciprocal Round Sigmoid"
UNARY += " Sign Sin Sinh Sqrt Tan Tanh"
ACTIVATIONS = [
    ("Relu", {}),
    ("LeakyRelu", {"alpha": 1.5}),
    ("ThresholdedRelu", {"alpha": 0.3}),
    ("Elu", {"alpha": 0.7}),
    ("Selu", {}),
    ("Celu", {"alpha": 2.0}),
    ("HardSigmoid", {"alpha": 0.3, "beta": 0.4}),
    ("HardSwish", {}),
    ("Gelu", {}),
    ("Gelu", {"approximate": "tanh"}),
    ("Softplus", {}),
    ("Softsign", {}),
    ("Mish", {}),
    ("Shrink", {"bias": 0.2, "lambd": 1.0}),
]
INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]


def side_by_side(operators, inputs, constants=None, **options):
    """A model in which every operator, given as its name or with its attributes, reads all the operands."""
    specs = [(each, {}) if isinstance(each, str) else each for each in operators]
    names = [*inputs, *(constants or {})]
    nodes = [make_node(op, names, [f"{op}{n}"], **attributes) for n, (op, attributes) in enumerate(specs)]
    return model_of(nodes, inputs, constants, [node.output[0] for node in nodes], **options)


def every_pair(values, dtype):
    values = np.array(values, dtype)
    return {"a": values[:, None], "b": values}


def extremes(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return [low, low + 1, high - 1, high, 0, 1, 2, 7, *([-1, -3, -7] if low else [])]


def test_elementary_functions():
    x = np.float32([0, 1e-4, 0.3, 0.5, 0.999, 1, 1.001, 1.5, 2.5, 7, 30, 12345.678])
    inputs = {"x": np.stack([x, -x])}
    check(side_by_side(UNARY.split(), inputs), inputs, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 1e-5), (np.float16, 2e-3)])
def test_activations_stay_finite_for_large_inputs(dtype, rtol):
    x = np.array([0, 1e-3, 0.3, 0.9, 2, 4, 11, 16, 45, 89, 104, 750, 30000], dtype)
    inputs = {"x": np.stack([x, -x])}
    operators = [each for each in ACTIVATIONS if dtype is np.float32 or each[0] != "Celu"]
    check(side_by_side([*operators, "Tanh", "Sigmoid"], inputs), inputs, rtol, atol=rtol / 10)


def test_one_plus_erf_is_right_to_the_last_digits_and_ends_at_0_and_2():
    near, far = np.linspace(-6, 6, 4001), np.append(np.geomspace(6, 3e38, 200), np.inf)
    inputs = {"x": np.float32([*near, *far, *-far, np.nan])}
    nodes = [make_node("Erf", ["x"], ["erf"]), make_node("Add", ["erf", "one"], ["y"])]
    y = run(model_of(nodes, inputs, {"one": np.float32(1)}, ["y"]), inputs)["y"]
    exact = [1 + math.erf(x) for x in inputs["x"]]
    np.testing.assert_allclose(y[: near.size], exact[: near.size], rtol=0, atol=4e-7)
    np.testing.assert_array_equal(y[near.size :], exact[near.size :])


def test_nan_passes_through_extrema_and_activations():
    inputs = {"x": np.float32([np.nan, 1])}
    kept = [each for each in ACTIVATIONS if each[0] not in ("ThresholdedRelu", "Shrink")]
    for result in run(side_by_side([*kept, "Tanh", "Erf", "Sign"], inputs), inputs).values():
        assert np.isnan(result).tolist() == [True, False]
    inputs = every_pair([np.nan, -np.inf, 0, 2, np.inf], np.float32)
    a, b = inputs.values()
    assert_same(run(side_by_side(["Max", "Min"], inputs), inputs), {"Max0": np.maximum(a, b), "Min1": np.minimum(a, b)})


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_arithmetic_wraps_and_keeps_every_bit(dtype):
    inputs = every_pair(extremes(dtype), dtype)
    a, b = inputs.values()
    functions = {
        "Add": np.add,
        "Sub": np.subtract,
        "Mul": np.multiply,
        "Max": np.maximum,
        "Min": np.minimum,
        "Mod": np.mod,
        "Equal": np.equal,
        "Less": np.less,
        "GreaterOrEqual": np.greater_equal,
        "BitwiseAnd": np.bitwise_and,
        "BitwiseOr": np.bitwise_or,
        "BitwiseXor": np.bitwise_xor,
    }
    with np.errstate(all="ignore"):
        expected = {f"{op}{n}": function(a, b) for n, (op, function) in enumerate(functions.items())}
    assert_same(run(side_by_side(functions, inputs), inputs), expected)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_division_truncates_and_remainders_take_the_right_sign(dtype):
    inputs = every_pair([-100, -7, -3, -1, 1, 2, 7, 100], dtype)
    check(side_by_side(["Div", "Mod", ("Mod", {"fmod": 1})], inputs), inputs)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint32, np.uint64])
def test_shifting_by_the_width_or_more_gives_zero(dtype):
    bits = np.iinfo(dtype).bits
    inputs = {"x": np.array(extremes(dtype), dtype)[:, None], "by": np.array([0, 1, bits - 1, bits, 200], dtype)}
    model = side_by_side([("BitShift", {"direction": way}) for way in ("LEFT", "RIGHT")], inputs)
    x, by = inputs.values()
    assert_same(run(model, inputs), {"BitShift0": x << by, "BitShift1": x >> by})


def test_logic():
    inputs = every_pair([False, True], bool)
    check(side_by_side(["And", "Or", "Xor", "Equal"], inputs), inputs)


@pytest.mark.parametrize("fixed", [False, True])
def test_powers_of_negative_bases(fixed):
    x = {"x": np.float32([-6.5, -2, -1, -0.25, 0, 0.5, 1, 3])}
    exponents = {f"e{n}": np.float32(value) for n, value in enumerate([0, 1, 2, 3, 7, 17, -1, -2, 0.5, -0.5, 2.5])}
    exponents |= {"whole": np.int64([[3]]), "wide": np.float64(-3)}
    nodes = [make_node("Pow", ["x", name], [f"x^{name}"]) for name in exponents]
    inputs = x if fixed else x | exponents
    check(model_of(nodes, inputs, exponents if fixed else {}, [node.output[0] for node in nodes]), inputs, 1e-5, 0)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_powers_are_exact(dtype):
    x = np.array([[0], [1], [3], [9], [25], [49], [121]], dtype)
    for exponents in (np.array([0, 1, 2, 4], dtype), np.float32([0, 0.5, 1.5, 3])):
        inputs = {"x": x, "y": exponents}
        check(single("Pow", inputs), inputs)


def test_a_whole_quotient_is_not_floored_to_the_number_below():
    b = np.arange(1, 400, dtype=np.float32)
    inputs = {"a": np.float32([[1], [3], [-7], [1001]]) * b, "b": b}
    nodes = [make_node("Div", ["a", "b"], ["q"]), make_node("Cast", ["q"], ["whole"], to=6)]
    nodes += [make_node(op, ["q"], [op]) for op in ("Floor", "Ceil")]
    check(model_of(nodes, inputs, outputs=["whole", "Floor", "Ceil"]), inputs, 0, 0)


def test_variadic_operators_broadcast_ranged_and_empty_shapes():
    rng = np.random.default_rng(0)
    feeds = [
        {
            name: rng.normal(size=shape).astype(np.float32)
            for name, shape in {"a": (n, 1, 5), "b": (3, 1), "c": ()}.items()
        }
        for n in (1, 0, 17)
    ]
    model = side_by_side(["Sum", "Mean", "Max", "Min"], feeds[0], shapes={"a": ["n", 1, 5]})
    check(model, feeds, dims={"n": (0, 40)})


def test_clip_takes_either_bound_and_lets_the_upper_win():
    inputs = {"x": np.int32([-9, 0, 4, 9]), "low": np.int32(5), "high": np.int32(2)}
    bounds = [["low", "high"], ["high", "low"], ["", "high"], ["low"], []]
    nodes = [make_node("Clip", ["x", *names], [f"y{n}"]) for n, names in enumerate(bounds)]
    check(model_of(nodes, inputs, outputs=[node.output[0] for node in nodes]), inputs)
    inputs = {"x": np.float32([-9, 0, 4, 9])}
    check(single("Clip", inputs, opset=9, min=-1.0), inputs)


def test_old_opsets_broadcast_from_an_axis():
    x, slope = np.float32(np.arange(-9, 9)).reshape(2, 3, 3), np.float32([2, 3, 5])
    inputs = {"x": x, "slope": slope}
    model = side_by_side([("Mul", {"broadcast": 1, "axis": 1}), "PRelu"], inputs, opset=6)
    scaled = x * slope[:, None]
    assert_same(run(model, inputs), {"Mul0": scaled, "PRelu1": np.where(x < 0, scaled, x)})
    check(single("PRelu", inputs), inputs)
