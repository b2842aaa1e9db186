"""How a score depends on its product."""

import math

from vkplan.compiler.codegen.kernel_expressions import MultiplyAdd
from vkplan.compiler.ir.conditionals import where
from vkplan.compiler.ir.dtypes import F32, INDEX
from vkplan.compiler.ir.expr import FALSE, TRUE, Apply, Const, Expr, Result, const, equal
from vkplan.compiler.ir.indexing import coefficient_of
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.rewriting import rewriting

MODEST_SCALE = 1 << 12  # a tinier or huger one may be what keeps a score in range


def uses_product(x: Expr) -> bool:
    return any(isinstance(part, Result) for part in x.variables)


def scale_of(x: Expr) -> float | None:
    """By what it multiplies the product, if that is all that it does and the factor is positive and modest."""
    match x:
        case Result():
            return 1.0
        case Apply(op=Op.CAST, args=(inner,)) if x.dtype.is_float:
            return scale_of(inner)
        case Apply(op=Op.MUL, args=(inner, Const(value=factor)) | (Const(value=factor), inner)):
            scale = (scale_of(inner) or 0) * factor
        case Apply(op=Op.DIV, args=(inner, Const(value=divisor))) if divisor:
            scale = (scale_of(inner) or 0) / divisor
        case _:
            return None
    return scale if 1 / MODEST_SCALE < scale < MODEST_SCALE else None


def factored(score: Expr) -> tuple[float, Expr]:
    """A scale that a kernel can fold into its exponential, and the rest of the score in as few operations as may be."""
    if scale := scale_of(score):
        return scale, Result(0, F32)
    match score:
        case Apply(op=Op.CAST, args=(inner,)) if inner.dtype.is_float and score.dtype is F32:
            return factored(inner)
        case Apply(op=Op.WHERE, args=(seen, inner, hidden)) if hidden == -math.inf and not uses_product(seen):
            scale, rest = factored(inner)
            return scale, where(seen, rest, -math.inf)
    return 1.0, rewriting(_joined)(score)


def _joined(x: Expr) -> Expr | None:
    if x.op in (Op.MUL, Op.DIV) and (scale := scale_of(x)):
        return Result(0, x.dtype) * scale
    if x.op is Op.ADD and x.dtype.is_float:
        for scaled, bias in (x.args, x.args[::-1]):
            if (scale := scale_of(scaled)) and scale != 1:
                return MultiplyAdd(Result(0, x.dtype), const(scale, x.dtype), bias)
    return None


def where_clear(x: Expr) -> tuple[float, Expr]:
    """A scale, and a condition under which no mask or bias does anything more to the product."""
    if scale := scale_of(x):
        return scale, TRUE
    match x:
        case Apply(op=Op.CAST, args=(inner,)) if inner.dtype.is_float:
            return where_clear(inner)
        case Apply(op=Op.ADD, args=(a, b)) if uses_product(a) != uses_product(b):
            inner, holds = (a, equal(b, 0)) if uses_product(a) else (b, equal(a, 0))
        case Apply(op=Op.WHERE, args=(test, a, b)) if not uses_product(test):
            inner, holds = (a, test) if uses_product(a) else (b, ~test)
        case _:
            return 1.0, FALSE
    scale, also_holds = where_clear(inner)
    return scale, holds & also_holds


def clear_keys(condition: Expr, query: Expr, key: Expr) -> tuple[list[Expr], list[Expr]] | None:
    """The firsts and the ends of keys that a condition amounts to, if each moves steadily with the query."""
    if condition.op is Op.AND:
        firsts: list[Expr] = []
        ends: list[Expr] = []
        for part in condition.args:
            if (bounds := clear_keys(part, query, key)) is None:
                return None
            firsts += bounds[0]
            ends += bounds[1]
        return firsts, ends
    if condition.op is not Op.LT or condition.args[0].dtype is not INDEX:
        return None
    excess = condition.args[0] - condition.args[1]
    slope, drift = (coefficient_of(excess, axis) for axis in (key, query))
    rest = excess - slope * key
    if slope not in (1, -1) or not drift.is_size or not (rest - drift * query).variables.isdisjoint((query, key)):
        return None
    return ([], [-rest]) if slope == 1 else ([rest + 1], [])


def gain_of(x: Expr) -> float | None:
    """The most that it moves for each unit that the product does, if that is known. A finite product gives no NaN."""
    if not uses_product(x):
        return 0.0
    match x:
        case Result():
            return 1.0
        case Apply(op=Op.CAST | Op.NEG | Op.TANH, args=(inner,)) if x.dtype.is_float:
            weights = [(inner, 1.0)]
        case Apply(op=Op.MUL, args=(inner, Const(value=factor)) | (Const(value=factor), inner)):
            weights = [(inner, abs(factor))]
        case Apply(op=Op.DIV, args=(inner, Const(value=divisor))) if divisor:
            weights = [(inner, 1 / abs(divisor))]
        case Apply(op=Op.ADD | Op.SUB | Op.MIN | Op.MAX):
            weights = [(each, 1.0) for each in x.args]
        case Apply(op=Op.WHERE, args=(test, *sides)) if not uses_product(test):
            weights = [(each, 1.0) for each in sides]
        case _:
            return None
    total = 0.0
    for inner, weight in weights:
        if (gain := gain_of(inner)) is None:
            return None
        total += weight * gain
    return total
