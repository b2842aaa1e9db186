"""Sizes as the plan's formulas."""

from collections.abc import Iterable
from functools import reduce

from vkplan.compiler.ir.dtypes import BOOL, INDEX
from vkplan.compiler.ir.expr import Const, Dim, Expr, Sum, SymbolRef
from vkplan.compiler.ir.indexing import symbols_among
from vkplan.compiler.ir.named_sizes import NamedSize, unsettled_names
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.spans import terms_of
from vkplan.runtime import advice
from vkplan.runtime.format.errors import ModelError
from vkplan.runtime.format.formulas import Formula
from vkplan.runtime.format.records import Derived, Symbol
from vkplan.runtime.format.validation import MAX_SYMBOLS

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


class FormulaWriter:
    """Writes one plan's formulas, and gathers the derived sizes that they and its shaders name."""

    def __init__(self, symbols: Iterable[Symbol]) -> None:
        self.symbols = tuple(symbols)
        self.run_count_word = len(self.symbols)
        self.derived: dict[NamedSize, Derived] = {}
        self._words: dict[Symbol | NamedSize, int] = {symbol: word for word, symbol in enumerate(self.symbols)}
        self._check_count()

    def __call__(self, size: Dim) -> Formula:
        if not isinstance(size, Expr) or isinstance(size, Const):
            return int(size)
        if isinstance(size, SymbolRef):
            return self._term(size, 1)
        if isinstance(size, NamedSize):
            self._derive(size)
            return size.name
        if isinstance(size, Sum):
            terms, constant = terms_of(size)
            return _joined("add", [self._term(*term) for term in terms] + [constant] * bool(constant))
        if size.op is Op.CAST and size.args[0].dtype is BOOL:
            return self(size.args[0])
        if size.op not in _OPERATORS or any(arg.dtype not in (INDEX, BOOL) for arg in size.args):
            way = advice.one_size_for([atom.symbol.name for atom in symbols_among([size])])
            raise ModelError(advice.advised(f"the size {size} cannot be worked out at the run", way))
        operator, operands = _OPERATORS[size.op], [self(arg) for arg in size.args]
        return (operator, *operands) if size.op in (Op.NOT, Op.WHERE) else _joined(operator, operands)

    def word_of(self, size: Symbol | NamedSize) -> int:
        """Where shaders find it in the parameter buffer."""
        if isinstance(size, NamedSize):
            self._derive(size)
        return self._words[size]

    def _derive(self, size: NamedSize) -> None:
        for each in unsettled_names(size, self.derived.__contains__):
            self.derived[each] = Derived(each.name, self(each.definition))
            self._words[each] = self.run_count_word + len(self.derived)
        self._check_count()

    def _check_count(self) -> None:
        if len(self._words) > MAX_SYMBOLS:
            problem = f"the plan needs over {MAX_SYMBOLS:,} sizes that vary"
            raise ModelError(advice.advised(problem, advice.one_size_for(["some dimensions"])))

    def _term(self, monomial: Expr, weight: int) -> Formula:
        factor: Formula
        if not isinstance(monomial, SymbolRef):
            factor = self(monomial)
        elif weight % monomial.symbol.multiple == 0:  # the atom counts multiples
            factor, weight = monomial.symbol.name, weight // monomial.symbol.multiple
        else:
            factor = ("floordiv", monomial.symbol.name, monomial.symbol.multiple)
        return factor if weight == 1 else ("mul", factor, weight)


def _joined(operator: str, operands: list[Formula]) -> Formula:
    return reduce(lambda a, b: (operator, a, b), operands)
