"""Run an index backwards: from the element that is touched to the point that touches it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from vkplan.compiler.ir.expr import Dim, Expr, Var, dim, lift
from vkplan.compiler.ir.indexing import Index, Shape, atoms_of, coefficient_of, extent, flatten, size_of, unflatten
from vkplan.compiler.ir.opcodes import Op


class _Digit(NamedTuple):
    """`axis // weight % size`."""

    axis: Expr
    weight: Dim
    size: Dim


def invert(index: Index, shape: Shape, element: Sequence[Expr]) -> dict[Expr, Expr] | None:
    """The value of each axis in `index` at which it equals `element`.

    None unless the index is plainly one-to-one and onto, as any chain of reshapes and transposes is.
    """
    if (solution := _solve(list(zip(index, shape, element, strict=True)))) is not None:
        return solution
    return _solve([(flatten(index, shape), size_of(shape), flatten(element, shape))])


def _solve(equations: Sequence[tuple[Expr, Dim, Expr]]) -> dict[Expr, Expr] | None:
    known: defaultdict[Expr, list[tuple[_Digit, Expr]]] = defaultdict(list)
    for number, size, value in equations:
        if (digits := _digits(number, size)) is None:
            return None
        for digit, part in zip(digits, unflatten(value, [digit.size for digit in digits]), strict=True):
            known[digit.axis].append((digit, part))
    solution = {}
    for axis, parts in known.items():
        ordered = _positional({digit.weight: digit for digit, _ in parts}, extent(axis))
        if ordered is None or len(ordered) != len(parts):
            return None
        solution[axis] = flatten([dict(parts)[digit] for digit in ordered], [digit.size for digit in ordered])
    return solution


def _digits(number: Expr, size: Dim) -> list[_Digit] | None:
    """The digits that make up a number below `size`, most significant first."""
    by_weight, total = {}, lift(0)
    for atom in atoms_of(number):
        weight, digit = coefficient_of(number, atom), _as_digit(atom)
        if digit is None or dim(weight) in by_weight:
            return None
        by_weight[dim(weight)] = digit
        total += weight * atom
    return _positional(by_weight, size) if total is number else None


def _positional(by_weight: dict[Dim, _Digit], size: Dim) -> list[_Digit] | None:
    """Order digits whose weights count through `size` with no gap or overlap."""
    ordered: list[_Digit] = []
    weight: Dim = 1
    while weight in by_weight:
        ordered.insert(0, by_weight.pop(weight))
        weight = dim(weight * ordered[0].size)
    return ordered if not by_weight and weight == size else None


def _as_digit(atom: Expr) -> _Digit | None:
    if isinstance(atom, Var):
        return _Digit(atom, 1, extent(atom))
    if atom.op not in (Op.FLOORDIV, Op.MOD) or not atom.args[1].is_size or (inner := _as_digit(atom.args[0])) is None:
        return None
    divisor = atom.args[1]
    if inner.size % divisor != 0:
        return None
    if atom.op is Op.MOD:
        return inner._replace(size=dim(divisor))
    return _Digit(inner.axis, dim(inner.weight * divisor), dim(inner.size // divisor))
