"""Sizes as the plan's formulas."""

from functools import reduce

from vkplan.compiler.ir.algebra import terms_of
from vkplan.compiler.ir.dtypes import BOOL, INDEX
from vkplan.compiler.ir.expr import Dim, Expr
from vkplan.runtime.format.errors import ModelError
from vkplan.runtime.format.formulas import Formula

_OPERATORS = {name: name for name in ("floordiv", "mod", "min", "max", "lt", "eq", "and", "or", "not", "where")}
_OPERATORS["product"] = "mul"


def formula_of(size: Dim) -> Formula:
    if not isinstance(size, Expr) or size.op == "const":
        return int(size)
    if size.op == "symbol":
        return _term(size, 1)
    if size.op == "sum":
        terms, constant = terms_of(size)
        return _joined("add", [_term(*term) for term in terms] + [constant] * bool(constant))
    if size.op == "cast" and size.args[0].dtype is BOOL:
        return formula_of(size.args[0])
    if size.op not in _OPERATORS or any(arg.dtype not in (INDEX, BOOL) for arg in size.args):
        raise ModelError(f"the size {size} cannot be worked out at the run; fix the dimensions in it with --dim")
    operands = [formula_of(arg) for arg in size.args]
    return (size.op, *operands) if size.op in ("not", "where") else _joined(_OPERATORS[size.op], operands)


def _term(monomial: Expr, weight: int) -> Formula:
    factor: Formula
    if monomial.op != "symbol":
        factor = formula_of(monomial)
    elif weight % monomial.value.multiple == 0:  # the atom counts multiples
        factor, weight = monomial.value.name, weight // monomial.value.multiple
    else:
        factor = ("floordiv", monomial.value.name, monomial.value.multiple)
    return factor if weight == 1 else ("mul", factor, weight)


def _joined(operator: str, operands: list[Formula]) -> Formula:
    return reduce(lambda a, b: (operator, a, b), operands)
