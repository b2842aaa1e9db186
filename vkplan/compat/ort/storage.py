"""Where the data of an OrtValue lies, and how it moves between the host and the device."""

from __future__ import annotations

import ctypes
import math
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, TypeAlias

import numpy as np

from vkplan.compat.ort.defaults import DEFAULTS
from vkplan.compat.ort.errors import misuse
from vkplan.compat.ort.places import HOST
from vkplan.runtime.device import open_device
from vkplan.runtime.memory import Array
from vkplan.runtime.signature import Tensor
from vkplan.runtime.tensors import DeviceTensor, Pool

Data: TypeAlias = Tensor | list[Tensor] | None  # a tensor, a sequence, or an optional that is absent

# Vulkan gives the host no address for device memory, so `data_ptr` is a handle. No process has addresses this high.
_handles = count(1 << 62, 1 << 36)
_by_handle: weakref.WeakValueDictionary[int, Storage] = weakref.WeakValueDictionary()


class Storage:
    """A value that can be overwritten. A DeviceTensor never changes, so on the device a write replaces it.

    `place` is what the caller is told. A run's output that is said to be on the host may stay on the device until it
    is read. `report_use` is then told whether the value was fed to another run, or read.
    """

    def __init__(self, data: Data, place: str, report_use: Callable[[bool], None] | None = None) -> None:
        self.data, self.place, self._report_use = data, place, report_use
        self._pool: Pool | None = None
        self._handle = 0

    @staticmethod
    def holding(array: Array, place: str, device: int | str | None = None) -> Storage:
        """On the host it is the array itself, and on the device a copy."""
        if place == HOST:
            return Storage(array, place)
        pool = Pool(open_device(DEFAULTS.device if device is None else device), "device")
        storage = Storage(pool.upload(array), place)
        storage._pool = pool
        return storage

    @property
    def tensor(self) -> Tensor:
        if self.data is None or isinstance(self.data, list):
            raise misuse(f"the OrtValue holds {'nothing' if self.data is None else 'a sequence'}, not a tensor")
        return self.data

    def feed(self, device: int | str | None) -> Data:
        """The value as an input of a run on this device. From another, it goes by way of the host."""
        if self._report_use:
            self._report_use(True)
        if isinstance(data := self.data, DeviceTensor) and data.device is not open_device(device):
            return data.numpy()
        return data

    def read(self) -> Any:
        """On the host this is the value's own memory, and otherwise a copy."""
        if self._report_use:
            self._report_use(False)
            self._report_use = None
        data = self.data
        arrays: Any = list(map(_on_host, data)) if isinstance(data, list) else None if data is None else _on_host(data)
        if self.place == HOST:
            self.data = arrays
        return arrays

    def write(self, source: Tensor, what: str) -> None:
        """The source may have any shape of as many elements."""
        held = self.tensor
        if source.dtype != held.dtype or source.nbytes != held.nbytes:
            raise misuse(f"{what} is {form_text(source)}, but the memory for it holds {form_text(held)}")
        if self.place == HOST:
            if not (array := self.read()).flags.writeable:
                raise misuse(f"the memory for {what} is read-only")
            np.copyto(array, _on_host(source).reshape(held.shape))
        elif isinstance(source, DeviceTensor):
            self.data = replace(source, shape=held.shape)
        else:
            assert isinstance(held, DeviceTensor)
            self._pool = self._pool or Pool(held.device, "device")
            self.data = self._pool.upload(source.reshape(held.shape))

    def address(self) -> int:
        if self.place == HOST:
            return int(self.tensor.nbytes and self.read().ctypes.data)
        if not self._handle:
            self._handle = next(_handles)
            _by_handle[self._handle] = self
        return self._handle


class Reshaped(Storage):
    """Another storage on the device, seen in another shape."""

    def __init__(self, base: Storage, shape: tuple[int, ...]) -> None:
        self._base, self._shape, self.place, self._report_use = base, shape, base.place, None

    @property
    def data(self) -> Data:  # type: ignore[override]
        assert isinstance(self._base.data, DeviceTensor)
        return replace(self._base.data, shape=self._shape)

    def write(self, source: Tensor, what: str) -> None:
        self._base.write(source, what)

    def address(self) -> int:
        return self._base.address()


def storage_at(pointer: int, place: str, shape: Sequence[int], dtype: np.dtype[Any]) -> Storage:
    """Memory that the caller owns: any of the host's, or an OrtValue's on the device."""
    shape = tuple(map(int, shape))
    if min(shape, default=0) < 0:
        raise misuse(f"the shape {list(shape)} has a negative size")
    if (found := _by_handle.get(pointer)) is not None:
        if found.tensor.dtype != dtype or found.tensor.nbytes != math.prod(shape) * dtype.itemsize:
            raise misuse(f"the buffer holds {form_text(found.tensor)}, not {dtype} of shape {list(shape)}")
        return Reshaped(found, shape)
    if not math.prod(shape):
        return Storage(np.empty(shape, dtype), HOST)
    if place != HOST or not 0 < pointer < 1 << 62:
        raise misuse(
            f"buffer_ptr {pointer:#x} on '{place}' is neither host memory nor the data_ptr() of an OrtValue that still "
            "exists. Vulkan cannot reach memory that CUDA or another API allocated: keep the tensor on the CPU, or "
            "make an OrtValue of it"
        )
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(pointer)
    return Storage(np.frombuffer(memoryview(memory), dtype).reshape(shape), HOST)


def form_text(tensor: Tensor) -> str:
    return f"{tensor.dtype} of shape {list(tensor.shape)}"


def _on_host(tensor: Tensor) -> Array:
    return tensor.numpy() if isinstance(tensor, DeviceTensor) else tensor
