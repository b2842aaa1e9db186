"""OrtValue: a tensor on the host or on the device."""

from __future__ import annotations

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from vkplan.compat.ort import errors
from vkplan.compat.ort.element_types import dtype_of, dtype_of_memory, name_of, number_of
from vkplan.compat.ort.errors import also, misuse
from vkplan.compat.ort.places import HOST, OrtMemoryInfo, place_named
from vkplan.compat.ort.storage import Storage, storage_at
from vkplan.runtime.format.errors import InputError
from vkplan.runtime.memory import Array
from vkplan.runtime.signature import as_array
from vkplan.runtime.tensors import checked_form

_DLPACK_HOST, _DLPACK_VULKAN = 1, 7


class OrtValue:
    """On "cpu" it shares the memory of the array that it was made from. On any other device it is in Vulkan's."""

    def __init__(self, ortvalue: OrtValue | Storage, numpy_obj: object = None, session: object = None) -> None:
        if not isinstance(ortvalue, OrtValue | Storage):
            raise also(InputError("make an OrtValue with OrtValue.ortvalue_from_numpy(array)"), ValueError)
        self._storage: Storage = ortvalue._storage if isinstance(ortvalue, OrtValue) else ortvalue
        self._owner: object = (ortvalue, numpy_obj)  # whatever keeps the memory alive

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = HOST, device_id: int = 0, vendor_id: int = -1
    ) -> Self:
        return cls(Storage.holding(_dense(numpy_obj), place_named(device_type)))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> Self:
        """The array's bits as another type, such as bfloat16."""
        array, dtype = _dense(data), dtype_of_memory(onnx_element_type)
        if array.itemsize != dtype.itemsize:
            raise misuse(f"an array of {array.dtype} cannot be seen as {dtype}, whose elements have another size")
        return cls(Storage(array.view(dtype), HOST))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = HOST,
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> Self:
        place = place_named(device_type) if memory_info is None else memory_info._place
        return cls(Storage.holding(zeros(shape, element_type), place))

    @classmethod
    def from_dlpack(cls, data: Any, is_bool_tensor: bool = False, /) -> Self:
        """Shares the memory of a tensor on the host, or of a capsule."""
        if not hasattr(data, "__dlpack__"):
            capsule = data
            data = SimpleNamespace(__dlpack__=lambda **_: capsule, __dlpack_device__=lambda: (_DLPACK_HOST, 0))
        try:
            array = np.from_dlpack(data)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise misuse(f"from_dlpack takes a tensor in host memory: {error}") from error
        if not array.flags.c_contiguous:
            raise misuse("from_dlpack takes a contiguous tensor")
        array = array.view(np.bool_) if is_bool_tensor else array
        if isinstance(data, SimpleNamespace):  # a capsule of the old kind cannot say that it may be written
            return cls(storage_at(array.ctypes.data, HOST, array.shape, array.dtype), array)
        return cls(Storage(array, HOST))

    def numpy(self) -> Array:
        """The value's own memory if it is on the host, and otherwise a copy."""
        _ = self._storage.tensor
        array: Array = self._storage.read()
        return array

    def update_inplace(self, data: Array | OrtValue) -> None:
        """Overwrite the value, wherever it is bound."""
        if not isinstance(data, np.ndarray | OrtValue):
            raise also(
                InputError(f"update_inplace takes an array or an OrtValue, not {type(data).__name__}"), TypeError
            )
        self._storage.write(data._storage.tensor if isinstance(data, OrtValue) else _dense(data), "the new data")

    def data_ptr(self) -> int:
        """An address on the host. On the device it is a handle, which only an IOBinding understands."""
        return self._storage.address()

    def device_name(self) -> str:
        return self._storage.place

    def shape(self) -> list[int]:
        return list(self._storage.tensor.shape)

    def element_type(self) -> int:
        data = self._storage.data
        return number_of((data[0] if isinstance(data, list) and data else self._storage.tensor).dtype)

    def data_type(self) -> str:
        tensor = f"tensor({name_of(self.element_type())})"
        return f"seq({tensor})" if self.is_tensor_sequence() else tensor

    def tensor_size_in_bytes(self) -> int:
        return self._storage.tensor.nbytes

    def has_value(self) -> bool:
        return self._storage.data is not None

    def is_tensor(self) -> bool:
        return self.has_value() and not self.is_tensor_sequence()

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._storage.data, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def to_dlpack(self) -> object:
        return self.__dlpack__()

    def __dlpack__(self, *, stream: None = None, **options: Any) -> object:
        if self._storage.place != HOST:
            raise BufferError("no other library can use memory on the Vulkan device; call the OrtValue's numpy()")
        return self.numpy().__dlpack__(stream=stream, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_HOST if self._storage.place == HOST else _DLPACK_VULKAN, 0

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __reduce__(self) -> tuple[object, ...]:
        return OrtValue.ortvalue_from_numpy, (self.numpy(), self.device_name())

    # onnxruntime's class wraps a native one, which programs reach for its DLPack methods. This is both.
    @property
    def _ortvalue(self) -> Self:
        return self

    def _get_c_value(self) -> Self:
        return self


class SparseTensor:
    """A name for annotations and `isinstance`. Plans take dense tensors, so none can be made."""

    def __init__(self, *arguments: object) -> None:
        raise errors.NotImplemented("sparse tensors cannot be inputs or outputs; give the model dense ones")

    @classmethod
    def sparse_coo_from_numpy(cls, dense_shape: Array, values: Array, coo_indices: Array, ort_device: object) -> Self:
        return cls()

    @classmethod
    def sparse_csr_from_numpy(
        cls, dense_shape: Array, values: Array, inner_indices: Array, outer_indices: Array, ort_device: object
    ) -> Self:
        return cls()


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: object = None) -> None:
    if len(src) != len(dst):
        raise misuse(f"copy_tensors has {len(src)} sources for {len(dst)} destinations")
    for source, destination in zip(src, dst, strict=True):
        destination.update_inplace(source)


def storage_of(value: object, what: str) -> Storage:
    if not isinstance(value, OrtValue):
        raise also(InputError(f"{what} must be an OrtValue, not {type(value).__name__}"), TypeError)
    return value._storage


def zeros(shape: Sequence[int], element_type: Any) -> Array:
    return np.zeros(*checked_form(shape, dtype_of(element_type)))


def _dense(value: object) -> Array:
    try:
        return as_array(value, "the value")
    except InputError as error:
        raise misuse(str(error)) from error
