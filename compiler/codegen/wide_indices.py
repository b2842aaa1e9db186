"""Index arithmetic whose range passes 32 bits.

Sums and products may wrap on the way, since their low bits are right regardless. What divides, compares or converts
needs its operands whole.
"""

from functools import reduce

from vkplan.compiler.ir.conditionals import checked, where
from vkplan.compiler.ir.dtypes import BOOL, I32, I64, INDEX
from vkplan.compiler.ir.expr import Checked, Const, Expr, Sum, apply, const
from vkplan.compiler.ir.magnitudes import is_wide
from vkplan.compiler.ir.named_sizes import NamedSize, named
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.rewriting import find
from vkplan.compiler.ir.spans import terms_of

_NEED_WHOLE_OPERANDS = {Op.FLOORDIV, Op.MOD, Op.MIN, Op.MAX, Op.LT, Op.EQ, Op.CAST}


def without_wrapping(x: Expr) -> Expr | None:
    """Another way to compute an operation, if 32 bits might get it wrong: on the host, or else in int64."""
    if x.op not in _NEED_WHOLE_OPERANDS or not any(map(is_wide, x.args)):
        return None
    if x.op is Op.CAST:
        return _whole(x.args[0]).cast(x.dtype)
    if x.is_size and not find(Checked, [x]):
        return named(x)
    return _in_int64(x) if x.dtype is BOOL else _in_int64(x).cast(I32)


def _whole(x: Expr) -> Expr:
    if isinstance(x, Const):
        return const(min(max(x.value, I64.limits[0]), I64.limits[1]), I64)
    return _in_int64(x) if is_wide(x) else x.cast(I64)


def _in_int64(x: Expr) -> Expr:
    if isinstance(x, NamedSize):
        return _whole(x.definition)
    if isinstance(x, Checked):
        return checked(x.args[0], _whole(x.args[1]), x.message)
    if isinstance(x, Sum):
        terms, constant = terms_of(x)
        return sum((_whole(part) * weight for part, weight in terms), _whole(const(constant, INDEX)))
    if x.op is Op.WHERE:
        return where(x.args[0], _whole(x.args[1]), _whole(x.args[2]))
    assert x.op is not None, f"{x} cannot be wide"
    operands = [_whole(arg) for arg in x.args]
    match x.op:
        case Op.PRODUCT:
            return reduce(Expr.__mul__, operands)
        case Op.MOD:
            return apply(Op.FLOOR_MOD, *operands)
        case Op.FLOORDIV:
            return (operands[0] - apply(Op.FLOOR_MOD, *operands)) / operands[1]
    return apply(x.op, *operands)
