"""One immutable scalar expression type for dimensions, indices and values.

Expressions are interned, so equal structure is one object. Integer indices are kept in the normal form of
`algebra`, and carry their range. The operators build and simplify; `==` alone compares structure.

An expression is an `Apply` of an `Op` to operands, or of a class whose fields say what else it needs.
"""

from __future__ import annotations

import threading
import typing
import zlib
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cache, lru_cache
from typing import ClassVar, Self, TypeAlias, TypeVar, Union
from weakref import WeakValueDictionary

import numpy as np

from vkplan.compiler.ir.dtypes import BOOL, I32, I64, INDEX, U32, Array, DType
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.scalar import INDEX_LIMIT, OPERATIONS, compute, convert
from vkplan.runtime import advice
from vkplan.runtime.format.records import Symbol

Dim: TypeAlias = Union[int, "Expr"]  # a fixed size is written as the plain integer
Operand: TypeAlias = Union["Expr", int, float]
Names: TypeAlias = Mapping["Expr", str]  # parts to print by name
Kind = TypeVar("Kind", bound="Expr")

# How each operation on indices is simplified. `algebra`, which builds on this module, enters the rules.
INDEX_RULES: dict[Op, Callable[..., Expr]] = {}

_interned: WeakValueDictionary[tuple[object, ...], Expr] = WeakValueDictionary()
_interning = threading.Lock()
_NO_VARIABLES: frozenset[Expr] = frozenset()


@lru_cache(maxsize=4096)
def _stable_hash(text: str) -> int:
    return zlib.crc32(text.encode())


class NotFixed(NotImplementedError):
    """A plain number was asked of an expression that varies from run to run."""


class Expr:
    """A subclass names its own `fields`, and its `__new__` passes their values to `_intern`."""

    __slots__ = ("__weakref__", "args", "depth", "dtype", "high", "is_size", "low", "payload", "rank", "reads",
                 "variables")  # fmt: skip
    dtype: DType
    args: tuple[Expr, ...]
    payload: tuple[Hashable, ...]  # the subclass's fields, for code that only copies or hashes them
    low: int
    high: int
    depth: int
    rank: int  # orders operands the same way in every process
    variables: frozenset[Expr]  # the Vars, SymbolRefs and Results within, and the SymbolRefs in those Vars' extents
    is_size: bool  # made of symbols and constants only, so that the host can work it out
    reads: bool  # a tensor, which it then keeps alive

    tag: ClassVar[str]  # of any class but Apply
    op: Op | None = None  # only an Apply has one
    fields: ClassVar[Sequence[str]] = ()
    needs_device = False  # whether its value is beyond the host, whatever its operands are
    holds_tensor = False

    __eq__ = object.__eq__
    __hash__ = object.__hash__
    __array_ufunc__ = None  # a NumPy scalar on the left defers to our reflected operators

    @classmethod
    def _intern(
        cls,
        dtype: DType,
        args: tuple[Expr, ...],
        payload: tuple[Hashable, ...],
        span: tuple[int, int] = (0, 0),
        identity: Hashable = None,
    ) -> Self:
        """The one expression with this structure. `span` is an index's range; `identity` is compared for `payload`."""
        key = (cls, dtype, args, identity or payload)
        if isinstance(found := _interned.get(key), cls):
            return found
        new = object.__new__(cls)
        new.dtype, new.args, new.payload = dtype, args, payload
        new.low, new.high = span
        for name, value in zip(cls.fields, payload, strict=True):
            setattr(new, name, value)
        depth, is_size, reads, variables = 0, not cls.needs_device, cls.holds_tensor, new._own_variables()
        for arg in args:
            depth = max(depth, arg.depth + 1)
            is_size = is_size and arg.is_size
            reads = reads or arg.reads
            if not arg.variables <= variables:
                variables = variables | arg.variables
        new.depth, new.is_size, new.reads, new.variables = depth, is_size, reads, variables
        new.rank = hash((_stable_hash(new.mnemonic), new._payload_rank(), *[arg.rank for arg in args]))
        with _interning:
            return typing.cast(Self, _interned.setdefault(key, new))

    @property
    def mnemonic(self) -> str:
        """It orders operands and is in the keys of tuning records, so it must not change."""
        return self.tag if self.op is None else self.op.text

    def _own_variables(self) -> frozenset[Expr]:
        return _NO_VARIABLES

    def _payload_rank(self) -> int:
        """A hash of the payload that is the same in every process, or 0 if there is none such."""
        return 0

    def with_args(self, args: tuple[Expr, ...]) -> Self:
        """The same over other operands, unsimplified and without a range."""
        return self._intern(self.dtype, args, self.payload)

    def format(self, named: Names) -> str:
        return f"{self.mnemonic}({self._format_args(named)})"

    def _format_args(self, named: Names) -> str:
        return ", ".join(named.get(arg) or arg.format(named) for arg in self.args)

    def _format_operand(self, named: Names) -> str:
        is_compound = self.op in _INFIX or isinstance(self, Sum)
        return named.get(self) or (f"({self.format(named)})" if is_compound else self.format(named))

    def __repr__(self) -> str:
        return self.format({})

    def __bool__(self) -> bool:
        return bool(self._fixed())

    def __index__(self) -> int:
        return int(self._fixed())

    def _fixed(self) -> float:
        names = sorted(each.symbol.name for each in self.variables if isinstance(each, SymbolRef))
        way = advice.one_size_for(names) * bool(names)
        raise NotFixed(advice.advised(f"'{self}' must be known at compile time", way))

    def __add__(self, other: Operand) -> Expr:
        return apply(Op.ADD, self, other)

    def __radd__(self, other: Operand) -> Expr:
        return apply(Op.ADD, other, self)

    def __sub__(self, other: Operand) -> Expr:
        return apply(Op.SUB, self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return apply(Op.SUB, other, self)

    def __mul__(self, other: Operand) -> Expr:
        return apply(Op.MUL, self, other)

    def __rmul__(self, other: Operand) -> Expr:
        return apply(Op.MUL, other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return apply(Op.DIV, self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return apply(Op.DIV, other, self)

    def __floordiv__(self, other: Dim) -> Expr:
        return apply(Op.FLOORDIV, self, other)

    def __rfloordiv__(self, other: Dim) -> Expr:
        return apply(Op.FLOORDIV, other, self)

    def __mod__(self, other: Dim) -> Expr:
        return apply(Op.MOD, self, other)

    def __rmod__(self, other: Dim) -> Expr:
        return apply(Op.MOD, other, self)

    def __neg__(self) -> Expr:
        return apply(Op.NEG, self)

    def __abs__(self) -> Expr:
        return apply(Op.ABS, self)

    def __lt__(self, other: Operand) -> Expr:
        return apply(Op.LT, self, other)

    def __le__(self, other: Operand) -> Expr:
        return apply(Op.LE, self, other)

    def __gt__(self, other: Operand) -> Expr:
        return apply(Op.LT, other, self)

    def __ge__(self, other: Operand) -> Expr:
        return apply(Op.LE, other, self)

    def __and__(self, other: Operand) -> Expr:
        return all_of([self, other]) if self.dtype is BOOL else apply(Op.BIT_AND, self, other)

    def __or__(self, other: Operand) -> Expr:
        return any_of([self, other]) if self.dtype is BOOL else apply(Op.BIT_OR, self, other)

    def __xor__(self, other: Operand) -> Expr:
        return ~equal(self, other) if self.dtype is BOOL else apply(Op.BIT_XOR, self, other)

    def __lshift__(self, other: Operand) -> Expr:
        return apply(Op.SHIFT_LEFT, self, other)

    def __rshift__(self, other: Operand) -> Expr:
        return apply(Op.SHIFT_RIGHT, self, other)

    def __invert__(self) -> Expr:
        if self.dtype is not BOOL:
            return self ^ (self.dtype.limits[1] if self.dtype.kind == "uint" else -1)
        if isinstance(self, Const):
            return const(not self.value, BOOL)
        if self.op is Op.LT and self.args[0].dtype is INDEX:
            return self.args[1] <= self.args[0]
        return self.args[0] if self.op is Op.NOT else Apply(Op.NOT, BOOL, (self,))

    def cast(self, dtype: DType) -> Expr:
        """Convert as `scalar.convert` does."""
        if dtype is self.dtype:
            return self
        if isinstance(self, Const):
            return const(convert(self.array(), dtype).item(), dtype)
        if self.op is Op.CAST and self.dtype in (I32, I64) and self.args[0].dtype in (INDEX, BOOL):
            return self.args[0].cast(dtype)
        if dtype is not INDEX:
            return Apply(Op.CAST, dtype, (self,))
        low, high = self.dtype.limits
        span = int(max(low, -INDEX_LIMIT)), int(min(high, INDEX_LIMIT))
        return Apply(Op.CAST, INDEX, (self,), span=span)

    def bitcast(self, dtype: DType) -> Expr:
        """Reinterpret between types of 32 bits, or between types of 64."""
        source = self.args[0] if self.op is Op.BITCAST else self
        if isinstance(source, Const) and not dtype.is_float:
            return const(source.array().view(dtype.numpy).item(), dtype)
        return source if dtype is source.dtype else Apply(Op.BITCAST, dtype, (source,))

    def array(self) -> Array:
        """A constant's value, in its register type."""
        return np.asarray(self._fixed(), self.dtype.register.numpy)


_INFIX = {Op.ADD: "+", Op.SUB: "-", Op.MUL: "*", Op.PRODUCT: "*", Op.DIV: "/", Op.FLOORDIV: "//", Op.MOD: "%"}
_INFIX |= {Op.LT: "<", Op.LE: "<=", Op.EQ: "==", Op.AND: "and", Op.OR: "or"}


class Apply(Expr):
    """An operation as it stands. `apply` and the operators simplify first."""

    __slots__ = fields = ("op",)
    op: Op

    def __new__(cls, op: Op, dtype: DType, args: tuple[Expr, ...], span: tuple[int, int] = (0, 0)) -> Self:
        return cls._intern(dtype, args, (op,), span)

    def format(self, named: Names) -> str:
        if self.op in _INFIX:
            return f" {_INFIX[self.op]} ".join(arg._format_operand(named) for arg in self.args)
        return f"{self.dtype if self.op is Op.CAST else self.op.text}({self._format_args(named)})"


class Const(Expr):
    """A number of its type's register. `const` rounds one."""

    __slots__ = fields = ("value",)
    tag = "const"
    value: float

    __hash__ = object.__hash__

    def __new__(cls, value: float, dtype: DType) -> Self:
        # As text, -0.0 differs from 0.0 and NaN equals itself.
        return cls._intern(dtype, (), (value,), identity=value.hex() if isinstance(value, float) else None)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, (int, float)) and self.value == other)

    def _fixed(self) -> float:
        return self.value

    def _payload_rank(self) -> int:
        return hash(self.value) if isinstance(self.value, int) else 0

    def format(self, named: Names) -> str:
        return f"{self.value:.7g}" if self.dtype.is_float else str(self.value)


class IndexConst(Const):
    __slots__ = ()
    value: int

    def __new__(cls, value: int) -> Self:
        return cls._intern(INDEX, (), (value,), (value, value))


class Var(Expr):
    """A coordinate that runs from 0 up to `extent`."""

    __slots__ = fields = ("name", "extent")
    tag, needs_device = "var", True
    name: str
    extent: Dim

    def __new__(cls, name: str, extent: Dim) -> Self:
        return cls._intern(INDEX, (), (name, dim(extent)), (0, max(lift(extent).high - 1, 0)))

    def _own_variables(self) -> frozenset[Expr]:
        return frozenset([self]) | lift(self.extent).variables

    def _payload_rank(self) -> int:
        return _stable_hash(self.name)

    def format(self, named: Names) -> str:
        return self.name


class SymbolRef(Expr):
    """A size that varies between runs. It counts the symbol's multiples, so that the algebra sees the divisor."""

    __slots__ = fields = ("symbol",)
    tag = "symbol"
    symbol: Symbol

    def __new__(cls, symbol: Symbol) -> Self:
        counts = (symbol.low + symbol.multiple - 1) // symbol.multiple, symbol.high // symbol.multiple
        return cls._intern(INDEX, (), (symbol,), counts)

    def _own_variables(self) -> frozenset[Expr]:
        return frozenset([self])

    def _payload_rank(self) -> int:
        return _stable_hash(self.symbol.name)

    def format(self, named: Names) -> str:
        return self.symbol.name if self.symbol.multiple == 1 else f"({self.symbol.name}/{self.symbol.multiple})"


class Result(Expr):
    """What a stage of the enclosing node has accumulated."""

    __slots__ = ("stage",)
    fields: ClassVar[Sequence[str]] = __slots__
    tag, needs_device = "result", True
    stage: int

    def __new__(cls, stage: int, dtype: DType) -> Self:
        return cls._intern(dtype, (), (stage,))

    def _own_variables(self) -> frozenset[Expr]:
        return frozenset([self])

    def _payload_rank(self) -> int:
        return hash(self.stage)

    def format(self, named: Names) -> str:
        return f"result{self.stage}"


class RunNumber(Expr):
    """How many runs the session has made, which no pass may take for a constant."""

    __slots__ = ()
    tag, needs_device = "run_number", True

    def __new__(cls) -> Self:
        return cls._intern(U32, (), ())


class Sum(Expr):
    """An index: each operand times its coefficient, plus a constant. `algebra.linear` makes one."""

    __slots__ = fields = ("coefficients", "constant")
    tag = "sum"
    coefficients: tuple[int, ...]
    constant: int

    def __new__(
        cls, args: tuple[Expr, ...], coefficients: tuple[int, ...], constant: int, span: tuple[int, int]
    ) -> Self:
        return cls._intern(INDEX, args, (coefficients, constant), span)

    def _payload_rank(self) -> int:
        return hash(self.payload)

    def format(self, named: Names) -> str:
        factors = ({1: "", -1: "-"}.get(weight, f"{weight}*") for weight in self.coefficients)
        terms = [factor + arg._format_operand(named) for factor, arg in zip(factors, self.args, strict=True)]
        return " + ".join(terms + [str(self.constant)] * bool(self.constant)).replace("+ -", "- ")


class Checked(Expr):
    """Its second operand. The run fails afterwards with the message unless the first holds."""

    __slots__ = fields = ("message",)
    tag = "checked"
    message: str

    def __new__(cls, condition: Expr, value: Expr, message: str) -> Self:
        return cls._intern(value.dtype, (condition, value), (message,), (value.low, value.high))


def const(value: float, dtype: DType) -> Const:
    if dtype is INDEX:
        if value != int(value):
            raise TypeError(f"{value} is not an index; cast the other operand to a float type")
        return _index_const(int(value))
    if dtype.is_float:
        with np.errstate(over="ignore"):
            return Const(float(dtype.register.numpy.type(value)), dtype)
    return Const(bool(value) if dtype is BOOL else int(value), dtype)


@lru_cache(maxsize=4096)
def _index_const(value: int) -> IndexConst:
    return IndexConst(value)


TRUE, FALSE = const(True, BOOL), const(False, BOOL)
RUN_NUMBER = RunNumber()


def lift(operand: Operand, dtype: DType | None = None) -> Expr:
    """Make a plain number an expression: of `dtype`, or else a truth value or an index."""
    if isinstance(operand, Expr):
        return operand
    if type(operand) is int and (dtype is None or dtype is INDEX):  # by far the commonest
        return _index_const(operand)
    return const(operand, dtype or (BOOL if isinstance(operand, bool | np.bool_) else INDEX))


def dim(size: Dim) -> Dim:
    """A size in its plainest form."""
    return size if isinstance(size, Expr) and not isinstance(size, Const) else int(size)


def unify(operands: Sequence[Operand]) -> tuple[Expr, ...]:
    """As expressions of one type."""
    dtype = None
    for operand in operands:  # not a generator, which would cost more than most operations do
        if isinstance(operand, Expr):
            dtype = operand.dtype
            break
    args = tuple([operand if isinstance(operand, Expr) else lift(operand, dtype) for operand in operands])
    for arg in args:
        if arg.dtype is not args[0].dtype:
            raise TypeError(f"operands have different types: {args[0].dtype} and {arg.dtype}")
    return args


def apply(op: Op, *operands: Operand) -> Expr:
    """Apply a scalar operation. A plain number takes the type of the expressions beside it."""
    args = unify(operands)
    if args[0].dtype is INDEX:
        return INDEX_RULES[op](*args)
    dtype = OPERATIONS[op].result or args[0].dtype
    if all(isinstance(arg, Const) for arg in args):
        return const(compute(op, dtype, *(arg.array() for arg in args)).item(), dtype)
    if op in _NEUTRAL and args[1] is _neutral(op, dtype):
        return args[0]
    if op in (Op.ADD, Op.MUL, Op.BIT_OR) and args[0] is _neutral(op, dtype):
        return args[1]
    return Apply(op, dtype, args)


# Adding +0.0 is not neutral: it turns -0.0 into +0.0.
_NEUTRAL = {Op.ADD: -0.0, Op.SUB: 0, Op.MUL: 1, Op.DIV: 1, Op.BIT_OR: 0, Op.SHIFT_LEFT: 0, Op.SHIFT_RIGHT: 0}


@cache
def _neutral(op: Op, dtype: DType) -> Const:
    return const(_NEUTRAL[op], dtype)


def equal(a: Operand, b: Operand) -> Expr:
    return apply(Op.EQ, a, b)


def _connect(op: Op, neutral: Expr, conditions: Iterable[Operand]) -> Expr:
    parts: dict[Expr, None] = {}
    for condition in conditions:
        part = lift(condition, BOOL)
        if isinstance(part, Const) and part is not neutral:
            return part
        if part is not neutral:
            parts.update(dict.fromkeys(part.args if part.op is op else [part]))
    if len(parts) < 2:
        return next(iter(parts), neutral)
    return Apply(op, BOOL, tuple(sorted(parts, key=lambda part: part.rank)))


def all_of(conditions: Iterable[Operand]) -> Expr:
    return _connect(Op.AND, TRUE, conditions)


def conjuncts(condition: Expr) -> tuple[Expr, ...]:
    """The conditions that it is `all_of`."""
    return condition.args if condition.op is Op.AND else (condition,)


def any_of(conditions: Iterable[Operand]) -> Expr:
    return _connect(Op.OR, FALSE, conditions)
