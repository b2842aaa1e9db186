"""LoRA adapters: named tensors that a run takes as further inputs, and the file that onnxruntime keeps them in.

The file is a FlatBuffer of two tables, with their fields in this order:
Adapter has format_version, adapter_version, model_version and parameters; Parameter has name, dims, data_type and data.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from vkplan.compat.ort.element_types import dtype_of_memory
from vkplan.compat.ort.errors import Fail, also
from vkplan.compat.ort.values import OrtValue
from vkplan.installation import NotInstalled

_MARK, _FORMAT_VERSION = b"TORT", 1


class AdapterFormat:
    def __init__(self, adapter: AdapterFormat | None = None) -> None:
        self._adapter_version: int = adapter._adapter_version if adapter else 0
        self._model_version: int = adapter._model_version if adapter else 0
        self._parameters: dict[str, OrtValue] = adapter.get_parameters() if adapter else {}

    @staticmethod
    def read_adapter(file_path: str | os.PathLike[str]) -> AdapterFormat:
        adapter = AdapterFormat()
        try:
            if (data := Path(file_path).read_bytes())[4:8] != _MARK:
                raise ValueError("it is not an adapter")
            root = _Table(data, 0)
            if root.number(0) != _FORMAT_VERSION:
                raise ValueError(f"its format is version {root.number(0)}")
            adapter._adapter_version, adapter._model_version = root.number(1), root.number(2)
            for each in root.tables(3):
                array = each.vector(3, np.uint8).view(dtype_of_memory(each.number(2))).reshape(each.vector(1, np.int64))
                name = each.vector(0, np.uint8).tobytes().decode()
                adapter._parameters[name] = OrtValue.ortvalue_from_numpy(array.copy())
        except (OSError, ValueError, TypeError, struct.error) as error:
            raise also(Fail(f"cannot read the adapter '{file_path}': {error}"), RuntimeError) from error
        return adapter

    def export_adapter(self, file_path: str | os.PathLike[str]) -> None:
        builder = _flatbuffers().Builder()
        parameters = [_built(builder, name, value) for name, value in self._parameters.items()]
        builder.StartVector(4, len(parameters), 4)
        for parameter in reversed(parameters):
            builder.PrependUOffsetTRelative(parameter)
        vector = builder.EndVector()
        builder.StartObject(4)
        for field, number in enumerate((_FORMAT_VERSION, self._adapter_version, self._model_version)):
            builder.PrependInt32Slot(field, number, 0)
        builder.PrependUOffsetTRelativeSlot(3, vector, 0)
        builder.Finish(builder.EndObject(), _MARK)
        try:
            Path(file_path).write_bytes(builder.Output())
        except OSError as error:
            raise also(Fail(f"cannot write '{file_path}': {error.strerror}"), RuntimeError) from error

    def get_format_version(self) -> int:
        return _FORMAT_VERSION

    def get_adapter_version(self) -> int:
        return self._adapter_version

    def set_adapter_version(self, adapter_version: int) -> None:
        self._adapter_version = adapter_version

    def get_model_version(self) -> int:
        return self._model_version

    def set_model_version(self, model_version: int) -> None:
        self._model_version = model_version

    def get_parameters(self) -> dict[str, OrtValue]:
        return dict(self._parameters)

    def set_parameters(self, params: Mapping[str, OrtValue]) -> None:
        self._parameters = dict(params)


class LoraAdapter:
    def __init__(self) -> None:
        self._parameters: dict[str, OrtValue] = {}

    def Load(self, path: str | os.PathLike[str], /) -> None:
        self._parameters = AdapterFormat.read_adapter(path).get_parameters()


class _Table:
    """The table to which the word at `pointer` leads. Its fields are asked for by their numbers."""

    def __init__(self, data: bytes, pointer: int) -> None:
        self._data, self._table = data, _flatbuffers().Table(data, pointer + struct.unpack_from("<I", data, pointer)[0])

    def number(self, field: int) -> int:
        return int(self._table.GetSlot(4 + 2 * field, 0, _flatbuffers().number_types.Int32Flags))

    def vector(self, field: int, dtype: type) -> np.ndarray[Any, Any]:
        start, length = self._span(field)
        return np.frombuffer(self._data, dtype, length, start)

    def tables(self, field: int) -> list[_Table]:
        start, length = self._span(field)
        return [_Table(self._data, start + 4 * at) for at in range(length)]

    def _span(self, field: int) -> tuple[int, int]:
        offset = self._table.Offset(4 + 2 * field)
        return (self._table.Vector(offset), self._table.VectorLen(offset)) if offset else (0, 0)


def _built(builder: Any, name: str, value: OrtValue) -> Any:
    array = value.numpy()
    dtype_of_memory(array.dtype)
    text, shape = builder.CreateString(name), builder.CreateNumpyVector(np.array(array.shape, np.int64))
    builder.Prep(8, array.nbytes)  # onnxruntime uses the elements in place
    data = builder.CreateByteVector(array.tobytes())
    builder.StartObject(4)
    builder.PrependInt32Slot(2, value.element_type(), 0)
    for field, offset in ((0, text), (1, shape), (3, data)):
        builder.PrependUOffsetTRelativeSlot(field, offset, 0)
    return builder.EndObject()


def _flatbuffers() -> Any:
    try:
        return import_module("flatbuffers")
    except ModuleNotFoundError as error:
        raise NotInstalled(
            "an adapter's file needs flatbuffers; run: pip install flatbuffers", name=error.name
        ) from error
