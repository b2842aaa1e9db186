"""One immutable scalar expression type for dimensions, indices and values.

Expressions are interned, so equal structure is one object. Integer indices are kept in the normal form of
`algebra`, and carry their range. The operators build and simplify; `==` alone compares structure.
"""

from __future__ import annotations

import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, TypeAlias, Union
from weakref import WeakValueDictionary

import numpy as np

from vkplan.compiler.ir import scalar
from vkplan.compiler.ir.dtypes import BOOL, I32, I64, INDEX, U32, Array, DType

Dim: TypeAlias = Union[int, "Expr"]  # a fixed size is written as the plain integer
Operand: TypeAlias = Union["Expr", int, float]


class NotFixed(NotImplementedError):
    """A plain number was asked of an expression that varies from run to run."""


class Expr:
    """`op` is a scalar operation's name, or one of these:

    const, var, symbol, result   leaves; `value` is the number, (name, extent), the Symbol, or a stage's number
    run_number                   a leaf: how many runs the session has made, which no pass may take for a constant
    load                         `value` is the tensor and `args` the indices; out of range it gives garbage
    sum, product, floordiv, mod  index arithmetic; a sum's `value` is (coefficients, constant)
    and, or, not, where          both sides of a where are computed
    cast, bitcast                to `dtype`
    checked                      args[1]; the run fails with the message in `value` unless args[0] holds
    """

    __slots__ = ("__weakref__", "args", "depth", "dtype", "high", "is_size", "low", "op", "rank", "value", "variables")
    op: str
    dtype: DType
    args: tuple[Expr, ...]
    value: Any
    low: int
    high: int
    depth: int
    rank: int  # orders operands the same way in every process
    variables: frozenset[Expr]  # the vars, symbols and results within, and the symbols in those vars' extents
    is_size: bool  # made of symbols and constants only, so that the host can work it out

    __hash__ = object.__hash__
    __array_ufunc__ = None  # a NumPy scalar on the left defers to our reflected operators

    def __eq__(self, other: object) -> bool:
        return self is other or (self.op == "const" and isinstance(other, int | float) and self.value == other)

    def __repr__(self) -> str:
        from vkplan.compiler.ir.printer import format_expr

        return format_expr(self)

    def __bool__(self) -> bool:
        return bool(self._fixed())

    def __index__(self) -> int:
        return int(self._fixed())

    def _fixed(self) -> Any:
        if self.op != "const":
            raise NotFixed(f"'{self}' must be known at compile time; fix the sizes it depends on with --dim or --shape")
        return self.value

    def __add__(self, other: Operand) -> Expr:
        return apply("add", self, other)

    def __radd__(self, other: Operand) -> Expr:
        return apply("add", other, self)

    def __sub__(self, other: Operand) -> Expr:
        return apply("sub", self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return apply("sub", other, self)

    def __mul__(self, other: Operand) -> Expr:
        return apply("mul", self, other)

    def __rmul__(self, other: Operand) -> Expr:
        return apply("mul", other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return apply("div", self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return apply("div", other, self)

    def __floordiv__(self, other: Dim) -> Expr:
        return apply("floordiv", self, other)

    def __rfloordiv__(self, other: Dim) -> Expr:
        return apply("floordiv", other, self)

    def __mod__(self, other: Dim) -> Expr:
        return apply("mod", self, other)

    def __rmod__(self, other: Dim) -> Expr:
        return apply("mod", other, self)

    def __neg__(self) -> Expr:
        return apply("neg", self)

    def __abs__(self) -> Expr:
        return apply("abs", self)

    def __lt__(self, other: Operand) -> Expr:
        return apply("lt", self, other)

    def __le__(self, other: Operand) -> Expr:
        return apply("le", self, other)

    def __gt__(self, other: Operand) -> Expr:
        return apply("lt", other, self)

    def __ge__(self, other: Operand) -> Expr:
        return apply("le", other, self)

    def __and__(self, other: Operand) -> Expr:
        return all_of([self, other]) if self.dtype is BOOL else apply("bit_and", self, other)

    def __or__(self, other: Operand) -> Expr:
        return any_of([self, other]) if self.dtype is BOOL else apply("bit_or", self, other)

    def __xor__(self, other: Operand) -> Expr:
        return ~equal(self, other) if self.dtype is BOOL else apply("bit_xor", self, other)

    def __lshift__(self, other: Operand) -> Expr:
        return apply("shift_left", self, other)

    def __rshift__(self, other: Operand) -> Expr:
        return apply("shift_right", self, other)

    def __invert__(self) -> Expr:
        if self.dtype is not BOOL:
            return self ^ (self.dtype.limits[1] if self.dtype.kind == "uint" else -1)
        if self.op == "const":
            return const(not self.value, BOOL)
        if self.op == "lt" and self.args[0].dtype is INDEX:
            return self.args[1] <= self.args[0]
        return self.args[0] if self.op == "not" else make("not", BOOL, (self,))

    def cast(self, dtype: DType) -> Expr:
        """Convert as `scalar.convert` does."""
        if dtype is self.dtype:
            return self
        if self.op == "const":
            return const(scalar.convert(self.array(), dtype).item(), dtype)
        if self.op == "cast" and self.dtype in (I32, I64) and self.args[0].dtype in (INDEX, BOOL):
            return self.args[0].cast(dtype)
        if dtype is not INDEX:
            return make("cast", dtype, (self,))
        low, high = self.dtype.limits
        span = int(max(low, -scalar.INDEX_LIMIT)), int(min(high, scalar.INDEX_LIMIT))
        return make("cast", INDEX, (self,), span=span)

    def bitcast(self, dtype: DType) -> Expr:
        """Reinterpret between types of 32 bits, or between types of 64."""
        source = self.args[0] if self.op == "bitcast" else self
        if source.op == "const" and not dtype.is_float:
            return const(source.array().view(dtype.numpy).item(), dtype)
        return source if dtype is source.dtype else make("bitcast", dtype, (source,))

    def array(self) -> Array:
        """A constant's value, in its register type."""
        return np.asarray(self._fixed(), self.dtype.register.numpy)


_interned: WeakValueDictionary[tuple[object, ...], Expr] = WeakValueDictionary()
_interning = threading.Lock()
_NO_VARIABLES: frozenset[Expr] = frozenset()


@lru_cache(maxsize=4096)
def _stable_hash(text: str) -> int:
    return zlib.crc32(text.encode())


def make(op: str, dtype: DType, args: tuple[Expr, ...] = (), value: Any = None, span: tuple[int, int] = (0, 0)) -> Expr:
    """The one expression with this structure, unsimplified. `span` is an index's range."""
    key = (op, dtype, args, value.hex() if isinstance(value, float) else value)  # tells -0.0 from 0.0
    if (found := _interned.get(key)) is not None:
        return found
    new = Expr()
    new.op, new.dtype, new.args, new.value = op, dtype, args, value
    new.low, new.high = span
    new.variables = _NO_VARIABLES
    new.is_size = op not in ("var", "result", "load", "read", "run_number")
    new.depth = 0
    for arg in args:
        new.depth = max(new.depth, arg.depth + 1)
        new.is_size = new.is_size and arg.is_size
        if not arg.variables <= new.variables:
            new.variables = new.variables | arg.variables
    if op in ("var", "symbol", "result"):
        new.variables = frozenset([new]) | (lift(value[1]).variables if op == "var" else _NO_VARIABLES)
    if op in ("var", "symbol"):
        detail = _stable_hash(value[0] if op == "var" else value.name)
    else:
        detail = hash(value) if op in ("sum", "result") or isinstance(value, int) else 0
    new.rank = hash((_stable_hash(op), detail, *[arg.rank for arg in args]))
    with _interning:
        return _interned.setdefault(key, new)


def const(value: float, dtype: DType) -> Expr:
    if dtype is INDEX:
        if value != int(value):
            raise TypeError(f"{value} is not an index; cast the other operand to a float type")
        return _index_const(int(value))
    if dtype.is_float:
        with np.errstate(over="ignore"):
            return make("const", dtype, value=float(dtype.register.numpy.type(value)))
    return make("const", dtype, value=bool(value) if dtype is BOOL else int(value))


@lru_cache(maxsize=4096)
def _index_const(value: int) -> Expr:
    return make("const", INDEX, value=value, span=(value, value))


TRUE, FALSE = const(True, BOOL), const(False, BOOL)
RUN_NUMBER = make("run_number", U32)


def lift(operand: Operand, dtype: DType | None = None) -> Expr:
    """Make a plain number an expression: of `dtype`, or else a truth value or an index."""
    if isinstance(operand, Expr):
        return operand
    return const(operand, dtype or (BOOL if isinstance(operand, bool | np.bool_) else INDEX))


def dim(size: Dim) -> Dim:
    """A size in its plainest form."""
    return size if isinstance(size, Expr) and size.op != "const" else int(size)


def var(name: str, extent: Dim) -> Expr:
    """A coordinate that runs from 0 up to `extent`."""
    return make("var", INDEX, value=(name, dim(extent)), span=(0, max(lift(extent).high - 1, 0)))


def result(stage: int | tuple[int, int], dtype: DType) -> Expr:
    """What a stage of the enclosing node has accumulated. In a kernel, it is named by its stage and its lane."""
    return make("result", dtype, value=stage)


def _unify(operands: Iterable[Operand]) -> tuple[Expr, ...]:
    operands = tuple(operands)
    dtype = next((operand.dtype for operand in operands if isinstance(operand, Expr)), None)
    args = tuple([lift(operand, dtype) for operand in operands])
    for arg in args:
        if arg.dtype is not args[0].dtype:
            raise TypeError(f"operands have different types: {args[0].dtype} and {arg.dtype}")
    return args


def apply(op: str, *operands: Operand) -> Expr:
    """Apply a scalar operation. A plain number takes the type of the expressions beside it."""
    args = _unify(operands)
    if args[0].dtype is INDEX:
        return algebra.RULES[op](*args)
    dtype = scalar.OPERATIONS[op].result or args[0].dtype
    if all(arg.op == "const" for arg in args):
        return const(scalar.compute(op, dtype, *(arg.array() for arg in args)).item(), dtype)
    if op in _NEUTRAL and args[1] == _NEUTRAL[op]:
        return args[0]
    if op in ("add", "mul", "bit_or") and args[0] == _NEUTRAL[op]:
        return args[1]
    return make(op, dtype, args)


_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1, "bit_or": 0, "shift_left": 0, "shift_right": 0}


def equal(a: Operand, b: Operand) -> Expr:
    return apply("eq", a, b)


def minimum(a: Operand, b: Operand) -> Expr:
    return apply("min", a, b)


def maximum(a: Operand, b: Operand) -> Expr:
    return apply("max", a, b)


def clamp(x: Operand, low: Operand, high: Operand) -> Expr:
    return minimum(maximum(x, low), high)


def _connect(op: str, neutral: Expr, conditions: Iterable[Operand]) -> Expr:
    parts: dict[Expr, None] = {}
    for condition in conditions:
        part = lift(condition, BOOL)
        if part.op == "const" and part is not neutral:
            return part
        if part is not neutral:
            parts.update(dict.fromkeys(part.args if part.op == op else [part]))
    if len(parts) < 2:
        return next(iter(parts), neutral)
    return make(op, BOOL, tuple(sorted(parts, key=lambda part: part.rank)))


def all_of(conditions: Iterable[Operand]) -> Expr:
    return _connect("and", TRUE, conditions)


def any_of(conditions: Iterable[Operand]) -> Expr:
    return _connect("or", FALSE, conditions)


def where(condition: Operand, chosen: Operand, otherwise: Operand) -> Expr:
    test, (a, b) = lift(condition, BOOL), _unify((chosen, otherwise))
    if test.op == "const" or a is b:
        return b if test is FALSE else a
    if a.op == "where" and a.args[2] is b:
        return where(test & a.args[0], a.args[1], b)
    return make("where", a.dtype, (test, a, b), span=(min(a.low, b.low), max(a.high, b.high)))


def checked(condition: Expr, value: Expr, message: str) -> Expr:
    """`value`, which must be safe to use either way. The run fails afterwards if the condition did not hold."""
    if condition is TRUE:
        return value
    return make("checked", value.dtype, (condition, value), message, span=(value.low, value.high))


def rebuild(old: Expr, args: tuple[Expr, ...]) -> Expr:
    """The same operation on other operands, simplified anew."""
    match old.op:
        case "sum":
            return algebra.linear(zip(args, old.value[0], strict=True), old.value[1])
        case "product":
            return algebra.product(args)
        case "and":
            return all_of(args)
        case "or":
            return any_of(args)
        case "not":
            return ~args[0]
        case "where":
            return where(*args)
        case "cast":
            return args[0].cast(old.dtype)
        case "bitcast":
            return args[0].bitcast(old.dtype)
        case "checked":
            return checked(args[0], args[1], old.value)
        case op if op in scalar.OPERATIONS or op in algebra.RULES:
            return apply(op, *args)
    return make(old.op, old.dtype, args, old.value)


def substitution(mapping: Mapping[Expr, Expr]) -> Callable[[Expr], Expr]:
    """A function that replaces these variables, all at once."""
    done = dict(mapping)
    replaced = frozenset(mapping)

    def visit(expr: Expr) -> Expr:
        if (new := done.get(expr)) is None:
            if not expr.args or replaced.isdisjoint(expr.variables):
                return expr
            new = done[expr] = rebuild(expr, tuple([visit(arg) for arg in expr.args]))
        return new

    return visit


def rewriting(rule: Callable[[Expr], Expr | None]) -> Callable[[Expr], Expr]:
    """A function that applies a rule once to every part of an expression, from the leaves up."""
    done: dict[Expr, Expr] = {}

    def visit(expr: Expr) -> Expr:
        if (new := done.get(expr)) is None:
            args = tuple([visit(arg) for arg in expr.args])
            new = expr if args == expr.args else rebuild(expr, args)
            if (new.op == expr.op or not new.args) and (rewritten := rule(new)) is not None:
                new = rewritten
            done[expr] = new
        return new

    return visit


def walk(roots: Iterable[Expr]) -> Iterator[Expr]:
    """Each distinct part once, operands first."""
    seen: set[Expr] = set()
    stack = [(root, False) for root in roots][::-1]
    while stack:
        expr, expanded = stack.pop()
        if expanded:
            yield expr
        elif expr not in seen:
            seen.add(expr)
            stack.append((expr, True))
            stack.extend([(arg, False) for arg in reversed(expr.args)])


from vkplan.compiler.ir import algebra  # noqa: E402  (the operators above simplify through it, and it builds on them)
