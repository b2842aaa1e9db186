"""Shapes, axes, and the way between coordinates and flat positions."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias, overload

from vkplan.compiler.ir import algebra
from vkplan.compiler.ir.expr import Dim, Expr, SymbolRef, Var, all_of, dim, lift
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.rewriting import walk
from vkplan.compiler.ir.spans import terms_of
from vkplan.runtime.format.records import Symbol

Shape: TypeAlias = tuple[Dim, ...]
Index: TypeAlias = tuple[Expr, ...]


def symbolic(symbol: Symbol) -> Dim:
    """The size that a symbol stands for."""
    return dim(SymbolRef(symbol) * symbol.multiple)


def symbols_among(parts: Iterable[Expr]) -> list[SymbolRef]:
    """The symbols that these expressions depend on, in the order of their names."""
    found = {each for part in parts for each in part.variables if isinstance(each, SymbolRef)}
    return sorted(found, key=lambda each: each.symbol.name)


@overload
def ceil_div(size: int, step: int) -> int: ...
@overload
def ceil_div(size: Dim, step: Dim) -> Dim: ...
def ceil_div(size: Dim, step: Dim) -> Dim:
    return dim((size + step - 1) // step)


@overload
def round_up(size: int, step: int) -> int: ...
@overload
def round_up(size: Dim, step: int) -> Dim: ...
def round_up(size: Dim, step: int) -> Dim:
    return dim(ceil_div(size, step) * step)


def size_of(shape: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for size in shape:
        total = total * size
    return dim(total)


def capacity(*shape: Dim) -> int:
    """The most elements that a shape can hold."""
    return max(lift(size_of(shape)).high, 0)


def axes_for(shape: Iterable[Dim], prefix: str = "i") -> Index:
    """A coordinate for each dimension; the constant 0 where there is no choice."""
    return tuple(lift(0) if size == 1 else Var(f"{prefix}{n}", size) for n, size in enumerate(shape))


def variables_in(index: Iterable[Expr]) -> Index:
    """The coordinates of `axes_for` that do vary: these are a node's axes."""
    return tuple(axis for axis in index if isinstance(axis, Var))


def extent(axis: Expr) -> Dim:
    assert isinstance(axis, Var)
    return axis.extent


def extents(axes: Iterable[Expr]) -> Shape:
    return tuple(extent(axis) for axis in axes)


def inside(index: Sequence[Dim], shape: Sequence[Dim]) -> Expr:
    """Whether the coordinates lie within the shape."""
    return all_of((lift(at) >= 0) & (lift(at) < size) for at, size in zip(index, shape, strict=True))


def unflatten(position: Dim, shape: Sequence[Dim]) -> Index:
    """The coordinates of a row-major position."""
    rest, index = lift(position), [lift(0)] * len(shape)
    varying = [axis for axis, size in enumerate(shape) if size != 1]
    for axis in reversed(varying):
        rest, index[axis] = (rest, rest) if axis == varying[0] else algebra.divide(rest, lift(shape[axis]))
    return tuple(index)


def flatten(index: Sequence[Dim], shape: Sequence[Dim]) -> Expr:
    """The row-major position of coordinates. It undoes `unflatten`, so that reshapes cancel."""
    # One sum for all the axes of fixed size: addresses are most of the compiler's arithmetic.
    parts: list[tuple[Expr, int]] = []
    for at, size in zip(index, shape, strict=True):
        if isinstance(size, int):
            parts = [*((part, weight * size) for part, weight in parts), (lift(at), 1)]
        else:
            parts = [(algebra.linear(parts) * size + at, 1)]
    position = algebra.linear(parts)
    if len(_divisions(position)) < 2:
        return position
    constant = terms_of(position)[1]  # all that the lanes of a vector differ in, as a rule
    return _with_divisions_joined(position - constant) + constant


@algebra.remembering
def _with_divisions_joined(position: Expr) -> Expr:
    """Written as x - d * (x // d), remainders cancel against the quotients that they came with."""
    joined = position
    for atom in _divisions(position):
        if atom.op is Op.MOD:
            x, divisor = atom.args
            joined += coefficient_of(position, atom) * (x - x // divisor * divisor - atom)
    joined = _restore_remainders(joined)
    # Vector accesses and texels rest on the alignment, so no saving is worth hiding it.
    stays_aligned = algebra.alignment_of(joined) % algebra.alignment_of(position) == 0
    return joined if stays_aligned and _division_count(joined) < _division_count(position) else position


def coefficient_of(x: Expr, atom: Expr) -> Expr:
    return algebra.long_divide(x, atom)[0]


def atoms_of(x: Expr) -> list[Expr]:
    """The factors in `x` that depend on coordinates."""
    factors = (factor for monomial, _ in terms_of(x)[0] for factor in algebra.factors_of(monomial))
    return list(dict.fromkeys(factor for factor in factors if not factor.is_size))


def _divisions(x: Expr) -> list[Expr]:
    return [atom for atom in atoms_of(x) if atom.op in (Op.FLOORDIV, Op.MOD)]


def _division_count(x: Expr) -> int:
    return sum(part.op in (Op.FLOORDIV, Op.MOD) and not part.is_size for part in walk([x]))


def _restore_remainders(total: Expr) -> Expr:
    """Turn x - d * (x // d) back into x % d, whose range is known."""
    for atom in sorted(_divisions(total), key=lambda atom: atom.high):
        x, divisor = atom.args
        weight, rest = algebra.long_divide(-coefficient_of(total, atom), divisor)
        if atom.op is Op.FLOORDIV and rest == 0 and weight.low > 0:
            total += weight * (x % divisor - x + atom * divisor)
    return total
