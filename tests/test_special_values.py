"""No rewrite, ours or a driver's, may lose a NaN, an infinity or a rounding that the model's arithmetic has."""

import random
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto

from support import drivers, oracle
from support.processes import run_tests
from support.sketch import Sketch

SPECIAL = [1.3, -2.75, 0.0, -0.0, np.inf, -np.inf, np.nan, 3e38, -3e38, 1e-30, 7.5, 1e20]
ROUNDER = 12582912.0  # adding it leaves no fraction
OPERATORS = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div", "==": "Equal", "<": "Less", "<=": "LessOrEqual"}
OPERATORS["Mask"] = "Cast"

# Each looks as if it could be simplified. A tuple is an operator and its operands.
TEMPTATIONS = [
    ("-", "x", "x"),
    ("+", "x", ("Neg", "x")),
    ("+", ("*", "x", -1.0), "x"),
    ("-", ("*", "x", "y"), ("*", "x", "y")),
    ("-", ("*", "x", 2.0), "x"),
    ("-", ("Abs", "x"), ("Abs", "x")),
    ("==", ("-", "x", "x"), 0.0),
    ("*", "x", 0.0),
    ("*", 0.0, ("Tanh", "x")),
    ("+", ("*", "x", 0.0), "y"),
    ("*", "x", ("Where", ("<", "y", 1.0), 0.0, 1.0)),
    ("*", "x", ("Mask", ("<", "y", 1.0))),
    ("*", "x", np.inf),
    ("/", 0.0, "x"),
    ("/", "x", 0.0),
    ("/", ("Tanh", "x"), ("Tanh", "x")),
    ("-", ("+", "x", ROUNDER), ROUNDER),
    ("+", ("-", "x", ROUNDER), ROUNDER),
    ("+", ("+", "x", ROUNDER), -ROUNDER),
    ("-", ROUNDER, ("-", ROUNDER, "x")),
    ("-", ("+", "x", "y"), "y"),
    ("-", ("+", "x", "y"), "x"),
    ("+", ("-", "x", "y"), "y"),
    ("+", "x", ("-", ("Round", "x"), "x")),
    ("*", ("*", "x", 2.0**70), 2.0**-70),
    ("/", ("*", "x", 4.0), 4.0),
    ("*", ("Sqrt", "x"), ("Sqrt", "x")),
    ("Sqrt", ("*", "x", "x")),
    ("IsNaN", ("Exp", ("Log", "x"))),
    ("==", "x", "x"),
    ("<=", "x", "x"),
    ("Not", ("==", "x", "x")),
    ("Not", ("<", "x", "y")),
    ("<", "x", np.inf),
    ("<=", "x", np.inf),
    ("<=", 0.0, ("Abs", "x")),
    ("<=", 0.0, ("*", "x", "x")),
    ("==", ("-", "x", "y"), 0.0),
    ("<", "x", ("+", "x", 1.0)),
    ("==", ("+", "x", 1.0), "x"),
    ("IsNaN", ("-", "x", "x")),
    ("IsNaN", ("*", "x", 0.0)),
    ("Where", ("==", "x", "x"), "x", 0.0),
    ("Where", ("<", "x", "y"), "x", "y"),
    ("Where", ("Not", ("<=", "x", "y")), "x", "y"),
    ("Where", ("<", "x", 1.0), "x", 1.0),
    ("Where", ("<", "x", 1.0), 1.0, "x"),
    ("Where", ("<", 0.0, "x"), "x", 0.0),
    ("Where", ("<", "x", 0.0), 0.0, "x"),
    ("/", 1.0, ("+", ("Sign", "x"), 0.0)),
    ("/", 1.0, ("+", ("*", ("Tanh", "x"), 0.0), 0.0)),
    ("/", 1.0, ("-", 0.0, ("Floor", ("Tanh", "x")))),
]


def spelled(sketch, formula, names, dtype):
    """Equal parts are one node, as an exporter writes them."""
    if formula not in names and isinstance(formula, tuple):
        operands = [spelled(sketch, part, names, dtype) for part in formula[1:]]
        attributes = {"to": TensorProto.FLOAT} if formula[0] == "Mask" else {}
        names[formula] = sketch.add(OPERATORS.get(formula[0], formula[0]), *operands, **attributes)
    return names[formula] if formula in names else dtype(formula)


def check_formulas(sketch, formulas, x, y, dtype=np.float32, **options):
    names = {"x": x, "y": y}
    sketch.results += [sketch.add("Identity", spelled(sketch, each, names, dtype)) for each in formulas]
    sketch.check(rtol=1e-5, atol=1e-37, **options)


def every_pair(sketch, dtype=np.float32):
    return [sketch.data(grid, dtype) for grid in np.meshgrid(SPECIAL, SPECIAL)]


@pytest.mark.parametrize("formula", TEMPTATIONS, ids=str)
def test_arithmetic_is_done_as_written(formula):
    sketch = Sketch()
    check_formulas(sketch, [formula], *every_pair(sketch))


def test_a_function_and_its_inverse_do_not_cancel():
    sketch = Sketch()
    check_formulas(sketch, [("Log", ("Exp", "x"))], sketch.data([2, 100, -200, np.nan], np.float32), None)


CANCELLING = [("-", "x", "x"), ("*", "x", 0.0), ("-", ("+", "x", ROUNDER), ROUNDER), ("==", "x", "x")]


def test_doubles_are_too():
    sketch = Sketch()
    rounding = ("-", ("+", "x", 1.5 * 2.0**52), 1.5 * 2.0**52)
    check_formulas(sketch, [*CANCELLING, rounding], *every_pair(sketch, np.float64), np.float64)


def test_doubles_keep_their_rounding_through_a_float():
    sketch = Sketch()
    single = sketch.add("Cast", sketch.data([0.1, 1e300, 1 + 2**-40], np.float64), to=TensorProto.FLOAT)
    sketch.output("Cast", single, to=TensorProto.DOUBLE)
    sketch.check(rtol=0, atol=0)


@pytest.mark.parametrize("formula", CANCELLING, ids=str)
@pytest.mark.parametrize("producer", ["MatMul", "Conv", "ReduceSum"])
def test_an_epilogue_is_too(producer, formula):
    sketch = Sketch()
    x = sketch.data(np.reshape([1.25, 2.75, np.inf, np.nan, -0.375, 5, 6.5, -np.inf] * 2, (1, 1, 16, 1)), np.float32)
    operand = {"MatMul": np.ones((1, 8), np.float32), "Conv": np.ones((8, 1, 1, 1), np.float32), "ReduceSum": [3]}
    check_formulas(sketch, [formula], sketch.add(producer, x, operand[producer]), None)


@pytest.mark.parametrize("formula", [*CANCELLING[:3], "x"], ids=str)
@pytest.mark.parametrize("reader", ["MatMul", "ReduceSum"])
def test_a_prologue_and_weights_of_zero_are_too(reader, formula):
    sketch = Sketch()
    x = sketch.data([[1.25, 2.75], [np.inf, 1], [np.nan, 0], [-0.375, 5]], np.float32)
    operand = {"MatMul": np.full((2, 5), formula != "x", np.float32), "ReduceSum": [1]}[reader]
    sketch.output(reader, spelled(sketch, formula, {"x": x}, np.float32), operand)
    sketch.check()


@pytest.mark.parametrize(
    "formula",
    [("*", ("-", ("+", "x", ROUNDER), ROUNDER), 0.5), ("-", ("+", ("+", ("*", "x", 3.0), 0.3), ROUNDER), ROUNDER)],
    ids=str,
)
def test_a_rounding_after_a_convolution_is_not_folded_into_its_weights(formula):
    sketch = Sketch()
    x = sketch.data(np.arange(16).reshape(1, 1, 4, 4) * 0.37, np.float32)
    check_formulas(sketch, [formula], sketch.add("Conv", x, np.ones((2, 1, 1, 1), np.float32)), None)


@pytest.mark.parametrize("seed", range(12))
def test_random_formulas_that_reuse_their_parts(seed):
    """Each of these operations is correctly rounded on any device."""
    choose, parts = random.Random(seed).choice, ["x", "y"]
    while len(parts) < 10:
        a, b = choose(parts[-3:]), choose([*parts, 0.0, 1.0, ROUNDER])
        parts.append(choose([("+", a, b), ("-", a, b), ("-", b, a), ("*", a, choose([0.0, -1.0, 2.0])), ("Neg", a)]))
    sketch = Sketch()
    check_formulas(sketch, dict.fromkeys(parts[2:]), *every_pair(sketch))


FUNCTIONS = "Abs Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Log Neg Reciprocal Round Sinh Sqrt Tan Tanh"


def test_functions_keep_nan_infinity_and_the_sign_of_zero():
    sketch = Sketch()
    x = sketch.data([0.0, -0.0, np.inf, -np.inf, np.nan, -0.25, 0.75, 200, -200], np.float32)
    for function in [*FUNCTIONS.split(), "IsNaN", "IsInf"]:
        sketch.output(function, x)
    sketch.output("Reciprocal", sketch.add("Sqrt", x))
    actual, expected = sketch.check(), oracle.reference(sketch.model(), sketch.feed())
    for name, wanted in expected.items():
        np.testing.assert_array_equal(np.signbit(actual[name][wanted == 0]), np.signbit(wanted[wanted == 0]), name)


@pytest.mark.parametrize("operator", ["Softmax", "ReduceL2", "ReduceLogSum", "ReduceMean"])
def test_rows_keep_them(operator):
    sketch = Sketch()
    rows = np.linspace(1, 2, 4 * 70, dtype=np.float32).reshape(4, 70)
    rows[1:, 33] = np.nan, np.inf, -np.inf
    sketch.output(operator, sketch.data(rows), *([] if operator == "Softmax" else [[1]]))
    sketch.check()


def test_swiftshader_keeps_them_with_no_float_controls():
    """Its own exp(NaN) is infinity. The scalar tests also hold each helper to its error there."""
    files = [__file__, str(Path(__file__).parent / "compiler/ir/test_scalar.py")]
    chosen = "not swiftshader and not doubles and not random and (test_special_values or float32 and not trusted)"
    run_tests(drivers.swiftshader() | {"VKPLAN_TEST_TARGET": "portable"}, "-k", chosen, *files)
