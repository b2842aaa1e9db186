"""Expressions that turn on a comparison or a condition."""

from collections.abc import Callable

from vkplan.compiler.ir.dtypes import BOOL
from vkplan.compiler.ir.expr import FALSE, TRUE, Apply, Checked, Const, Expr, Operand, apply, lift, unify
from vkplan.compiler.ir.opcodes import Op


def minimum(a: Operand, b: Operand) -> Expr:
    return apply(Op.MIN, a, b)


def maximum(a: Operand, b: Operand) -> Expr:
    return apply(Op.MAX, a, b)


def clamp(x: Operand, low: Operand, high: Operand) -> Expr:
    return minimum(maximum(x, low), high)


def where(condition: Operand, chosen: Operand, otherwise: Operand) -> Expr:
    test, (a, b) = lift(condition, BOOL), unify((chosen, otherwise))
    if isinstance(test, Const) or a is b:
        return b if test is FALSE else a
    if a.op is Op.WHERE and a.args[2] is b:
        return where(test & a.args[0], a.args[1], b)
    return Apply(Op.WHERE, a.dtype, (test, a, b), span=(min(a.low, b.low), max(a.high, b.high)))


def within_choices(x: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """Change each value that it chooses between. Guards and choices stay outermost, where kernels look for them."""
    if x.op is not Op.WHERE:
        return change(x)
    return where(x.args[0], *(within_choices(side, change) for side in x.args[1:]))


def checked(condition: Expr, value: Expr, message: str) -> Expr:
    """`value`, which must be safe to use either way. The run fails afterwards if the condition did not hold."""
    return value if condition is TRUE else Checked(condition, value, message)
