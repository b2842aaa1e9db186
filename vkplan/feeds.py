"""Between a model's inputs and outputs, which may be sequences or absent, and a plan's, which are all arrays."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import count, takewhile
from typing import Any

import numpy as np

from vkplan.compiler.api import Declaration, Description, item_name
from vkplan.request import checks
from vkplan.request.checks import listing
from vkplan.runtime.format.errors import InputError
from vkplan.runtime.memory import Array
from vkplan.runtime.signature import Tensor, as_array
from vkplan.runtime.tensors import DeviceTensor
from vkplan.samples import ANY_SIZE, Slot, sizes_of


class MissingInput(InputError, ValueError):
    """A ValueError, as in onnxruntime."""


class Feeder:
    def __init__(self, model: Description) -> None:
        self.declared = {each.name: each for each in model.inputs + model.overridable}
        self._required = [each.name for each in model.inputs if not each.optional]
        self._absent = dict.fromkeys(each.name for each in model.inputs if each.optional)
        self._dtypes = {name: _dtype(each) for name, each in self.declared.items()}

    def arrays(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """The inputs as arrays of the declared types, under a plan's names for them."""
        _check_is_mapping(inputs)
        if unknown := [name for name in inputs if name not in self.declared]:
            raise InputError(f"unknown input {listing(unknown)}; the model's inputs are {listing(self.declared)}")
        arrays = {}
        for name, value in inputs.items():
            declared = self.declared[name]
            if value is None and declared.optional:
                continue
            if declared.kind != "sequence":
                array = self._array(name, value)
                # onnxruntime does not check the shape of a scalar, and programs give it lists of one.
                arrays[name] = array.reshape(()) if declared.shape == () and array.size == 1 else array
                _check_shape(declared, arrays[name].shape)
            elif isinstance(value, list | tuple):
                arrays |= {item_name(name, at): self._array(name, item) for at, item in enumerate(value)}
            else:
                raise InputError(f"input '{name}' is a sequence; give a list of arrays")
        return arrays

    def complete(self, inputs: Mapping[str, Any]) -> dict[str, Tensor | None]:
        """As `arrays`, for a whole run of onnxruntime's kind, whose inputs may be on the device.

        None is as good as no value. None may be missing but the optional inputs, which are then None.
        """
        _check_is_mapping(inputs)
        given = {name: value for name, value in inputs.items() if value is not None}
        self.check_names(given)
        feeds: dict[str, Tensor | None] = {name: None for name in self._absent if name not in given}
        for name in [name for name, value in given.items() if type(value) is DeviceTensor and name in self.declared]:
            feeds[name] = self._on_device(self.declared[name], given.pop(name))
        return feeds | self.arrays(given)

    def check_names(self, given: Collection[str]) -> None:
        if missing := [name for name in self._required if name not in given]:
            unknown = [name for name in given if name not in self.declared]
            raise MissingInput(
                f"missing input {listing(missing)}" + f"; unknown input {listing(unknown)}" * bool(unknown)
            )

    def as_the_model_takes(self, inputs: Mapping[str, Array], constants: Mapping[str, Any]) -> dict[str, Any]:
        """A plan's inputs, and those that were pinned when it was compiled."""
        whole: dict[str, Any] = {}
        for name, declared in self.declared.items():
            if name not in constants:
                if isinstance(value := self.output(declared, inputs), list) and not value:
                    continue
            elif (value := constants[name]) is not None and declared.kind == "tensor":
                value = as_array(value, f"input '{name}'", np.dtype(declared.dtype))
                if value.size == 1 and declared.shape is not None:  # one number pins an input of any rank
                    value = value.reshape([1] * len(declared.shape))
            whole[name] = value
        return whole

    @staticmethod
    def output(declared: Declaration, results: Mapping[str, Array]) -> Array | list[Array] | None:
        if declared.name in results:
            return results[declared.name]
        names = takewhile(results.__contains__, (item_name(declared.name, at) for at in count()))
        return [results[name] for name in names] or (None if declared.optional else [])

    def _on_device(self, declared: Declaration, tensor: DeviceTensor) -> DeviceTensor:
        if declared.kind != "tensor" or tensor.dtype != self._dtypes[declared.name]:
            wanted = declared.dtype if declared.kind == "tensor" else "a sequence"
            raise InputError(
                f"input '{declared.name}' must be {wanted}, but is a tensor of {tensor.dtype} on the device"
            )
        if declared.shape == () and tensor.nbytes == tensor.dtype.itemsize:
            tensor = replace(tensor, shape=())
        _check_shape(declared, tensor.shape)
        return tensor

    def _array(self, name: str, value: Any) -> Array:
        dtype = self._dtypes[name]
        return (
            value if type(value) is np.ndarray and value.dtype == dtype else as_array(value, f"input '{name}'", dtype)
        )


def named_inputs(values: Any, names: list[str]) -> Mapping[str, Any]:
    """An array by itself is the only input."""
    if isinstance(values, Mapping):
        return values
    if len(names) != 1:
        raise InputError(f"say which input the array is for; the inputs are {listing(names)}")
    return {names[0]: values}


def _check_is_mapping(inputs: object) -> None:
    if not isinstance(inputs, Mapping):
        raise InputError(f"give the inputs as a dictionary by name, not as {type(inputs).__name__}")


def _dtype(declared: Declaration) -> np.dtype[Any] | None:
    return None if declared.dtype in ("?", "string") else np.dtype(declared.dtype)


def _check_shape(declared: Declaration, shape: tuple[int, ...]) -> None:
    """Some exporters write 0 for a size that they do not know."""
    if declared.shape is not None and (
        len(shape) != len(declared.shape)
        or any(isinstance(size, int) and size not in (0, got) for size, got in zip(declared.shape, shape, strict=True))
    ):
        raise InputError(f"input '{declared.name}' has shape {list(shape)}, but the model takes {declared.shape_text}")


def declared_slots(model: Description, options: Mapping[str, Any]) -> list[Slot]:
    """What each input allows, by the model and by the `shapes` and `dims` among the options of `compile`."""
    shapes = checks.by_name(options["shapes"], "shapes", checks.shape)
    dims = checks.by_name(options["dims"], "dims", checks.extent)
    slots = []
    for each in model.inputs + model.overridable:
        declared = [dims.get(size) if isinstance(size, str) else size or None for size in each.shape or ()]
        axes = tuple(ANY_SIZE if size is None else sizes_of(size) for size in shapes.get(each.name, declared))
        if each.name not in options["constants"] and (each in model.inputs or each.name in shapes):
            slots.append(Slot(each.name, each.dtype, axes))
    return slots
