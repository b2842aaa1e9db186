"""Giving a model's inputs their shapes, from what it declares and what the user adds."""

import difflib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import count, takewhile
from typing import Any

from vkplan.compiler.frontend.bindings import Bindings
from vkplan.compiler.frontend.builder import builder
from vkplan.compiler.frontend.description import Declaration, Description, item_name
from vkplan.compiler.frontend.limits import MAX_ELEMENTS, check_shape
from vkplan.compiler.frontend.model import dtype_of
from vkplan.compiler.frontend.open_sizes import OpenInput, request_for
from vkplan.compiler.frontend.size_range import Range
from vkplan.compiler.frontend.state_names import Total
from vkplan.compiler.frontend.structures import Absent, Item, TensorList
from vkplan.compiler.frontend.tensor import Tensor, require
from vkplan.compiler.ir.dtypes import DType
from vkplan.compiler.ir.expr import Dim, Expr, dim
from vkplan.compiler.ir.indexing import symbolic
from vkplan.compiler.ir.values import Value
from vkplan.runtime import advice
from vkplan.runtime.format.errors import InputError, ModelError
from vkplan.runtime.signature import as_array, quoted


def bind_inputs(
    model: Description, bindings: Bindings, tensor_names: Collection[str], totals: Mapping[str, Total]
) -> dict[str, Item]:
    """What each input stands for. Those that are not pinned become the inputs of the graph being built."""
    _refuse_unknown("constants", bindings.constants, [each.name for each in model.inputs + model.overridable], "input")
    # An initializer is a constant unless the user gives it a shape, which makes it an input again.
    opened = [each for each in model.overridable if each.name in bindings.shapes or each.name in bindings.constants]
    declared = [*model.inputs, *opened]
    items = {
        each.name: _pin(each, bindings.constants[each.name]) for each in declared if each.name in bindings.constants
    }
    ports = {
        each.name: _ports(_without_names_apart(each, bindings), bindings) for each in declared if each.name not in items
    }
    every = [port for group in ports.values() for port in group]
    _refuse_unknown("shapes", bindings.shapes, [*(port.name for port in every), *items], "input")

    axes = [size for each in declared + list(model.outputs) for size in each.shape or () if isinstance(size, str)]
    axes += [_axis_name(port, axis) for port in every for axis, size in enumerate(port.shape or ()) if size is None]
    _refuse_unknown("dims", [name for name in bindings.dims if name not in tensor_names], axes, "dimension")

    sizes = _Sizes(every, bindings, totals)
    if lacks := [lack for port in every if (lack := sizes.lack(port))]:
        raise ModelError(request_for(lacks))
    for each in declared:
        if each.name in ports:
            tensors = tuple(_add_input(port, sizes.shape(port)) for port in ports[each.name])
            items[each.name] = TensorList(tensors) if each.kind == "sequence" else tensors[0]
    return items


def _refuse_unknown(option: str, given: Iterable[str], names: Sequence[str], kind: str) -> None:
    known = dict.fromkeys(names)
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(str(name), known, 1)
            hint = f"did you mean '{close[0]}'?" if close else f"its {kind}s are {quoted(known)}"
            raise ModelError(f"{advice.option(option)} names {name!r}, but the model has no such {kind}; {hint}")


def _dtype(declared: Declaration) -> DType:
    if declared.kind == "other":
        raise ModelError(f"input '{declared.name}' is not a tensor or a sequence of tensors, which is not supported")
    try:
        return dtype_of(declared.element_type)
    except (ValueError, NotImplementedError) as error:
        raise ModelError(f"input '{declared.name}': {error}") from error


def _pin(declared: Declaration, value: Any) -> Item:
    if declared.optional and value is None:
        return Absent()
    if declared.kind == "sequence":
        if not isinstance(value, list | tuple):
            raise ModelError(f"input '{declared.name}' is a sequence; pin it to a list of arrays")
        return TensorList(tuple(_constant(replace(declared, shape=None), item) for item in value))
    return _constant(declared, value)


def _constant(declared: Declaration, value: Any) -> Tensor:
    try:
        array = as_array(value, f"input '{declared.name}'", _dtype(declared).numpy).copy()
    except InputError as error:
        raise ModelError(str(error)) from error
    if (shape := declared.shape) is not None:
        if array.size == 1 and array.ndim != len(shape):
            array = array.reshape([1] * len(shape))
        if array.ndim != len(shape) or any(
            isinstance(a, int) and a != b for a, b in zip(shape, array.shape, strict=True)
        ):
            raise ModelError(
                f"input '{declared.name}' has shape {declared.shape_text}, but its constant has {list(array.shape)}"
            )
    return Tensor(Value.constant(declared.name, array))


def _without_names_apart(declared: Declaration, bindings: Bindings) -> Declaration:
    axes = enumerate(declared.shape or ())
    shape = tuple(None if (declared.name, axis) in bindings.apart else size for axis, size in axes)
    return replace(declared, shape=declared.shape and shape)


def _ports(declared: Declaration, bindings: Bindings) -> list[Declaration]:
    _dtype(declared)
    if declared.kind == "tensor":
        return [declared]
    names = list(takewhile(bindings.shapes.__contains__, (item_name(declared.name, n) for n in count())))
    if not names:
        example = advice.shapes({item_name(declared.name, at): ["A", "B", "..."] for at in range(2)})
        way = f"give the shape of each tensor in it with {example}"
        raise ModelError(advice.advised(f"input '{declared.name}' is a sequence", way))
    return [replace(declared, name=name, shape=None) for name in names]  # its tensors may differ in shape


def _add_input(port: Declaration, shape: tuple[Dim, ...]) -> Tensor:
    opened = builder().bindings.opened
    shape = tuple(symbolic(opened[port.name, n]) if (port.name, n) in opened else size for n, size in enumerate(shape))
    value = Value(port.name, shape, _dtype(port))
    try:
        if not opened:
            check_shape(shape, f"input '{port.name}'", [value])
    except ValueError as error:
        raise ModelError(str(error)) from error
    builder().inputs.append(value)
    builder().graph.inputs.append(value)
    return Tensor(value)


def _axis_name(port: Declaration, axis: int) -> str:
    return f"{port.name}.{axis}"


class _Sizes:
    """Decides each axis of each input, and which axes are one size."""

    def __init__(self, ports: Sequence[Declaration], bindings: Bindings, totals: Mapping[str, Total]) -> None:
        self._explicit = {port.name: _ranges(port, bindings.shapes) for port in ports if port.name in bindings.shapes}
        uses: defaultdict[str, list[tuple[str, Range]]] = defaultdict(list)
        for port in ports:
            for name, given in zip(port.shape or (), self._explicit.get(port.name, ()), strict=False):
                if isinstance(name, str):
                    uses[name].append((port.name, given))
        # Exporters reuse a name for sizes that differ, such as a height and a width. Then it means nothing.
        self._named = {
            name: found[0][1]
            for name, found in uses.items()
            if len({given for _, given in found}) == 1 and len(dict(found)) == len(found)
        }
        self._named |= {name: Range.of(given, f"'{name}'", -MAX_ELEMENTS) for name, given in bindings.dims.items()}
        self._shared: dict[str, Dim] = {}
        self._derivable, self._totals = totals, dict[str, Total]()
        for name, total in totals.items():
            self._consider(name, total, is_state=bool(bindings.state))

    def _consider(self, name: str, total: Total, is_state: bool) -> None:
        """Derive a cache's total length, unless the past has one size, which may be that of a shared buffer."""
        past, given = self._named.get(total.past), self._named.get(name)
        if past is None or (isinstance(total.new, str) and total.new not in self._named):
            return
        if past.low == past.high and is_state:
            self._named.setdefault(name, Range(1, max(past.high, 1)))
        elif given is None or (past.low < past.high and given.low < given.high):
            self._totals[name] = total

    def _names(self, port: Declaration) -> list[int | str]:
        shape = port.shape if port.shape is not None else [None] * len(self._explicit[port.name])
        return [_axis_name(port, axis) if size is None else size for axis, size in enumerate(shape)]

    def lack(self, port: Declaration) -> OpenInput | None:
        if port.name in self._explicit:
            return None
        if port.shape is None:
            return OpenInput(port, (), ())
        names = self._names(port)
        unknown = [each for each in names if isinstance(each, str) and each not in self._named.keys() | self._totals]
        if not unknown:
            return None
        known = [
            each if isinstance(each, int) else given.as_given if (given := self._named.get(each)) else None
            for each in names
        ]
        if not all(port.shape.count(name) == 1 for name in unknown):
            return OpenInput(port, known, ())
        parts = (part for name in unknown for part in self._derivable.get(name, [name]))
        return OpenInput(port, known, [part for part in parts if isinstance(part, str) and part not in self._named])

    def shape(self, port: Declaration) -> tuple[Dim, ...]:
        explicit, shape = self._explicit.get(port.name), []
        for axis, name in enumerate(self._names(port)):
            if explicit is not None and (isinstance(name, int) or explicit[axis] != self._named.get(name)):
                shape.append(explicit[axis].size(_axis_name(port, axis)))
            else:
                shape.append(name if isinstance(name, int) else self._share(name))
        return tuple(shape)

    def _share(self, name: str) -> Dim:
        if name in self._totals:
            return self._total(name)
        if name not in self._shared:
            if self._named[name].low < 0:
                raise ModelError(f"dimension '{name}' is given as {self._named[name]}; a size cannot be negative")
            self._shared[name] = self._named[name].size(name)
        return self._shared[name]

    def _total(self, name: str) -> Dim:
        past, new = self._totals[name]
        size = builder().totals[name] = dim(self._share(past) + (new if isinstance(new, int) else self._share(new)))
        if (given := self._named.get(name)) and isinstance(size, Expr):
            message = f"{name}, which is {past} + {new}, must be from {given.low} to {given.high}"
            require((size >= given.low) & (size <= given.high), message)
        return size


def _ranges(port: Declaration, shapes: Mapping[str, Any]) -> list[Range]:
    given = shapes[port.name]
    if not isinstance(given, Iterable) or isinstance(given, str | bytes):
        raise ModelError(f"the shape of input '{port.name}' is given as {given!r}; give a tuple of sizes")
    ranges = [Range.of(extent, f"axis {axis} of input '{port.name}'") for axis, extent in enumerate(given)]
    declared = [None] * len(ranges) if port.shape is None else port.shape
    # Some exporters write 0 for a size that they do not know.
    if len(declared) != len(ranges) or any(
        isinstance(size, int) and size > 0 and each != Range(size, size)
        for size, each in zip(declared, ranges, strict=True)
    ):
        asked = ", ".join(map(str, ranges))
        raise ModelError(f"input '{port.name}' has shape {port.shape_text} in the model, so it cannot be [{asked}]")
    return ranges
