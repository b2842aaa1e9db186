"""Arithmetic, comparisons, logic and the elementary functions."""

import operator
from collections.abc import Callable
from functools import partial, reduce

from vkplan.compiler.frontend.analysis.static_values import static_value
from vkplan.compiler.frontend.builder import builder
from vkplan.compiler.frontend.ops.fractional_powers import fractional_power
from vkplan.compiler.frontend.registry import lowers, pointwise
from vkplan.compiler.frontend.tensor import Tensor, compute, elementwise
from vkplan.compiler.ir.conditionals import maximum, minimum, where
from vkplan.compiler.ir.dtypes import F32
from vkplan.compiler.ir.expr import Expr, apply, const, equal
from vkplan.compiler.ir.nodes import Map
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.rewriting import substitution

UNARY = {
    "Abs": Op.ABS,
    "Acos": Op.ACOS,
    "Acosh": Op.ACOSH,
    "Asin": Op.ASIN,
    "Asinh": Op.ASINH,
    "Atan": Op.ATAN,
    "Atanh": Op.ATANH,
    "Cos": Op.COS,
    "Cosh": Op.COSH,
    "Exp": Op.EXP,
    "Expm1": Op.EXPM1,
    "IsNaN": Op.IS_NAN,
    "Log": Op.LOG,
    "Log1p": Op.LOG1P,
    "Neg": Op.NEG,
    "Sigmoid": Op.SIGMOID,
    "Sign": Op.SIGN,
    "Sin": Op.SIN,
    "Sinh": Op.SINH,
    "Sqrt": Op.SQRT,
    "Tan": Op.TAN,
    "Tanh": Op.TANH,
}
ROUNDING = {"Ceil": Op.CEIL, "Floor": Op.FLOOR, "Round": Op.ROUND}
BINARY: dict[str, Callable[[Expr, Expr], Expr]] = {
    "Add": operator.add,
    "And": operator.and_,
    "BitwiseAnd": operator.and_,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
    "Div": operator.truediv,
    "Equal": equal,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Mul": operator.mul,
    "Or": operator.or_,
    "Sub": operator.sub,
    "Xor": operator.xor,
}
VARIADIC = {"Max": Op.MAX, "Min": Op.MIN, "Sum": Op.ADD}

_MOST_COMBINED = 7  # further operands to a node, which bounds its depth and the buffers that it binds
_MOST_MULTIPLIED = 16  # the largest constant exponent that becomes multiplications


def aligned(x: Tensor, rank: int, axis: int | None) -> Tensor:
    """Before opset 7, an operand could say at which axis of the other it starts."""
    return x if axis is None else x.reshape(x.shape + (1,) * (rank - axis % rank - x.rank))


def for_rounding(x: Tensor) -> Tensor:
    """If `x` is a quotient, the exact one: a GPU's 41 / 41 may be just under 1, which shows once it is floored."""
    node = builder().producers.get(x.value)
    if not (x.dtype.is_float and isinstance(node, Map) and node.stores[0].body.op is Op.DIV):
        return x
    store = node.stores[0]
    quotient = apply(Op.EXACT_DIV, *store.body.args)
    return compute(x.shape, lambda i: substitution(dict(zip(store.index, i, strict=True)))(quotient))


def _register_unary(name: str, operation: Op) -> None:
    @lowers(name)
    def unary(x: Tensor) -> Tensor:
        return (for_rounding(x) if name in ROUNDING else x).map(partial(apply, operation))


def _register_binary(name: str, function: Callable[[Expr, Expr], Expr]) -> None:
    @lowers(name)
    def binary(a: Tensor, b: Tensor, *, broadcast: int = 0, axis: int | None = None) -> Tensor:
        return elementwise(function, a, aligned(b, a.rank, axis))


def _combined(operation: Op, total: Tensor, *operands: Tensor) -> Tensor:
    for at in range(0, len(operands), _MOST_COMBINED):
        group = operands[at : at + _MOST_COMBINED]
        total = elementwise(lambda *values: reduce(partial(apply, operation), values), total, *group)
    return total


def _register_variadic(name: str, operation: Op) -> None:
    @lowers(name)
    def variadic(*operands: Tensor) -> Tensor:
        return _combined(operation, *operands)


for _name, _operation in (UNARY | ROUNDING).items():
    _register_unary(_name, _operation)
for _name, _function in BINARY.items():
    _register_binary(_name, _function)
for _name, _operation in VARIADIC.items():
    _register_variadic(_name, _operation)


@pointwise("Not", "BitwiseNot")
def invert(x: Expr) -> Expr:
    return ~x


@pointwise("Reciprocal")
def reciprocal(x: Expr) -> Expr:
    return 1 / x


@pointwise("Erf")
def erf(x: Expr) -> Expr:
    return apply(Op.ERF, x if x.dtype.is_float else x.cast(F32)).cast(x.dtype)


@pointwise("IsInf")
def is_inf(x: Expr, *, detect_negative: int = 1, detect_positive: int = 1) -> Expr:
    return apply(Op.IS_INF, x) & where(x < 0, bool(detect_negative), bool(detect_positive))


@lowers("Mean")
def mean(*operands: Tensor) -> Tensor:
    return _combined(Op.ADD, *operands) / len(operands)


@pointwise("Where")
def select(condition: Expr, chosen: Expr, otherwise: Expr) -> Expr:
    return where(condition, chosen, otherwise)


@pointwise("Mod")
def modulo(a: Expr, b: Expr, *, fmod: int = 0) -> Expr:
    return apply(Op.FMOD if fmod else Op.FLOOR_MOD, a, b)


@pointwise("BitShift")
def bit_shift(x: Expr, count: Expr, *, direction: str) -> Expr:
    if direction not in ("LEFT", "RIGHT"):
        raise ValueError(f"direction must be LEFT or RIGHT, not '{direction}'")
    last = x.dtype.bits - 1
    safe = count & last
    if direction == "LEFT":
        return where(equal(count, safe), x << safe, 0)
    return where(equal(count, safe), x >> safe, x >> last if x.dtype.kind == "int" else 0)


@pointwise("Clip")
def clip_to_attributes(x: Expr, *, min: float | None = None, max: float | None = None) -> Expr:
    x = x if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


@lowers("Clip", since=11)
def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    def clipped(value: Expr) -> Expr:
        value = value if low is None else maximum(value, low.item())
        return value if high is None else minimum(value, high.item())

    return x.map(clipped)


@lowers("Pow")
def power(base: Tensor, exponent: Tensor, *, broadcast: int = 0, axis: int | None = None) -> Tensor:
    fixed = static_value(exponent) if exponent.size == 1 else None

    def raised(x: Expr, y: Expr) -> Expr:
        simple = None if fixed is None else _simple_power(x, float(fixed.item()))
        return _general_power(x, y) if simple is None else simple

    return elementwise(raised, base, aligned(exponent, base.rank, axis))


def _simple_power(x: Expr, exponent: float) -> Expr | None:
    if x.dtype.is_float and abs(exponent) == 0.5:
        return apply(Op.SQRT if exponent > 0 else Op.RSQRT, x)
    if not exponent.is_integer() or abs(exponent) > _MOST_MULTIPLIED or (exponent < 0 and not x.dtype.is_float):
        return None
    product: Expr = const(1, x.dtype)
    for bit in f"{abs(int(exponent)):b}":
        product = product * product * (x if bit == "1" else 1)
    return 1 / product if exponent < 0 else product


def _general_power(x: Expr, y: Expr) -> Expr:
    if x.dtype.is_float:
        common = x.dtype if y.dtype is x.dtype else x.dtype.register
        return apply(Op.POW, x.cast(common), y.cast(common)).cast(x.dtype)
    by_multiplying = apply(Op.POW, x, y.cast(x.dtype))
    if not y.dtype.is_float:
        return by_multiplying
    return where(equal(apply(Op.FLOOR, y), y), by_multiplying, fractional_power(x, y))
