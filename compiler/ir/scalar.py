"""The scalar operations, each defined once with its NumPy and GLSL forms side by side."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from vkplan.compiler.ir.dtypes import BOOL, INDEX, Array, DType

# A value cast to an index saturates here, which leaves room to add an extent within 32 bits.
INDEX_LIMIT = 1 << 30


@dataclass(frozen=True)
class Operation:
    """Operands share one type, and arrive in its register type."""

    numpy: Callable[..., Any]
    # A format string over the operands and the GLSL type {T}, or one for each register type's name or
    # kind, with "" for the rest. Functions named vk_* come from shaders/maths.glsl.
    glsl: str | Mapping[str, str]
    cost: int = 1
    result: DType | None = None  # None: the operands' type

    def glsl_for(self, dtype: DType) -> str:
        if isinstance(self.glsl, str):
            return self.glsl
        for key in (dtype.register.name, dtype.kind, ""):
            if key in self.glsl:
                return self.glsl[key]
        raise NotImplementedError(f"this operation is not available for {dtype}")


def _divide(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _power(base: Array, exponent: Array) -> Any:
    if base.dtype.kind == "f":
        return np.power(base, exponent)
    reciprocal = np.where(np.abs(base) == 1, np.power(base, exponent & 1), 0)
    return np.where(exponent < 0, reciprocal, np.power(base, np.maximum(exponent, 0)))


def _multiply_high(a: Array, b: Array) -> Any:
    return a.astype(np.uint64) * b.astype(np.uint64) >> np.uint64(32)


TRANSCENDENTAL = 8


def _transcendental(numpy: Callable[..., Any], name: str) -> Operation:
    return Operation(numpy, f"vk_{name}({{0}})", cost=TRANSCENDENTAL)


OPERATIONS: dict[str, Operation] = {
    "add": Operation(np.add, "{0} + {1}"),
    "sub": Operation(np.subtract, "{0} - {1}"),
    "mul": Operation(np.multiply, "{0} * {1}"),
    "mul_high": Operation(_multiply_high, {"uint32": "vk_mul_high({0}, {1})"}),
    # Integers truncate, and a zero divisor gives a zero quotient and remainder.
    "div": Operation(_divide, {"float": "{0} / {1}", "": "vk_div({0}, {1})"}, cost=2),
    # For a quotient that is about to be rounded: a GPU's own can miss an exact one by 2.5 ULP.
    "exact_div": Operation(_divide, {"float32": "vk_exact_div({0}, {1})", "float64": "{0} / {1}"}, cost=4),
    "fmod": Operation(np.fmod, "vk_fmod({0}, {1})", cost=TRANSCENDENTAL),  # has the dividend's sign
    "floor_mod": Operation(np.mod, "vk_floor_mod({0}, {1})", cost=TRANSCENDENTAL),  # has the divisor's
    "pow": Operation(_power, "vk_pow({0}, {1})", cost=2 * TRANSCENDENTAL),
    "neg": Operation(np.negative, "-{0}"),
    "abs": Operation(np.abs, {"uint": "{0}", "": "abs({0})"}),
    "sign": Operation(np.sign, {"uint": "min({0}, {T}(1))", "int": "sign({0})", "": "isnan({0}) ? {0} : sign({0})"}),
    "min": Operation(np.minimum, {"bool": "{0} && {1}", "float": "vk_min({0}, {1})", "": "min({0}, {1})"}),
    "max": Operation(np.maximum, {"bool": "{0} || {1}", "float": "vk_max({0}, {1})", "": "max({0}, {1})"}),
    "floor": Operation(np.floor, {"float": "floor({0})", "": "{0}"}),
    "ceil": Operation(np.ceil, {"float": "ceil({0})", "": "{0}"}),
    "trunc": Operation(np.trunc, {"float32": "trunc({0})", "float64": "vk_trunc({0})", "": "{0}"}),
    "round": Operation(np.round, {"float32": "roundEven({0})", "float64": "vk_round({0})", "": "{0}"}),
    "sqrt": Operation(np.sqrt, "sqrt({0})", cost=2),
    "rsqrt": Operation(lambda x: 1 / np.sqrt(x), {"float32": "inversesqrt({0})", "": "1.0 / sqrt({0})"}, cost=2),
    "exp": Operation(np.exp, {"float32": "exp({0})", "": "vk_exp({0})"}, cost=TRANSCENDENTAL),
    "expm1": _transcendental(np.expm1, "expm1"),
    "log": _transcendental(np.log, "log"),
    "log1p": _transcendental(np.log1p, "log1p"),
    "sigmoid": _transcendental(lambda x: 1 / (1 + np.exp(-x)), "sigmoid"),
    "erf": _transcendental(np.vectorize(math.erf, otypes=[float]), "erf"),
    "sin": _transcendental(np.sin, "sin"),
    "cos": _transcendental(np.cos, "cos"),
    "tan": _transcendental(np.tan, "tan"),
    "asin": _transcendental(np.arcsin, "asin"),
    "acos": _transcendental(np.arccos, "acos"),
    "atan": _transcendental(np.arctan, "atan"),
    "sinh": _transcendental(np.sinh, "sinh"),
    "cosh": _transcendental(np.cosh, "cosh"),
    "tanh": _transcendental(np.tanh, "tanh"),
    "asinh": _transcendental(np.arcsinh, "asinh"),
    "acosh": _transcendental(np.arccosh, "acosh"),
    "atanh": _transcendental(np.arctanh, "atanh"),
    "is_nan": Operation(np.isnan, {"float": "isnan({0})", "": "false"}, result=BOOL),
    "is_inf": Operation(np.isinf, {"float": "isinf({0})", "": "false"}, result=BOOL),
    "lt": Operation(np.less, "{0} < {1}", result=BOOL),
    "le": Operation(np.less_equal, "{0} <= {1}", result=BOOL),
    "eq": Operation(np.equal, "{0} == {1}", result=BOOL),
    "bit_and": Operation(np.bitwise_and, "{0} & {1}"),
    "bit_or": Operation(np.bitwise_or, "{0} | {1}"),
    "bit_xor": Operation(np.bitwise_xor, "{0} ^ {1}"),
    "shift_left": Operation(np.left_shift, "{0} << {1}"),  # by less than the register's width
    "shift_right": Operation(np.right_shift, "{0} >> {1}"),
}


def compute(name: str, dtype: DType, *operands: Array) -> Array:
    """Apply an operation whose result has this type."""
    with np.errstate(all="ignore"):
        result = np.asarray(OPERATIONS[name].numpy(*operands))
    return result.astype(dtype.register.numpy, copy=False) if dtype.is_float else convert(result, dtype)


def convert(values: Array, dtype: DType) -> Array:
    """Cast to the register type of `dtype`: floats round to even and overflow, integers truncate and wrap."""
    with np.errstate(all="ignore"):
        if dtype is INDEX:
            return np.asarray(np.clip(np.nan_to_num(values.astype(np.float64)), -INDEX_LIMIT, INDEX_LIMIT), np.int64)
        if values.dtype.kind == "f" and dtype.kind in ("int", "uint") and dtype.bits < 32:
            values = values.astype(np.int32)
        return values.astype(dtype.numpy, copy=False).astype(dtype.register.numpy, copy=False)
