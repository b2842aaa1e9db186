"""The scalar operations, each defined once with its NumPy and GLSL forms side by side."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from vkplan.compiler.ir.dtypes import BOOL, I32, INDEX, Array, DType
from vkplan.compiler.ir.opcodes import Op

# A value cast to an index saturates here, which leaves room to add an extent within 32 bits.
INDEX_LIMIT = 1 << 30


class Glsl(NamedTuple):
    text: str  # a format string over the operands and their GLSL type {T}
    helper: str = ""  # the function of shaders/maths.glsl that it calls


def _helper(name: str, operands: int = 2) -> Glsl:
    return Glsl(f"{name}({', '.join(['{0}', '{1}', '{2}'][:operands])})", name)


@dataclass(frozen=True)
class Operation:
    """Operands share one type, and arrive in its register type."""

    numpy: Callable[..., Any]
    glsl: str | Glsl | dict[str, str | Glsl]  # one form, or one for each register's name or kind, "" being the rest
    cost: int = 1
    result: DType | None = None  # None: the operands' type

    def glsl_for(self, dtype: DType) -> Glsl:
        forms = self.glsl if isinstance(self.glsl, dict) else {"": self.glsl}
        for key in (dtype.register.name, dtype.kind, ""):
            if form := forms.get(key):
                return Glsl(form) if isinstance(form, str) else form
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


def _saturate(x: Array, low: Array, high: Array) -> Any:
    return np.fmin(np.fmax(np.round(x), low), high)


TRANSCENDENTAL = 8


def _transcendental(numpy: Callable[..., Any], name: str) -> Operation:
    return Operation(numpy, _helper(f"vk_{name}", 1), cost=TRANSCENDENTAL)


OPERATIONS: dict[Op, Operation] = {
    Op.ADD: Operation(np.add, "{0} + {1}"),
    Op.SUB: Operation(np.subtract, "{0} - {1}"),
    Op.MUL: Operation(np.multiply, "{0} * {1}"),
    Op.MUL_HIGH: Operation(_multiply_high, {"uint32": _helper("vk_mul_high")}),
    Op.MULTIPLY_ADD: Operation(lambda a, b, c: a * b + c, {"float32": "fma({0}, {1}, {2})"}),  # rounded once or twice
    # Integers truncate, and a zero divisor gives a zero quotient and remainder.
    Op.DIV: Operation(_divide, {"float": "{0} / {1}", "": _helper("vk_div")}, cost=2),
    # For a quotient that is about to be rounded: a GPU's own can miss an exact one by 2.5 ULP.
    Op.EXACT_DIV: Operation(_divide, {"float32": _helper("vk_exact_div"), "float64": "{0} / {1}"}, cost=4),
    Op.FMOD: Operation(np.fmod, _helper("vk_fmod"), cost=TRANSCENDENTAL),  # has the dividend's sign
    Op.FLOOR_MOD: Operation(np.mod, _helper("vk_floor_mod"), cost=TRANSCENDENTAL),  # has the divisor's
    Op.POW: Operation(_power, _helper("vk_pow"), cost=2 * TRANSCENDENTAL),
    Op.NEG: Operation(np.negative, "-{0}"),
    Op.ABS: Operation(np.abs, {"uint": "{0}", "": "abs({0})"}),
    Op.SIGN: Operation(np.sign, {"uint": "min({0}, {T}(1))", "int": "sign({0})", "": _helper("vk_sign", 1)}),
    Op.MIN: Operation(np.minimum, {"bool": "{0} && {1}", "float": _helper("vk_min"), "": "min({0}, {1})"}),
    Op.MAX: Operation(np.maximum, {"bool": "{0} || {1}", "float": _helper("vk_max"), "": "max({0}, {1})"}),
    Op.FLOOR: Operation(np.floor, {"float": "floor({0})", "": "{0}"}),
    Op.CEIL: Operation(np.ceil, {"float": "ceil({0})", "": "{0}"}),
    Op.TRUNC: Operation(np.trunc, {"float32": "trunc({0})", "float64": _helper("vk_trunc", 1), "": "{0}"}),
    Op.ROUND: Operation(np.round, {"float32": "roundEven({0})", "float64": _helper("vk_round", 1), "": "{0}"}),
    # The nearest integer from the second operand to the third, which are whole and below 2²². NaN gives one of those.
    Op.SATURATE: Operation(_saturate, {"float32": _helper("vk_saturate", 3)}, cost=3, result=I32),
    Op.SQRT: Operation(np.sqrt, {"float32": _helper("vk_sqrt", 1), "": "sqrt({0})"}, cost=2),
    Op.RSQRT: Operation(lambda x: 1 / np.sqrt(x), {"float32": _helper("vk_rsqrt", 1), "": "1.0 / sqrt({0})"}, cost=2),
    Op.EXP: _transcendental(np.exp, "exp"),
    Op.EXPM1: _transcendental(np.expm1, "expm1"),
    Op.LOG: _transcendental(np.log, "log"),
    Op.LOG1P: _transcendental(np.log1p, "log1p"),
    Op.SIGMOID: _transcendental(lambda x: 1 / (1 + np.exp(-x)), "sigmoid"),
    Op.ERF: _transcendental(np.vectorize(math.erf, otypes=[float]), "erf"),
    Op.SIN: _transcendental(np.sin, "sin"),
    Op.COS: _transcendental(np.cos, "cos"),
    Op.TAN: _transcendental(np.tan, "tan"),
    Op.ASIN: _transcendental(np.arcsin, "asin"),
    Op.ACOS: _transcendental(np.arccos, "acos"),
    Op.ATAN: _transcendental(np.arctan, "atan"),
    Op.SINH: _transcendental(np.sinh, "sinh"),
    Op.COSH: _transcendental(np.cosh, "cosh"),
    Op.TANH: _transcendental(np.tanh, "tanh"),
    Op.ASINH: _transcendental(np.arcsinh, "asinh"),
    Op.ACOSH: _transcendental(np.arccosh, "acosh"),
    Op.ATANH: _transcendental(np.arctanh, "atanh"),
    Op.IS_NAN: Operation(np.isnan, {"float": _helper("vk_is_nan", 1), "": "false"}, result=BOOL),
    Op.IS_INF: Operation(np.isinf, {"float": _helper("vk_is_inf", 1), "": "false"}, result=BOOL),
    Op.LT: Operation(np.less, "{0} < {1}", result=BOOL),
    Op.LE: Operation(np.less_equal, "{0} <= {1}", result=BOOL),
    Op.EQ: Operation(np.equal, "{0} == {1}", result=BOOL),
    Op.BIT_AND: Operation(np.bitwise_and, "{0} & {1}"),
    Op.BIT_OR: Operation(np.bitwise_or, "{0} | {1}"),
    Op.BIT_XOR: Operation(np.bitwise_xor, "{0} ^ {1}"),
    Op.SHIFT_LEFT: Operation(np.left_shift, "{0} << {1}"),  # by less than the register's width
    Op.SHIFT_RIGHT: Operation(np.right_shift, "{0} >> {1}"),
}


def compute(op: Op, dtype: DType, *operands: Array) -> Array:
    """Apply an operation whose result has this type."""
    with np.errstate(all="ignore"):
        result = np.asarray(OPERATIONS[op].numpy(*operands))
    return result.astype(dtype.register.numpy, copy=False) if dtype.is_float else convert(result, dtype)


def convert(values: Array, dtype: DType) -> Array:
    """Cast to the register type of `dtype`: floats round to even and overflow, integers truncate and wrap."""
    with np.errstate(all="ignore"):
        if dtype is INDEX:
            return np.asarray(np.clip(np.nan_to_num(values.astype(np.float64)), -INDEX_LIMIT, INDEX_LIMIT), np.int64)
        if values.dtype.kind == "f" and dtype.kind in ("int", "uint") and dtype.bits < 32:
            values = values.astype(np.int32)
        return values.astype(dtype.numpy, copy=False).astype(dtype.register.numpy, copy=False)
