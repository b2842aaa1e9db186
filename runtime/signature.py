"""Fitting a caller's values to a plan's inputs, and finding the shapes of its outputs."""

import importlib
import math
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any, TypeAlias

import numpy as np

from vkplan.runtime import advice
from vkplan.runtime.format.errors import Error, InputError, PlanError
from vkplan.runtime.format.formulas import Completion, Formula, Formulas, Sizes, bounds, evaluate, show, symbols_in
from vkplan.runtime.format.records import Check, Port, Symbol
from vkplan.runtime.memory import Array
from vkplan.runtime.plan import Plan
from vkplan.runtime.tensors import DeviceTensor

Shape: TypeAlias = tuple[int, ...]
Held: TypeAlias = tuple[tuple[str, int], ...]  # the symbols that a session's state gives, and their values
Tensor: TypeAlias = Array | DeviceTensor

_REMEMBERED_SHAPES = 256
_MOST_QUOTED = 12
_NUMERIC = re.compile(r"bool|u?int\d+|b?float\d\w*")  # by name, since the kind of ml_dtypes' types says nothing


def as_array(value: Any, what: str, dtype: np.dtype[Any] | None = None) -> Array:
    """Make a dense array of the type. Floats may round; nothing else may change."""
    if isinstance(value, DeviceTensor):
        raise InputError(f"{what} is a DeviceTensor, but must be in host memory; call its numpy() first")
    try:
        value = _without_pytorchs_extras(value)
        foreign = hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)
        array: Array = np.from_dlpack(value) if foreign else np.asarray(value)
    except (BufferError, OverflowError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{what} cannot be read as an array in host memory: {error}") from error
    dtype = array.dtype.newbyteorder("=") if dtype is None else dtype
    if not _NUMERIC.fullmatch(array.dtype.name) and (array.dtype.kind, dtype.kind) != ("c", "c"):
        raise InputError(f"{what} has type {array.dtype.name}; give real numbers")
    if array.dtype.name == dtype.name:
        return np.asarray(array, dtype, order="C")
    with np.errstate(all="ignore"):
        wide = array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)
        cast = (array if array.dtype.kind in "biuf" else wide).astype(dtype, order="C")
        if dtype.kind == "c" or ("float" in dtype.name and "float" in array.dtype.name):
            changed = np.isfinite(wide) & ~np.isfinite(cast)
        else:  # the first comparison misses the low bits of large integers, and the second a wrapped sign
            changed = cast.astype(np.float64) != wide
            if array.dtype.kind in "iu":
                changed |= cast.astype(array.dtype) != array
    if changed.any():
        raise InputError(f"{what} must be {dtype.name}, which cannot hold its value {array[changed].flat[0]}")
    return cast


def _without_pytorchs_extras(value: Any) -> Any:
    """DLPack refuses a tensor that has a gradient's history, and NumPy one of bfloat16, which widens exactly."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor):
        return value
    return value.detach().float() if value.dtype == torch.bfloat16 else value.detach()


def _dtype(port: Port) -> np.dtype[Any]:
    try:
        if port.dtype not in np.sctypeDict:
            importlib.import_module("ml_dtypes")  # teaches NumPy the names of bfloat16, float8 and the like
        return np.dtype(port.dtype)
    except ImportError as error:
        raise Error(f"'{port.name}' has type {port.dtype}, which NumPy lacks; run: pip install ml_dtypes") from error
    except TypeError as error:
        raise PlanError(f"'{port.name}' has type {port.dtype}, which neither NumPy nor ml_dtypes knows") from error


def shape_text(shape: Iterable[Formula]) -> str:
    return f"[{', '.join(map(show, shape))}]"


def quoted(names: Iterable[object]) -> str:
    every = list(map(repr, names))
    more = f" and {len(every) - _MOST_QUOTED} more" * (len(every) > _MOST_QUOTED)
    return ", ".join(every[:_MOST_QUOTED]) + more or "none"


class Signature:
    def __init__(self, plan: Plan, checks: list[Check]) -> None:
        self._inputs, self._outputs, self._checks = plan.inputs, plan.outputs, checks
        self._symbols = {symbol.name: symbol for symbol in plan.symbols}
        self._completed = Completion(plan.derived_formulas)
        self._least = {symbol.name: symbol.low for symbol in plan.symbols}
        self._most, self._tiled = {symbol.name: symbol.high for symbol in plan.symbols}, plan.tiled_axes
        self._ranks = [len(port.shape) for port in plan.inputs]
        sources: dict[Formula, tuple[Symbol, int, int]] = {}  # the first input and axis that has each symbol
        for place, port in enumerate(plan.inputs):
            for number, axis in enumerate(port.shape):
                if isinstance(axis, str):
                    sources.setdefault(axis, (self._symbols[axis], place, number))
        self._sources = list(sources.values())
        self._input_axes = Formulas(axis for port in plan.inputs for axis in port.shape)
        self._oversized = [  # at some sizes, for all that their formulas' bounds say
            place
            for place, port in enumerate(plan.inputs)
            if not port.holds([bounds(axis, plan.size_bounds)[1] for axis in port.shape])
        ]
        self.state_dtypes = {state.past.name: _dtype(state.past) for state in plan.states}
        self.input_dtypes = {port.name: _dtype(port) for port in plan.inputs}
        self.output_dtypes = {port.name: _dtype(port) for port in plan.outputs}
        self._conditions = Formulas(check.condition for check in checks)
        self._output_axes = Formulas(
            each for port in plan.outputs for each in (*port.shape, len(port.shape) if port.rank is None else port.rank)
        )
        self._known: dict[tuple[tuple[Shape, ...], Held], Sizes] = {}
        self._last_outputs: tuple[Sizes | None, list[tuple[Shape | None, int]]] = (None, [])

    def accept(self, inputs: Mapping[str, Any], held: Held = ()) -> tuple[list[Tensor], Sizes]:
        """Return the inputs in the plan's order, dense and of its types, and the sizes that their shapes give."""
        if (type(inputs) is not dict and not isinstance(inputs, Mapping)) or inputs.keys() != self.input_dtypes.keys():
            raise self._wrong_names(inputs)
        tensors = []
        for name, dtype in self.input_dtypes.items():
            value = inputs[name]
            if type(value) is DeviceTensor:
                if value.dtype != dtype:
                    raise InputError(f"input '{name}' must be {dtype}, but is a DeviceTensor of {value.dtype}")
            elif type(value) is not np.ndarray or value.dtype != dtype or not value.flags.c_contiguous:
                value = as_array(value, f"input '{name}'", dtype)
            tensors.append(value)
        shapes = tuple([tensor.shape for tensor in tensors])
        sizes = self._known.get((shapes, held))
        if sizes is None:
            if len(self._known) == _REMEMBERED_SHAPES:
                self._known.clear()
            sizes = self._known[shapes, held] = self._bind(shapes, held)
        return tensors, sizes

    def check_names(self, inputs: object) -> None:
        if not isinstance(inputs, Mapping) or inputs.keys() != self.input_dtypes.keys():
            raise self._wrong_names(inputs)

    def output_shapes(self, sizes: Sizes) -> list[tuple[Shape | None, int]]:
        """The shape and the bytes of each output. One that this run does not give has no shape."""
        if sizes is not self._last_outputs[0]:
            numbers = iter(self._output_axes(sizes))
            self._last_outputs = (sizes, [_output_shape(port, numbers) for port in self._outputs])
        return self._last_outputs[1]

    def _wrong_names(self, inputs: object) -> InputError:
        expected = f"the plan's inputs are {quoted(self.input_dtypes)}"
        if not isinstance(inputs, Mapping):
            return InputError(f"give the inputs as a dictionary by name, not as {type(inputs).__name__}; {expected}")
        if kept := [name for name in inputs if name in self.state_dtypes]:
            return InputError(f"the session keeps {quoted(kept)} as state, which set_state() changes; {expected}")
        if unknown := [name for name in inputs if name not in self.input_dtypes]:
            return InputError(f"unknown input {quoted(unknown)}; {expected}")
        return InputError(f"missing input {quoted(n for n in self.input_dtypes if n not in inputs)}; {expected}")

    def _bind(self, shapes: tuple[Shape, ...], held: Held) -> Sizes:
        """A decoder comes here at every step, so what an error is to say is worked out only once there is one."""
        if list(map(len, shapes)) != self._ranks:
            raise next(
                self._refusal(*each)
                for each in zip(self._inputs, shapes, strict=True)
                if len(each[1]) != len(each[0].shape)
            )
        given = self._least.copy()
        for symbol, place, axis in self._sources:
            if not symbol.allows(size := shapes[place][axis]):
                raise self._refusal(self._inputs[place], shapes[place], f", where {symbol.name} is {symbol.range_text}")
            given[symbol.name] = size
        for name, size in held:
            if not self._symbols[name].allows(size):
                raise _beyond_range(self._symbols[name], size)
            given[name] = size
        sizes = self._completed(given)
        if self._input_axes(sizes) != tuple(chain(*shapes)):
            raise next(self._mismatches(shapes, sizes, held))
        for place in self._oversized:
            _nbytes(self._inputs[place], shapes[place])
        if not all(conditions := self._conditions(sizes)):
            raise InputError(self._checks[conditions.index(0)].message)
        return sizes

    def _mismatches(self, shapes: tuple[Shape, ...], sizes: Sizes, held: Held) -> Iterator[InputError]:
        given_by = {symbol.name: f"'{self._inputs[place].name}'" for symbol, place, _ in self._sources}
        given_by |= {name: "the state, until reset()" for name, _ in held}
        for port, shape in zip(self._inputs, shapes, strict=True):
            for axis, size in zip(port.shape, shape, strict=True):
                if size != (expected := evaluate(axis, sizes)):
                    source = f" as in {given_by[axis]}" if isinstance(axis, str) else _values_in(axis, sizes)
                    yield self._refusal(
                        port, shape, "" if axis == expected else f", where {show(axis)} is {expected}{source}"
                    )

    def _refusal(self, port: Port, shape: Shape, why: str = "") -> InputError:
        problem = f"input '{port.name}' has shape {shape_text(shape)}, but the plan takes {shape_text(port.shape)}{why}"
        is_longer = len(shape) == len(port.shape) and any(
            name == port.name and shape[axis] > evaluate(port.shape[axis], self._most) for name, axis in self._tiled
        )
        return InputError(advice.advised(problem, advice.in_tiles() * is_longer))


def _beyond_range(symbol: Symbol, size: int) -> InputError:
    problem = f"{symbol.name} is {size}, and the plan takes it {symbol.range_text}"
    if size > symbol.high:
        reset = advice.spelt(command="", python="call reset()")
        return InputError(advice.advised(f"the cache is full: {problem}", reset, "compile with a wider range"))
    replace = advice.spelt(command="", python="call set_state()")
    return InputError(
        advice.advised(f"the state does not fit: {problem}", replace, "compile with a range that holds it")
    )


def _values_in(formula: Formula, sizes: Sizes) -> str:
    return f" ({', '.join(f'{name} is {sizes[name]}' for name in sorted(symbols_in(formula)))})"


def _output_shape(port: Port, numbers: Iterator[int]) -> tuple[Shape | None, int]:
    axes, rank = tuple(islice(numbers, len(port.shape))), next(numbers)
    shape = axes[max(len(axes) - rank, 0) :]
    return (None, 0) if rank < 0 else (shape, _nbytes(port, shape))


def _nbytes(port: Port, shape: Shape) -> int:
    if not port.holds(shape):
        raise InputError(f"with these inputs '{port.name}' has shape {shape_text(shape)}, which the plan cannot hold")
    return math.prod(shape) * port.itemsize
