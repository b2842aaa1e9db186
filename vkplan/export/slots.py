"""A plan's formulas as C expressions, over one array `v` that holds the value of each."""

from collections import Counter
from typing import NamedTuple

from vkplan.runtime.format.errors import PlanError
from vkplan.runtime.format.formulas import Bounds, Formula, bounds, evaluate, symbols_in
from vkplan.runtime.format.records import PlanRecord

MOST = (1 << 63) - 1
_DEEPEST = 6  # of an expression. A deeper one is cut, for the reader's sake and the compiler's
_ARITHMETIC = {"add": "+", "mul": "*"}
# In C these give an int, and draw warnings for some operands. So they stand alone, on slots and numbers.
_LOGIC = {
    "lt": "{} < {}",
    "eq": "{} == {}",
    "and": "{} != 0 && {} != 0",
    "or": "{} != 0 || {} != 0",
    "not": "{} == 0",
    "where": "{} != 0 ? {} : {}",
}


class _Expression(NamedTuple):
    text: str
    bounds: Bounds
    depth: int = 0


class Slots:
    """Gives a slot to each formula that is asked for. The symbols come first, and then the derived sizes."""

    def __init__(self, plan: PlanRecord) -> None:
        self._symbols = {symbol.name: (symbol.low, symbol.high) for symbol in plan.symbols}
        self._derived = plan.derived_formulas
        self._slots: dict[Formula, int] = {name: slot for slot, name in enumerate([*self._symbols, *self._derived])}
        self._uses: Counter[Formula] = Counter()
        self._written: dict[Formula, _Expression] = {}
        self._statements: list[str] = []

    def __len__(self) -> int:
        return len(self._slots)

    def slot(self, formula: Formula) -> int:
        return self._slots.setdefault(_folded(formula), len(self._slots))

    def value(self, formula: Formula) -> str:
        """For a statement, where a number needs no slot."""
        formula = _folded(formula)
        return _number(formula) if isinstance(formula, int) else f"v[{self.slot(formula)}]"

    def statements(self) -> list[str]:
        """Those that fill every slot, and clear `fits` at an overflow. Ask last: shared parts get slots here."""
        for formula in [*self._derived.values(), *self._slots]:
            self._count_uses(formula)
        for formula in list(self._slots):
            self._expression(formula)
        return self._statements

    def _count_uses(self, formula: Formula) -> None:
        self._uses[formula] += 1
        if isinstance(formula, tuple) and self._uses[formula] == 1:
            for operand in formula[1:]:
                self._count_uses(operand)

    def _expression(self, formula: Formula) -> _Expression:
        formula = _folded(formula)
        if formula not in self._written:
            self._written[formula] = self._write(formula)
        return self._written[formula]

    def _write(self, formula: Formula) -> _Expression:
        if isinstance(formula, int):
            number = _Expression(_number(formula), (formula, formula))
            if formula in self._slots:
                self._stored(formula, number)
            return number
        if isinstance(formula, str):
            if formula in self._symbols:
                return _Expression(f"v[{self._slots[formula]}]", self._symbols[formula])
            return self._stored(formula, self._expression(self._derived[formula]))
        made = self._operation(str(formula[0]), formula[1:])
        stands_alone = formula[0] in _LOGIC or made.depth >= _DEEPEST or self._uses[formula] > 1
        return self._stored(formula, made) if stands_alone or formula in self._slots else made

    def _operation(self, operator: str, formulas: tuple[Formula, ...]) -> _Expression:
        operands = [self._expression(formula) for formula in formulas]
        names = tuple("abc"[: len(operands)])
        low, high = bounds((operator, *names), {name: each.bounds for name, each in zip(names, operands, strict=True)})
        texts = [each.text for each in operands]
        if operator in _LOGIC:
            is_settled = operator in ("lt", "eq") and texts[0] == texts[1]
            text = str(int(operator == "eq")) if is_settled else _LOGIC[operator].format(*texts)
        elif operator not in _ARITHMETIC:
            text = f"vkp_{operator}({texts[0]}, {texts[1]})"
        elif low >= -MOST and high <= MOST:
            text = f"({texts[0]} {_ARITHMETIC[operator]} {texts[1]})"
        else:
            text = f"vkp_{operator}({texts[0]}, {texts[1]}, &fits)"
            low, high = max(min(low, 0), -MOST), min(max(high, 0), MOST)  # an overflow gives 0
        return _Expression(text, (low, high), 1 + max(each.depth for each in operands))

    def _stored(self, formula: Formula, expression: _Expression) -> _Expression:
        place = f"v[{self.slot(formula)}]"
        self._statements.append(f"{place} = {expression.text};")
        return _Expression(place, expression.bounds)


def _folded(formula: Formula) -> Formula:
    return evaluate(formula, {}) if isinstance(formula, tuple) and not symbols_in(formula) else formula


def _number(number: int) -> str:
    if abs(number) > MOST:
        raise PlanError(f"the plan computes a size with {number}, which C cannot hold; compile it with fixed sizes")
    return str(int(number))
