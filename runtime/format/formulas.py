"""The formulas of a plan, which give its sizes from its symbols."""

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

# A number, a symbol's name, or (operator, *operands). The operators are add, mul, floordiv, mod, min,
# max, lt, eq, and, or (two operands each, with Python's meaning and 0 or 1 for truth), not, and where.
Formula: TypeAlias = "int | str | tuple[Formula, ...]"

# The values of a plan's symbols. Never changed once made, so that results can be remembered by identity.
Sizes: TypeAlias = Mapping[str, int]
Bounds: TypeAlias = tuple[int, int]  # the least and the most

# Division by zero gives zero, since both arms of a `where` are evaluated.
OPERATORS: dict[str, tuple[int, Callable[..., int]]] = {
    "add": (2, operator.add),
    "mul": (2, operator.mul),
    "floordiv": (2, lambda a, b: a // b if b else 0),
    "mod": (2, lambda a, b: a % b if b else 0),
    "min": (2, lambda a, b: a if a < b else b),
    "max": (2, lambda a, b: a if a > b else b),
    "lt": (2, lambda a, b: 1 if a < b else 0),
    "eq": (2, lambda a, b: 1 if a == b else 0),
    "and": (2, lambda a, b: 1 if a and b else 0),
    "or": (2, lambda a, b: 1 if a or b else 0),
    "not": (1, lambda a: 0 if a else 1),
    "where": (3, lambda condition, a, b: a if condition else b),
}


def evaluate(formula: Formula, sizes: Sizes) -> int:
    if isinstance(formula, int):
        return formula
    if isinstance(formula, str):
        return sizes[formula]
    return OPERATORS[str(formula[0])][1](*[evaluate(operand, sizes) for operand in formula[1:]])


def bounds(formula: Formula, sizes: Mapping[str, Bounds]) -> Bounds:
    """What a formula stays within while each size stays within its own bounds. It need not reach them."""
    if isinstance(formula, int):
        return formula, formula
    if isinstance(formula, str):
        return sizes[formula]
    name, operands = str(formula[0]), [bounds(operand, sizes) for operand in formula[1:]]
    match name, operands:
        case "where", [_, then, otherwise]:
            reached = [*then, *otherwise]
        case "mod", [_, divisor]:
            reached = [0, *divisor]
        case "floordiv", [dividend, (low, _)] if low <= 0:
            reached = [*dividend, *(-end for end in dividend)]
        case "add" | "mul" | "floordiv" | "min" | "max", [left, right]:
            reached = [OPERATORS[name][1](a, b) for a in left for b in right]
        case _:
            reached = [0, 1]
    return min(reached), max(reached)


def symbols_in(formula: Formula) -> set[str]:
    if isinstance(formula, tuple):
        return set().union(*map(symbols_in, formula[1:]))
    return {formula} if isinstance(formula, str) else set()


def show(formula: Formula) -> str:
    if not isinstance(formula, tuple):
        return str(formula)
    operands = [show(operand) for operand in formula[1:]]
    sign = {"add": " + ", "mul": " * ", "floordiv": " // ", "mod": " % "}.get(str(formula[0]))
    return f"({sign.join(operands)})" if sign else f"{formula[0]}({', '.join(operands)})"


class Formulas:
    """Formulas that are evaluated together, each distinct part once."""

    def __init__(self, formulas: Iterable[Formula]) -> None:
        self._slots: dict[Formula, int] = {}
        self._values: list[int] = []
        self._symbols: list[tuple[int, str]] = []
        self._operations: list[tuple[int, Callable[..., int], list[int]]] = []
        self._results = [self._slot(formula) for formula in formulas]
        self._last: tuple[Sizes | None, tuple[int, ...]] = (None, ())

    def _slot(self, formula: Formula) -> int:
        if formula in self._slots:
            return self._slots[formula]
        slot = self._slots[formula] = len(self._values)
        self._values.append(formula if isinstance(formula, int) else 0)
        if isinstance(formula, str):
            self._symbols.append((slot, formula))
        elif isinstance(formula, tuple):
            operands = [self._slot(operand) for operand in formula[1:]]
            self._operations.append((slot, OPERATORS[str(formula[0])][1], operands))
        return slot

    def __call__(self, sizes: Sizes) -> tuple[int, ...]:
        if sizes is not self._last[0]:
            values = self._values
            for slot, name in self._symbols:
                values[slot] = sizes[name]
            for slot, function, operands in self._operations:
                if len(operands) == 2:  # three times as fast as the general form
                    values[slot] = function(values[operands[0]], values[operands[1]])
                else:
                    values[slot] = function(*[values[operand] for operand in operands])
            self._last = (sizes, tuple([values[slot] for slot in self._results]))
        return self._last[1]
