"""Sizes as the plan's formulas."""

from functools import reduce

from vkplan.compiler.ir.algebra import terms_of
from vkplan.compiler.ir.dtypes import BOOL, INDEX
from vkplan.compiler.ir.expr import Const, Dim, Expr, Sum, SymbolRef
from vkplan.compiler.ir.opcodes import Op
from vkplan.runtime.format.errors import ModelError
from vkplan.runtime.format.formulas import Formula

_OPERATORS = {
    Op.PRODUCT: "mul",
    Op.FLOORDIV: "floordiv",
    Op.MOD: "mod",
    Op.MIN: "min",
    Op.MAX: "max",
    Op.LT: "lt",
    Op.EQ: "eq",
    Op.AND: "and",
    Op.OR: "or",
    Op.NOT: "not",
    Op.WHERE: "where",
}


def formula_of(size: Dim) -> Formula:
    if not isinstance(size, Expr) or isinstance(size, Const):
        return int(size)
    if isinstance(size, SymbolRef):
        return _term(size, 1)
    if isinstance(size, Sum):
        terms, constant = terms_of(size)
        return _joined("add", [_term(*term) for term in terms] + [constant] * bool(constant))
    if size.op is Op.CAST and size.args[0].dtype is BOOL:
        return formula_of(size.args[0])
    if size.op not in _OPERATORS or any(arg.dtype not in (INDEX, BOOL) for arg in size.args):
        raise ModelError(f"the size {size} cannot be worked out at the run; fix the dimensions in it with --dim")
    operator, operands = _OPERATORS[size.op], [formula_of(arg) for arg in size.args]
    return (operator, *operands) if size.op in (Op.NOT, Op.WHERE) else _joined(operator, operands)


def _term(monomial: Expr, weight: int) -> Formula:
    factor: Formula
    if not isinstance(monomial, SymbolRef):
        factor = formula_of(monomial)
    elif weight % monomial.symbol.multiple == 0:  # the atom counts multiples
        factor, weight = monomial.symbol.name, weight // monomial.symbol.multiple
    else:
        factor = ("floordiv", monomial.symbol.name, monomial.symbol.multiple)
    return factor if weight == 1 else ("mul", factor, weight)


def _joined(operator: str, operands: list[Formula]) -> Formula:
    return reduce(lambda a, b: (operator, a, b), operands)
