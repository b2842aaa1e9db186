"""Which operands have to be hidden from the driver, so that it computes with NaN, infinity and -0 as they come.

`precise` keeps each rounding, but a driver may still assume that every number is finite. It then takes x - x and
x * 0 for 0, and x - y == 0 for x == y. It cannot do so with an operand whose value it does not see.
"""

import math

from vkplan.compiler.ir.dtypes import BOOL
from vkplan.compiler.ir.expr import Const, Expr
from vkplan.compiler.ir.opcodes import Op

_CANCELLING = {Op.ADD, Op.SUB, Op.DIV, Op.LT, Op.LE, Op.EQ}


class Temptations:
    """Follows the floats of one function as they are emitted."""

    def __init__(self) -> None:
        self._sources: dict[str, frozenset[str]] = {}  # what each temporary is computed from, all by their names

    def among(self, op: Op, operands: tuple[Expr, ...], names: list[str]) -> set[int]:
        """The positions of the operands to hide."""
        if op is Op.WHERE:
            return {1} if _looks_like_an_extreme(*operands) else set()
        if (op is not Op.MUL and op not in _CANCELLING) or not operands[0].dtype.is_float:
            return set()
        seen = [(n, x) for n, x in enumerate(operands) if op in (Op.MUL, Op.DIV) or isinstance(x, Const)]
        hidden = {number for number, operand in seen if _shows_zero_or_infinity(operand)}
        if op in _CANCELLING and not self._sources_of(names[0]).isdisjoint(self._sources_of(names[1])):
            hidden.add(1)
        return hidden

    def note(self, name: str, operands: tuple[Expr, ...], names: list[str]) -> None:
        varying = (each for each, x in zip(names, operands, strict=True) if x.dtype.is_float and not x.is_size)
        self._sources[name] = frozenset([name]).union(*map(self._sources_of, varying))

    def _sources_of(self, name: str) -> frozenset[str]:
        return self._sources.get(name) or frozenset([name])


def _looks_like_an_extreme(test: Expr, a: Expr, b: Expr) -> bool:
    """A device's own minimum and maximum drop a NaN that the choice would keep."""
    return a.dtype.is_float and any(part.op in (Op.LT, Op.LE) and {*part.args} == {a, b} for part in (test, *test.args))


def _shows_zero_or_infinity(x: Expr) -> bool:
    """As a constant does, or a mask."""
    if isinstance(x, Const):
        return x.value == 0 or not math.isfinite(x.value)
    if x.op is Op.CAST:
        return x.args[0].dtype is BOOL or _shows_zero_or_infinity(x.args[0])
    return x.op is Op.WHERE and any(isinstance(side, Const) and _shows_zero_or_infinity(side) for side in x.args[1:])
