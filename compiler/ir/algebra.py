"""The normal form of index arithmetic: polynomials over atoms, with what the ranges decide removed."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from vkplan.compiler.ir.dtypes import BOOL, INDEX
from vkplan.compiler.ir.expr import (
    FALSE,
    INDEX_RULES,
    TRUE,
    Apply,
    Checked,
    Expr,
    IndexConst,
    Sum,
    SymbolRef,
    Var,
    lift,
)
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.spans import span_of, span_of_size, terms_of


def factors_of(monomial: Expr) -> tuple[Expr, ...]:
    return monomial.args if monomial.op is Op.PRODUCT else (monomial,)


def divisor_of(x: Expr) -> int:
    """The largest number known to divide `x`; 0 for zero itself."""
    return math.gcd(terms_of(x)[1], alignment_of(x))


def alignment_of(x: Expr) -> int:
    """The largest number known to divide `x` less its constant; 0 for a constant."""
    return math.gcd(*[coefficient for _, coefficient in terms_of(x)[0]])


def linear(parts: Iterable[tuple[Expr, int]], constant: int = 0) -> Expr:
    """The weighted sum of any index expressions."""
    collected: dict[Expr, int] = {}
    for part, weight in parts:
        if isinstance(part, Sum):
            constant += weight * part.constant
            for monomial, coefficient in zip(part.args, part.coefficients, strict=True):
                collected[monomial] = collected.get(monomial, 0) + weight * coefficient
        elif part.low == part.high and not isinstance(part, Checked):
            constant += weight * part.low
        else:
            collected[part] = collected.get(part, 0) + weight
    terms = [term for term in collected.items() if term[1]]
    if not terms:
        return lift(constant)
    if len(terms) > 1:
        terms.sort(key=lambda term: (-abs(term[1]), term[0].rank))
    elif terms[0][1] == 1 and constant == 0:
        return terms[0][0]
    monomials, coefficients = zip(*terms, strict=True)
    if len(terms) < 2 or not all(monomial.is_size for monomial in monomials):
        return Sum(monomials, coefficients, constant, span_of(terms, constant))
    low, high = span_of_size(terms, constant)
    return lift(low) if low == high else Sum(monomials, coefficients, constant, (low, high))


def _monomial(factors: Sequence[Expr]) -> Expr:
    if len(factors) < 2:
        return factors[0] if factors else lift(1)
    low = high = 1
    for factor in factors:
        corners = [low * factor.low, low * factor.high, high * factor.low, high * factor.high]
        low, high = min(corners), max(corners)
    return Apply(Op.PRODUCT, INDEX, tuple(sorted(factors, key=lambda factor: factor.rank)), span=(low, high))


def multiply(a: Expr, b: Expr) -> Expr:
    if isinstance(b, IndexConst):
        return linear([(a, b.value)])
    (a_terms, a_constant), (b_terms, b_constant) = terms_of(a), terms_of(b)
    crossed = [(_monomial(factors_of(x) + factors_of(y)), i * j) for x, i in a_terms for y, j in b_terms]
    return linear([*crossed, (a, b_constant), (b, a_constant)], -a_constant * b_constant)


def product(factors: Iterable[Expr]) -> Expr:
    total = lift(1)
    for factor in factors:
        total = multiply(total, factor)
    return total


def long_divide(x: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """A quotient and what remains, by division of polynomials: x = quotient * divisor + remainder."""
    terms, constant = terms_of(x)
    if isinstance(divisor, IndexConst):
        whole = [(monomial, weight // divisor.value) for monomial, weight in terms if weight % divisor.value == 0]
        rest = [(monomial, weight) for monomial, weight in terms if weight % divisor.value]
        return linear(whole, constant // divisor.value), linear(rest, constant % divisor.value)
    leading, scale = max(terms_of(divisor)[0], key=lambda term: len(factors_of(term[0])))
    whole = []
    for monomial, weight in terms:
        left = list(factors_of(monomial))
        if weight % scale == 0 and all(left.count(f) >= factors_of(leading).count(f) for f in factors_of(leading)):
            for factor in factors_of(leading):
                left.remove(factor)
            whole.append((_monomial(left), weight // scale))
    quotient = linear(whole)
    return quotient, x - quotient * divisor


def _split_digit(x: Expr, base: int = 0) -> tuple[int, Expr, Expr] | None:
    """Write x as step * upper + lower with 0 <= lower < step, for a step above 1 that divides `base`."""
    terms, constant = terms_of(x)
    found, step = None, base
    for count, (_, coefficient) in enumerate(terms, 1):
        if (step := math.gcd(step, coefficient)) == 1:
            break
        low, high = span_of(terms[count:], constant)
        if low // step == high // step:
            found = step, count, low // step
            break
    if found is None:
        return None
    step, count, carry = found
    upper = linear([(monomial, weight // step) for monomial, weight in terms[:count]], carry)
    return step, upper, linear(terms[count:], constant - carry * step)


def divide(x: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """Floor division and its remainder. The divisor is positive wherever the result is used."""
    if isinstance(divisor, IndexConst) and divisor.value <= 0:
        if divisor.value == 0:  # only an empty tensor has such an extent, and nothing reads it
            return lift(0), lift(0)
        quotient, remainder = divide(-x, -divisor)
        return quotient, -remainder
    whole, rest = long_divide(x, divisor)
    if isinstance(divisor, IndexConst):
        quotient, remainder = _divide_by_number(rest, divisor.value)
        return whole + quotient, remainder
    if is_nonnegative(rest) and is_nonnegative(divisor - 1 - rest):
        return whole, rest
    if rest.low < 0 <= x.low:
        whole, rest = lift(0), x
    if (common := divisor_of(divisor)) > 1 and (digit := _split_digit(rest, common)):
        step, upper, lower = digit
        quotient, remainder = divide(upper, divisor // step)
        return whole + quotient, remainder * step + lower
    return whole + _quotient(rest, divisor), _remainder(rest, divisor)


def _divide_by_number(x: Expr, divisor: int) -> tuple[Expr, Expr]:
    if x.low // divisor == x.high // divisor:
        return lift(x.low // divisor), x - x.low // divisor * divisor
    if digit := _split_digit(x, divisor):
        step, upper, lower = digit
        quotient, remainder = divide(upper, lift(divisor // step))
        return quotient, remainder * step + lower
    if x.op is Op.MOD and isinstance(modulus := x.args[1], IndexConst) and modulus.value % divisor == 0:
        quotient, remainder = divide(x.args[0], lift(divisor))
        return quotient % (modulus.value // divisor), remainder
    return _quotient(x, lift(divisor)), _remainder(x, lift(divisor))


def _quotient(x: Expr, divisor: Expr) -> Expr:
    terms, constant = terms_of(x)
    if len(terms) == 1 and terms[0][1] == 1 and terms[0][0].op is Op.FLOORDIV:
        inner, first = terms[0][0].args
        return (inner + first * constant) // (first * divisor)
    corners = [end // max(size, 1) for end in (x.low, x.high) for size in (divisor.low, divisor.high)]
    low, high = min(corners), max(corners)
    return lift(low) if low == high else Apply(Op.FLOORDIV, INDEX, (x, divisor), span=(low, high))


def _remainder(x: Expr, divisor: Expr) -> Expr:
    high = max(divisor.high - 1, 0)
    return Apply(Op.MOD, INDEX, (x, divisor), span=(0, min(high, x.high) if x.low >= 0 else high))


def _bound(x: Expr, upper: bool) -> Expr:
    """A bound on `x` in terms of symbols, which is tighter than its range where extents are symbolic."""
    if x.is_size:
        return x
    if isinstance(x, Sum):
        terms, constant = terms_of(x)
        return linear([(_bound(part, upper == (weight > 0)), weight) for part, weight in terms], constant)
    if isinstance(x, Var) and upper:
        return lift(x.extent - 1)
    if isinstance(x, Checked):
        return _bound(x.args[1], upper)
    match x.op, x.args:
        case Op.PRODUCT, factors if all(factor.low >= 0 for factor in factors):
            return product(_bound(factor, upper) for factor in factors)
        case Op.MOD, (_, divisor) if upper and divisor.is_size:
            return divisor - 1
        case Op.MIN, sides if upper:
            return _bound(max(sides, key=lambda side: (side.is_size, -side.high)), upper)
        case Op.FLOORDIV, (inner, divisor) if upper and divisor.is_size:
            whole, rest = long_divide(_bound(inner, upper) + 1, divisor)
            return whole - 1 if rest == 0 else _bound(inner, upper) // divisor
    return lift(x.high if upper else x.low)


def is_nonnegative(x: Expr) -> bool:
    """Whether `x >= 0` can be proved."""
    if x.low >= 0 or x.high < 0:
        return x.low >= 0
    return any(isinstance(variable, SymbolRef) for variable in x.variables) and _bound(x, upper=False).low >= 0


def _is_negative(x: Expr) -> Expr:
    if is_nonnegative(x):
        return FALSE
    if is_nonnegative(-1 - x):
        return TRUE
    while digit := _split_digit(x):  # so that every lane of an aligned vector gets the same guard
        x = digit[1]
    terms, constant = terms_of(x)
    return Apply(Op.LT, BOOL, (linear(terms), lift(-constant)))


def _equal(a: Expr, b: Expr) -> Expr:
    difference = a - b
    terms, constant = terms_of(difference)
    if not terms:
        return TRUE if constant == 0 else FALSE
    if not difference.low <= 0 <= difference.high or constant % alignment_of(difference):
        return FALSE
    sign = 1 if terms[0][1] > 0 else -1
    return Apply(Op.EQ, BOOL, ((difference - constant) * sign, lift(-constant * sign)))


def _extreme(op: Op, a: Expr, b: Expr) -> Expr:
    for small, large in ((a, b), (b, a)):
        if is_nonnegative(large - small):
            return small if op is Op.MIN else large
    pick = min if op is Op.MIN else max
    return Apply(op, INDEX, (a, b) if a.rank < b.rank else (b, a), span=(pick(a.low, b.low), pick(a.high, b.high)))


_RULES: dict[Op, Callable[..., Expr]] = {
    Op.ADD: lambda a, b: linear([(a, 1), (b, 1)]),
    Op.SUB: lambda a, b: linear([(a, 1), (b, -1)]),
    Op.NEG: lambda a: linear([(a, -1)]),
    Op.ABS: lambda a: _extreme(Op.MAX, _extreme(Op.MAX, a, -a), lift(0)),
    Op.MUL: multiply,
    Op.FLOORDIV: lambda a, b: divide(a, b)[0],
    Op.MOD: lambda a, b: divide(a, b)[1],
    Op.MIN: lambda a, b: _extreme(Op.MIN, a, b),
    Op.MAX: lambda a, b: _extreme(Op.MAX, a, b),
    Op.LT: lambda a, b: _is_negative(a - b),
    Op.LE: lambda a, b: _is_negative(linear([(a, 1), (b, -1)], -1)),
    Op.EQ: _equal,
}


def remembering(rule: Callable[..., Expr]) -> Callable[..., Expr]:
    """The lanes of a vector, and similar layers, repeat most of their arithmetic. No tensor is kept alive for that."""
    remembered = lru_cache(maxsize=2048)(rule)
    return lambda *args: (rule if args[0].reads or args[-1].reads else remembered)(*args)


INDEX_RULES.update({op: remembering(rule) for op, rule in _RULES.items()})
