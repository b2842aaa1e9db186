"""The formulas of a plan, which give its sizes from its symbols."""

import operator
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from typing import TypeAlias

# A number, a symbol's name, or (operator, *operands). The operators are add, mul, floordiv, mod, min,
# max, lt, eq, and, or (two operands each, with Python's meaning and 0 or 1 for truth), not, and where.
Formula: TypeAlias = "int | str | tuple[Formula, ...]"

# The values of a plan's symbols. Never changed once made, so that results can be remembered by identity.
Sizes: TypeAlias = Mapping[str, int]
Bounds: TypeAlias = tuple[int, int]  # the least and the most

_REMEMBERED_CHANGES = 16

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
        case "where", [(low, high), then, otherwise]:
            reached = [*then * (low != 0 or high != 0), *otherwise * (low <= 0 <= high)]
        case "mod", [_, divisor]:
            reached = [0, *divisor]
        case "floordiv", [dividend, (low, _)] if low <= 0:
            reached = [*dividend, *(-end for end in dividend)]
        case "add" | "mul" | "floordiv" | "min" | "max", [left, right]:
            reached = [OPERATORS[name][1](a, b) for a in left for b in right]
        case "lt", [left, right]:
            reached = [int(left[1] < right[0]), int(left[0] < right[1])]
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


_Operation: TypeAlias = tuple[int, Callable[..., int], int, int, int | None]  # its slot, and its operands'


class Formulas:
    """Formulas that are evaluated together: each distinct part once, and only if a symbol in it has changed.

    They may use the names of `defined`, each of which may use those before it.
    """

    def __init__(self, formulas: Iterable[Formula], defined: Iterable[tuple[str, Formula]] = ()) -> None:
        self._slots: dict[Formula, int] = {}
        self._values: list[int] = []
        self._sources: list[int] = []  # of each slot: a bit for each of the symbols in it
        self._symbols: list[tuple[int, str, int]] = []  # slot, name and bit
        self._operations: list[_Operation] = []
        for name, formula in defined:
            self._slots[name] = self._slot(formula)
        self._results = [self._slot(formula) for formula in formulas]
        self._affected: dict[int, list[_Operation]] = {-1: self._operations}  # by the bits of the changed symbols
        self._last: tuple[Sizes | None, tuple[int, ...]] = (None, ())

    def _slot(self, formula: Formula) -> int:
        if formula in self._slots:
            return self._slots[formula]
        operands = [self._slot(operand) for operand in formula[1:]] if isinstance(formula, tuple) else []
        slot = self._slots[formula] = len(self._values)
        self._values.append(formula if isinstance(formula, int) else 0)
        self._sources.append(reduce(operator.or_, (self._sources[operand] for operand in operands), 0))
        if isinstance(formula, str):
            self._sources[slot] = 1 << len(self._symbols)
            self._symbols.append((slot, formula, self._sources[slot]))
        elif isinstance(formula, tuple):
            count, function = OPERATORS[str(formula[0])]
            if count == 1:  # `not`, as the commonest form
                function, operands = OPERATORS["eq"][1], [*operands, self._slot(0)]
            self._operations.append((slot, function, operands[0], operands[1], operands[2] if count == 3 else None))
        return slot

    def __call__(self, sizes: Sizes) -> tuple[int, ...]:
        before, results = self._last
        if sizes is before:
            return results
        self._last = (None, ())  # an interrupt may leave the values half done
        values, changed = self._values, -1 if before is None else 0
        for slot, name, bit in self._symbols:
            if values[slot] != sizes[name]:
                values[slot] = sizes[name]
                changed |= bit
        if changed:
            for slot, function, a, b, c in self._affected_by(changed):
                values[slot] = function(values[a], values[b]) if c is None else values[b if values[a] else c]
            results = tuple([values[slot] for slot in self._results])
        self._last = (sizes, results)
        return results

    def _affected_by(self, changed: int) -> list[_Operation]:
        if changed not in self._affected and len(self._affected) <= _REMEMBERED_CHANGES:
            self._affected[changed] = [each for each in self._operations if self._sources[each[0]] & changed]
        return self._affected.get(changed, self._operations)


class Completion:
    """Adds the values of some named formulas to those of the symbols."""

    def __init__(self, defined: Mapping[str, Formula]) -> None:
        self._names = list(defined)
        self._values = Formulas(self._names, defined.items())

    def __call__(self, sizes: Sizes) -> Sizes:
        return {**sizes, **dict(zip(self._names, self._values(sizes), strict=True))} if self._names else sizes
