"""Each scalar operation's GLSL, run on the device, against its NumPy form."""

import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from support.plans import WORKGROUP, Builder, shader
from vkplan.compiler.codegen.templates import text_of
from vkplan.compiler.ir import scalar
from vkplan.compiler.ir.dtypes import F32, F64, I32, I64, U32, U64
from vkplan.compiler.ir.opcodes import Op
from vkplan.runtime.device import open_device
from vkplan.runtime.format.records import Binding, Dispatch
from vkplan.runtime.format.target import FLOAT64, IEEE_BUILT_INS, INT64
from vkplan.runtime.rounding import ceil_div
from vkplan.runtime.session import Session

MATHS = text_of("maths.glsl") + "\n" + text_of("doubles.glsl")
GLSL = {F32: "float", F64: "double", I32: "int", U32: "uint", I64: "int64_t", U64: "uint64_t"}
FEATURES = {F64: (FLOAT64,), I64: (INT64,), U64: (INT64,)}
OPERATIONS = {op.text: operation for op, operation in scalar.OPERATIONS.items()}
TERNARY = ["multiply_add", "saturate"]  # which the tests of quantised layers cover
BITWISE = ["bit_and", "bit_or", "bit_xor", "shift_left", "shift_right"]
FLOAT_ONLY = [name for name, each in OPERATIONS.items() if each.cost >= scalar.TRANSCENDENTAL]
FLOAT_ONLY = [*(name for name in FLOAT_ONLY if name not in ("fmod", "floor_mod", "pow")), "sqrt", "rsqrt", "exact_div"]
EXACT = {
    "add",
    "sub",
    "mul",
    "fmod",
    "floor_mod",
    "neg",
    "abs",
    "sign",
    "min",
    "max",
    "floor",
    "ceil",
    "trunc",
    "round",
}

# What Vulkan allows a device that promises nothing: any answer outside a function's domain, and no test for NaN.
CARELESS = """
float ordinary(float x, float low) { return (floatBitsToUint(x) & 0x7fffffffu) < 0x7f800000u && x > low ? x : 2.0; }
#define exp(x) exp(ordinary(x, -1e38))
#define exp2(x) exp2(ordinary(x, -1e38))
#define log(x) log(ordinary(x, 0.0))
#define sqrt(x) sqrt(ordinary(x, 0.0))
#define inversesqrt(x) inversesqrt(ordinary(x, 0.0))
#define isnan(x) false
#define isinf(x) false
"""
BUILT_INS = {"as they are": "", "careless": CARELESS, "trusted": f"#define {IEEE_BUILT_INS} 1"}


def operations(dtype):
    left_out = (BITWISE if dtype.is_float else FLOAT_ONLY) + ["mul_high"] * (dtype is not U32)
    return [name for name in OPERATIONS if name not in left_out + TERNARY]


@cache
def operands(dtype):
    """Every pair of edge values, then seeded pairs at several scales."""
    rng = np.random.default_rng(0)
    if dtype.is_float:
        edges = [0.0, 1e-30, 1e-7, 0.25, 0.5, 0.55, 1 - 2**-24, 1, 1 + 2**-23, 1.5, 2, 2.5, 3, 4, 9, 31, 32, 41, 80]
        edges += [np.pi / 2, np.pi, 89, 1000, 4097, 5999, 6001, 1e5, 2**24, 1e9, 1e20, 3e37, np.inf, np.nan]
        edges += [1e-290, 1 - 2**-53, 700, 1e200] * (dtype is F64)
        edges += [-value for value in edges]
        drawn = [rng.uniform(-reach, reach, (2, 1500)) for reach in (1, 4, 20, 7000)]
        drawn += [rng.normal(size=(2, 1500)) * 10 ** rng.uniform(-15, 15, (2, 1500))]
        drawn += [np.stack([1 + rng.normal(size=1500) * 1e-3, rng.normal(size=1500) * 1e3])]
    else:
        low, high = dtype.limits
        edges = [low, low + 1, high - 1, high, 0, 1, 2, 3, 7, 31, *[-1, -2, -3, -7] * (low < 0)]
        drawn = [rng.integers(low, high, (2, 1000), dtype.numpy), rng.integers(max(low, -40), 40, (2, 1000))]
    pairs = np.reshape(np.meshgrid(*[np.array(edges, dtype.numpy)] * 2), (2, -1))
    return np.concatenate([pairs, *(each.astype(dtype.numpy) for each in drawn)], axis=1)


def arguments(name, dtype, a, b):
    if "{1}" not in OPERATIONS[name].glsl_for(dtype).text:
        return (a,)
    return (a, b & dtype.bits - 1) if name.startswith("shift") else (a, b)


@cache
def on_device(dtype, built_ins):
    x, names, kind = operands(dtype), operations(dtype), GLSL[dtype]
    count, builder = x.shape[1], Builder()
    unused = "|".join({"double", "float16_t", "int64_t", "uint64_t"} - {kind})
    # A software driver divides exactly, which would leave exact_div nothing to correct.
    source, spoilt = re.subn("reciprocal = 1.0 /", "reciprocal = 1.0000003 /", MATHS)
    assert spoilt == 1
    declarations = [
        "#extension GL_EXT_control_flow_attributes : enable",
        "#extension GL_EXT_shader_explicit_arithmetic_types_int64 : enable",
        f"layout(binding = 0) readonly buffer X {{ {kind} x[]; }};",
        f"layout(binding = 1) buffer Y {{ {kind} y[]; }};",
        BUILT_INS[built_ins],
        *(text for text in source.split("\n\n") if not re.search(rf"\b({unused})\b", text)),
    ]
    body = f"if (i >= {count}) return; {kind} a = x[i], b = x[i + {count}], places = {kind}(int(b) & {dtype.bits - 1});"
    for row, name in enumerate(names):
        value = OPERATIONS[name].glsl_for(dtype).text.format("a", "places" if "shift" in name else "b", T=kind)
        body += f"y[i + {row * count}] = {kind}({value});\n"
    builder.shaders.append(shader("\n".join(declarations), body))
    given = builder.port("input", "x", x.shape, dtype.name)
    target = builder.port("output", "y", (len(names), count), dtype.name)
    dispatch = Dispatch(0, (Binding(given), Binding(target, True)), (ceil_div(count, WORKGROUP), 1, 1))
    plan = builder.plan(dispatch)
    with Session(replace(plan, features=FEATURES.get(dtype, ()))) as session:
        return dict(zip(names, session.run({"x": x})["y"], strict=True))


def tolerance(name, dtype, expected, a):
    """Relative. An exponential magnifies the last bit of its exponent."""
    unit = 1e-6 if dtype is F32 else 4e-15
    if name in EXACT or name == "exact_div":
        return 0
    if name in ("exp", "expm1", "sigmoid", "sinh", "cosh", "pow"):
        return unit * (1 + np.abs(np.log(np.abs(expected))) / 5)
    if name in ("sin", "cos", "tan") and dtype is F64:  # the error of reducing a huge angle is absolute
        return np.where(np.abs(a) > 5e8, unit * (np.abs(expected) + 1 / np.abs(expected)), unit)
    return unit


FORMS = [(dtype, "as they are") for dtype in GLSL] + [(F32, "careless"), (F32, "trusted")]


@pytest.mark.parametrize(
    ("dtype", "built_ins", "name"), [(*form, name) for form in FORMS for name in operations(form[0])], ids=str
)
def test_glsl_agrees_with_numpy(dtype, built_ins, name):
    if built_ins == "trusted" and IEEE_BUILT_INS not in open_device().target.features:
        pytest.skip("this device's built-ins are always guarded")
    inputs, actual = arguments(name, dtype, *operands(dtype)), on_device(dtype, built_ins)[name]
    expected = scalar.compute(Op(name), OPERATIONS[name].result or dtype, *inputs).astype(dtype.numpy)
    right = actual == expected
    if dtype.is_float:
        with np.errstate(all="ignore"):
            error, tiny = np.abs(actual - expected), np.finfo(dtype.numpy).tiny
            right |= np.isfinite(expected) & (error <= np.abs(expected) * tolerance(name, dtype, expected, inputs[0]))
            right |= (np.abs(expected) < 4 * tiny) & (np.abs(actual) < 4 * tiny)  # a device may flush subnormals
            right |= np.isnan(actual) & np.isnan(expected)
        if name not in ("min", "max"):  # of two zeros, either will do
            right &= (actual != 0) | (expected != 0) | (np.signbit(actual) == np.signbit(expected))
    wrong = np.stack([*inputs, actual, expected], axis=1)[~right]
    assert not wrong.size, f"{len(wrong)} wrong, as operands, actual and expected:\n{wrong[:12]}"
