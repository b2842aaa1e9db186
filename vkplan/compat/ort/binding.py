"""IOBinding: a session's inputs and outputs, given ahead of its runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vkplan.compat.ort.described import Described
from vkplan.compat.ort.element_types import dtype_of_memory
from vkplan.compat.ort.errors import also, misuse
from vkplan.compat.ort.places import HOST, place_named
from vkplan.compat.ort.storage import Storage, form_text, storage_at
from vkplan.compat.ort.values import OrtValue, storage_of
from vkplan.request.checks import listing
from vkplan.runtime.format.errors import InputError


class IOBinding:
    """Bound memory is read at each run, and written at its end, so an output may share an input's."""

    def __init__(self, session: Described) -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, OrtValue] = {}  # in the order of their first binding
        self._given: set[str] = set()  # the outputs whose memory is the caller's; each run makes the others anew

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        description = self._session._description
        _check_name(name, "input", [each.name for each in description.inputs + description.overridable])
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        storage_of(ortvalue, f"input '{name}'")
        self.bind_cpu_input(name, ortvalue)

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        """`buffer_ptr` is an address on the host, or the `data_ptr()` of an OrtValue."""
        self.bind_cpu_input(name, _value_at(buffer_ptr, device_type, shape, element_type))

    def bind_output(
        self,
        name: str,
        device_type: str = HOST,
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:
            self.bind_ortvalue_output(name, OrtValue(Storage(None, place_named(device_type))))
        elif element_type is None or shape is None:
            raise also(InputError(f"output '{name}' has a buffer_ptr, so give its element_type and shape"), ValueError)
        else:
            self.bind_ortvalue_output(name, _value_at(buffer_ptr, device_type, shape, element_type))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        storage_of(ortvalue, f"output '{name}'")
        _check_name(name, "output", [each.name for each in self._session._description.outputs])
        self._outputs[name] = ortvalue
        (self._given.add if ortvalue.is_tensor() else self._given.discard)(name)

    def get_outputs(self) -> list[OrtValue]:
        return list(self._outputs.values())

    def get_outputs_as_ortvaluevector(self) -> list[OrtValue]:
        return self.get_outputs()

    def copy_outputs_to_cpu(self) -> list[Any]:
        results = [(value.device_name(), value._storage.read()) for value in self._outputs.values()]
        return [_copied(data) if place == HOST else data for place, data in results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._given.clear()

    def synchronize_inputs(self) -> None:
        """No effect: a copy has ended when its call returns."""

    def synchronize_outputs(self) -> None:
        """No effect: a run has ended when its call returns."""

    def _places(self) -> dict[str, str]:
        """Where each output is wanted."""
        if not self._outputs:
            raise misuse("no output is bound; call bind_output first")
        return {name: value.device_name() for name, value in self._outputs.items()}

    def _receive(self, results: Mapping[str, Storage]) -> None:
        """Nothing is written unless everything fits."""
        for name in self._given:
            result, room = results[name].tensor, self._outputs[name]._storage.tensor
            if (result.dtype, result.shape) != (room.dtype, room.shape):
                raise misuse(f"output '{name}' is {form_text(result)}, but is bound to {form_text(room)}")
        for name, result_storage in results.items():
            if name in self._given:
                self._outputs[name]._storage.write(result_storage.tensor, f"output '{name}'")
            else:
                self._outputs[name] = OrtValue(result_storage)


def _value_at(pointer: int, device_type: str, shape: Sequence[int], element_type: Any) -> OrtValue:
    return OrtValue(storage_at(int(pointer), place_named(device_type), shape, dtype_of_memory(element_type)))


def _check_name(name: str, kind: str, names: list[str]) -> None:
    if name not in names:
        raise misuse(f"unknown {kind} {name!r}; the model's {kind}s are {listing(names)}")


def _copied(data: Any) -> Any:
    return None if data is None else list(map(np.array, data)) if isinstance(data, list) else data.copy()
