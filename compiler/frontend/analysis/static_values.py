"""What a lowering can learn about a tensor's values: at compile time, or as sizes that are settled at the run."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from vkplan.compiler.frontend.analysis.elements import element, is_small, loads_of
from vkplan.compiler.frontend.analysis.folding import Dependence, ancestry, dependence, fold
from vkplan.compiler.frontend.analysis.intervals import interval, label_of, users_range
from vkplan.compiler.frontend.analysis.size_arithmetic import as_formula
from vkplan.compiler.frontend.analysis.value_numbering import first_of_kind
from vkplan.compiler.frontend.builder import builder
from vkplan.compiler.frontend.limits import MAX_FOLDED_STEPS, MAX_SEQUENCE
from vkplan.compiler.frontend.refusals import TooLarge
from vkplan.compiler.frontend.size_range import Range
from vkplan.compiler.frontend.tensor import Tensor, compute, constant
from vkplan.compiler.ir.conditionals import where
from vkplan.compiler.ir.dtypes import BOOL, I32, I64, INDEX, Array, DType
from vkplan.compiler.ir.expr import Const, Dim, Expr, SymbolRef, dim, equal, lift
from vkplan.compiler.ir.indexing import Index, flatten, symbolic
from vkplan.compiler.ir.nodes import Bind
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.rewriting import walk
from vkplan.compiler.ir.scalar import INDEX_LIMIT
from vkplan.compiler.ir.values import Load, Value
from vkplan.runtime import advice
from vkplan.runtime.format.records import Symbol
from vkplan.runtime.format.validation import MAX_SYMBOLS

_MOST_DERIVED = 2**24  # a looser bound than this says nothing useful about a size


class NeedsValue(NotImplementedError):
    """A shape, an axis or a structure depends on data.

    Pinning `inputs`, if there are any, would settle it. So would a range for the dimension `unbounded`.
    """

    def __init__(self, problem: str, value: Value, other_way: str = "", unbounded: str | None = None) -> None:
        self.unbounded = unbounded
        self.sources = sources = [
            each for each in ancestry(value, lambda each: each.data is not None) if each not in builder().producers
        ]
        pinnable = all(is_small(source) and source in builder().inputs for source in sources)
        self.inputs = tuple(source.name for source in sources) if pinnable else ()
        pin = f"pin it with {advice.constants(self.inputs)}" * bool(self.inputs)
        super().__init__(advice.advised(problem, pin, other_way, in_session="export the model with a constant there"))


def need_behind(error: BaseException | None) -> NeedsValue | None:
    """The outermost need among an error and its causes."""
    while error is not None and not isinstance(error, NeedsValue):
        error = error.__cause__
    return error


def static_value(tensor: Tensor) -> Array | None:
    """The tensor's value, if it can be worked out at compile time. From then on the tensor is a constant."""
    value = tensor.value
    if fold(value) is None and is_small(value) and not (value.dtype.is_float and dependence(value) is Dependence.DATA):
        numbers = []
        for load in loads_of(value):
            if not isinstance(found := element(load), Const):
                return None
            numbers.append(found.value)
        wide = np.array(numbers, value.dtype.register.numpy)
        value.data = wide.astype(value.dtype.numpy).reshape([int(size) for size in value.shape])
    return value.data


def required(tensor: Tensor) -> Array:
    """The value of a tensor that the operator cannot be compiled without."""
    if (array := static_value(tensor)) is not None:
        return array
    problem = f"'{label_of(tensor.value)}' must be known at compile time"
    if dependence(tensor.value) is Dependence.DATA:
        raise NeedsValue(f"{problem}, but depends on the data", tensor.value)
    nodes = [builder().producers[each] for each in ancestry(tensor.value, lambda each: each.data is not None)]
    if names := sorted({atom.symbol.name for node in nodes for atom in node.symbols}):
        raise NeedsValue(problem, tensor.value, advice.one_size_for(names))
    raise NeedsValue(f"{problem}, but a node before it passes the limit of {MAX_FOLDED_STEPS:,} steps", tensor.value)


def integers(tensor: Tensor) -> tuple[int, ...]:
    """The elements of a tensor that must be known, such as a list of axes."""
    return tuple(int(number) for number in required(_short(tensor)).flat)


def dims(tensor: Tensor) -> tuple[Dim, ...]:
    """The elements of a small tensor as sizes, which may be symbolic or negative. Floats are truncated."""
    if (array := static_value(_short(tensor))) is not None:
        return tuple(int(number) for number in array.flat)
    return tuple(_size(load) for load in loads_of(_integral(tensor).value))


def fact(condition: Tensor) -> Expr | None:
    """One truth value as a fact about sizes, unless it depends on the data."""
    return as_formula(element(condition.cast(BOOL).item()), builder().facts.bound)


def as_size(number: Tensor) -> Expr | None:
    """One integer in terms of sizes, unless it depends on the data."""
    return as_formula(element(number.item()), builder().facts.bound)


def from_dims(sizes: Sequence[Dim], shape: Sequence[int] | None = None, dtype: DType = I64) -> Tensor:
    """A tensor of these sizes: a vector, unless `shape` says otherwise."""
    plain, form = [dim(size) for size in sizes], (len(sizes),) if shape is None else tuple(shape)
    if all(isinstance(size, int) for size in plain):
        return constant(np.array(plain, dtype.numpy).reshape(form))

    def choose(index: Index) -> Expr:
        chosen = lift(plain[-1]).cast(dtype)
        for position, size in enumerate(plain[:-1]):
            chosen = where(equal(flatten(index, form), position), lift(size).cast(dtype), chosen)
        return chosen

    return compute(form, choose)


def bind(count: Tensor, bound: Dim | None, label: str = "") -> Dim:
    """Make one number, computed on the device, a size.

    The user's range under the label, by default the result's name, replaces `bound`.
    """
    whole = _integral(count)
    if (formula := as_size(whole)) is not None:
        return dim(formula)
    load, label = whole.item(), label or builder().stem
    if (given := users_range(label)) is not None:
        return _bind(load, label, given)
    return _size(load) if bound is None else _bind(load, label, Range(0, max(lift(bound).high, 0)))


def _integral(tensor: Tensor) -> Tensor:
    return tensor if tensor.dtype.kind in ("int", "uint") else tensor.cast(I64)


def _short(tensor: Tensor) -> Tensor:
    if int(tensor.size) > MAX_SEQUENCE:
        raise ValueError(f"'{label_of(tensor.value)}' lists {tensor.size:,} numbers; the limit is {MAX_SEQUENCE:,}")
    return tensor


def _size(load: Load) -> Dim:
    found, bound = element(load), builder().facts.bound
    if (formula := as_formula(found, bound)) is not None:
        return dim(formula)
    label = label_of((found if isinstance(found, Load) else load).tensor)
    for name in (label_of(load.tensor), label):
        if (given := users_range(name)) is not None:
            return _bind(load, name, given)
    sources = [part for part in walk([found]) if isinstance(part, Load) and part is not found and part not in bound]
    if any(source.dtype.kind not in ("int", "uint") or not is_small(source.tensor) for source in sources):
        sources = []
    if any(part.op is Op.WHERE and part.args[0].is_size for part in walk([found])):
        sources = []  # the side that is not chosen may be garbage
    # Binding the sources, rather than the sum or product, lets sizes such as n and n + 1 share a symbol.
    unbounded = _derived(found) is None
    for source in sources:
        if unbounded or users_range(label_of(source.tensor)):
            _size(source)
    if (formula := as_formula(found, bound)) is not None:
        return dim(formula)
    if (derived := _derived(found)) is not None:
        return _bind(load, label, derived)
    raise unbounded_size(label, load.tensor)


def unbounded_size(label: str, source: Value) -> NeedsValue:
    way = f"give its range with {advice.dims({label: (0, 'N')})}"
    return NeedsValue(f"the size in '{label}' depends on the data", source, way, unbounded=label)


def _derived(found: Expr) -> Range | None:
    low, high = interval(found)
    if not -_MOST_DERIVED <= high <= _MOST_DERIVED:
        return None
    return Range(math.floor(low if low >= -_MOST_DERIVED else min(high, 0)), math.ceil(high))


def _bind(load: Load, label: str, allowed: Range) -> Dim:
    bound, twin = builder().facts.bound, first_of_kind(load.tensor)[load.args]
    if twin not in bound:
        # A number that has saturated must not pass for a size.
        low, high = max(allowed.low, 1 - INDEX_LIMIT), min(allowed.high, INDEX_LIMIT - 1)
        symbol = Range.of((low, high, allowed.multiple), f"'{label}'", low).symbol(label)
        message = f"the size that the data gives '{label}' is not {symbol.range_text}"
        bound[twin] = add_bind(load, symbol, message, dimension=label)
        if len(bound) > MAX_SYMBOLS and len(set(bound.values())) > MAX_SYMBOLS:
            raise TooLarge(f"the model has over {MAX_SYMBOLS:,} sizes that depend on the data, which is the limit")
    return bound.setdefault(element(load), bound[twin])


def add_bind(number: Expr, symbol: Symbol, message: str, dimension: str = "") -> Dim:
    """Have the host read a number into a symbol, and fail with the message if it is out of the symbol's range."""
    source = compute((), lambda _: number.cast(INDEX).cast(I32))  # saturates, so an overflow cannot wrap into range
    builder().add(
        Bind(
            source=source.value, symbol=SymbolRef(symbol), message=message, dimension=dimension, origin=builder().origin
        )
    )
    return symbolic(symbol)
