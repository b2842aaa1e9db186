"""The range of a weighted sum."""

import math
from collections.abc import Iterable
from functools import lru_cache

from vkplan.compiler.ir.expr import Expr, IndexConst, Sum
from vkplan.compiler.ir.opcodes import Op

Terms = list[tuple[Expr, int]]

CHOICES = (Op.MIN, Op.MAX, Op.WHERE)
_MOST_STEPS = 8  # of elimination, each of which may double the cases


def terms_of(x: Expr) -> tuple[Terms, int]:
    """The monomials of `x` with their coefficients, and its constant."""
    if isinstance(x, Sum):
        return list(zip(x.args, x.coefficients, strict=True)), x.constant
    return ([], x.value) if isinstance(x, IndexConst) else ([(x, 1)], 0)


def span_of(terms: Iterable[tuple[Expr, int]], constant: int) -> tuple[int, int]:
    """As if the terms had nothing to do with each other."""
    low = high = constant
    for monomial, coefficient in terms:
        low += coefficient * (monomial.low if coefficient > 0 else monomial.high)
        high += coefficient * (monomial.high if coefficient > 0 else monomial.low)
    return low, high


def span_of_size(terms: Terms, constant: int) -> tuple[int, int]:
    """This sees that n - max(n - 3, 0) is at most 3. Otherwise each cut and join would double a tensor's room."""
    if len(terms) > _MOST_STEPS:
        return span_of(terms, constant)
    opposite = tuple((monomial, -weight) for monomial, weight in terms)
    return constant - _highest(opposite, _MOST_STEPS), constant + _highest(tuple(terms), _MOST_STEPS)


@lru_cache(maxsize=1 << 16)
def _highest(terms: tuple[tuple[Expr, int], ...], steps: int) -> int:
    """An upper bound, found by putting an atom's operands in its place, where they may cancel."""
    plain = span_of(terms, 0)[1]
    open_terms = [term for term in terms if _can_open(term[0]) and _is_entangled(term[0], terms)]
    if not open_terms or not steps:
        return plain
    if (common := math.gcd(*(weight for _, weight in terms))) > 1:  # so that all lanes of a vector get one guard
        return common * _highest(tuple((atom, weight // common) for atom, weight in terms), steps)
    # An atom waits for those that hold it, since opening them brings more of it.
    held = frozenset[Expr]().union(*(_parts_of(atom) for atom, _ in open_terms))
    atom, weight = max(open_terms, key=lambda term: (term[0] not in held, not _takes_least(*term), term[0].rank))

    def with_operand(operand: Expr, scale: int = 1) -> int:
        inner, constant = terms_of(operand)
        total = {other: each * scale for other, each in terms if other is not atom}
        for other, each in inner:
            total[other] = total.get(other, 0) + each * weight
        return constant * weight + _highest(tuple(term for term in total.items() if term[1]), steps - 1)

    if atom.op is Op.FLOORDIV:  # d * (x // d) is x, less a remainder
        dividend, divisor = atom.args[0], int(atom.args[1])
        return min(plain, (with_operand(dividend, divisor) + max(-weight, 0) * (divisor - 1)) // divisor)
    cases = [with_operand(side) for side in atom.args[-2:]]
    return min(plain, min(cases) if _takes_least(atom, weight) else max(cases))


@lru_cache(maxsize=1 << 12)
def _parts_of(x: Expr) -> frozenset[Expr]:
    return frozenset(x.args).union(*map(_parts_of, x.args))


def _can_open(atom: Expr) -> bool:
    return atom.op in CHOICES or (atom.op is Op.FLOORDIV and isinstance(atom.args[1], IndexConst))


def _is_entangled(atom: Expr, terms: Iterable[tuple[Expr, int]]) -> bool:
    return any(other is not atom and not atom.variables.isdisjoint(other.variables) for other, _ in terms)


def _takes_least(atom: Expr, weight: int) -> bool:
    """Whether either operand gives a bound. Such an atom is opened last, when the better one is plain to see."""
    return atom.op is (Op.MIN if weight > 0 else Op.MAX)
