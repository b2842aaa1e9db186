"""Tensors that callers hold in memory that the device can reach."""

import math
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from vkplan.runtime.commands import Batch, Commands, Transfer
from vkplan.runtime.device import Device, Scope
from vkplan.runtime.format.errors import DeviceError, InputError
from vkplan.runtime.memory import Array, Buffer, warn_if_displaced
from vkplan.runtime.memory_types import Place
from vkplan.runtime.rounding import round_up
from vkplan.runtime.upload import uploading

MAX_IDLE_BYTES = 256 << 20
# Pinned memory is scarce, so a caller who keeps many outputs in it gets ordinary copies of the rest.
MAX_LENT_OUTPUTS = 64
MAX_LENT_BYTES = 1 << 30
_MAX_IDLE_PER_SIZE = 256


class Lease:
    """The use of a pooled buffer, for as long as anything refers to this."""

    reusable_bytes = 0  # that the caller asked for, and so knows that the device uses in place

    def __init__(self, pool: "Pool", buffer: Buffer) -> None:
        self.buffer = buffer
        self._pool = pool
        pool.leased[id(self)] = buffer

    def __del__(self) -> None:
        self._pool.leased.pop(id(self), None)
        if not self._pool.closed:
            self._pool.idle[self.buffer.nbytes].append(self.buffer)

    @property
    def __array_interface__(self) -> dict[str, Any]:
        return self.buffer.mapped.__array_interface__

    def array(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """The start of a host buffer, as an array that keeps the lease alive."""
        return np.ndarray(shape, dtype, np.asarray(self))

    def lies_apart(self, start: int, nbytes: int) -> bool:
        """Whether the device can write this range while the host writes the rest, which a shared cache line forbids."""
        atom, end = self.buffer.scope.device.memory.atom_bytes, start + nbytes
        return self.buffer.is_coherent or (start % atom == 0 and (end % atom == 0 or end == self.reusable_bytes))


def pooled_bytes(nbytes: int) -> int:
    """There are four sizes of buffer in an octave, so that a growing tensor finds a fit."""
    return round_up(max(nbytes, 1), 1 << max(12, nbytes.bit_length() - 3))


class Pool:
    """Reuses buffers: a fresh one costs a call to the kernel, and a fault for each page that the host touches."""

    def __init__(self, device: Device, place: Place) -> None:
        self.device, self._place = device, place
        self.idle: dict[int, deque[Buffer]] = defaultdict(lambda: deque(maxlen=_MAX_IDLE_PER_SIZE))
        # By lease. Held only by one that died in a reference cycle, a buffer would be destroyed and then reused.
        self.leased: dict[int, Buffer] = {}
        self.closed, self._is_cached = False, device.memory.has_cached
        self._reserved: set[int] = set()  # sizes
        self._has_warned = False

    def lease(self, nbytes: int) -> Lease:
        target = self.device.target
        size = min(pooled_bytes(nbytes), target.max_allocation_bytes)
        if size < nbytes:
            raise DeviceError(f"a tensor of {nbytes:,} bytes is too large: {target.name} allows {size:,}")
        if idle := self.idle[size]:
            return Lease(self, idle.pop())
        if fits := [reserved for reserved in self._reserved if reserved >= nbytes and self.idle[reserved]]:
            return Lease(self, self.idle[min(fits)].pop())
        if sum(size * len(buffers) for size, buffers in list(self.idle.items())) > MAX_IDLE_BYTES:
            self.idle.clear()
        return Lease(self, self._allocate(size))

    def upload(self, array: Array) -> "DeviceTensor":
        """A copy of a dense array, in one of these buffers."""
        lease = self.lease(array.nbytes)
        with uploading(self.device) as uploader:
            uploader.write(lease.buffer, 0, array.ravel().view(np.uint8))
        return DeviceTensor(array.shape, array.dtype, array.nbytes, lease)

    def array(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """One that the device reads and writes in place."""
        lease = self.lease(nbytes := math.prod(shape) * dtype.itemsize)
        lease.reusable_bytes = nbytes
        return lease.array(shape, dtype)

    @property
    def can_lend(self) -> bool:
        """Whether a caller may keep another output in this memory. It could read an uncached one many times."""
        leased = [buffer.nbytes for buffer in list(self.leased.values())]
        return self._is_cached and len(leased) <= MAX_LENT_OUTPUTS and sum(leased) <= MAX_LENT_BYTES

    def reserve(self, nbytes: int) -> None:
        """Keep a buffer ready for any lease of up to this size."""
        buffer = self._allocate(nbytes)
        self.idle[buffer.nbytes].append(buffer)
        self._reserved.add(buffer.nbytes)

    def _allocate(self, size: int) -> Buffer:
        scope = Scope(self.device)
        try:
            buffer = Buffer(scope, size, self._place, any_queue=True)
        except BaseException:
            scope.close()
            raise
        self._has_warned = self._has_warned or warn_if_displaced(self.device, {"a DeviceTensor": [buffer.memory]})
        return buffer

    def close(self) -> None:
        """Free the idle buffers now, and each of the others when its lease ends."""
        self.closed = True
        self.idle.clear()


def checked_form(shape: int | Sequence[int], dtype: DTypeLike) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """The shape and type of an array that the device can use."""
    try:
        dtype = np.dtype(dtype)
        shape = np.broadcast_to(np.empty((), dtype.base), shape).shape  # NumPy's checks, without the memory
    except (TypeError, ValueError, OverflowError, SyntaxError) as error:
        raise InputError(f"cannot make an array of shape {shape!r} and type {dtype!r}: {error}") from error
    if dtype.hasobject or dtype.kind in "SUmM" or dtype.shape or not dtype.itemsize:
        raise InputError(f"an array that the device uses must hold numbers, not {dtype}")
    return shape, dtype


def locate(array: Array, device: Device) -> tuple[Lease, int] | None:
    """The lease and offset of a dense array in memory that `Session.empty` gave out on this device."""
    base: object = array
    while isinstance(base, np.ndarray):
        base = base.base
    if not isinstance(base, Lease) or not base.reusable_bytes:
        return None
    if base.buffer.scope.device is device and array.flags.c_contiguous:
        return base, array.ctypes.data - base.buffer.mapped.ctypes.data
    return None


def transfer_now(device: Device, transfer: Transfer) -> None:
    with Scope(device) as scope:
        batch = Batch(scope)
        batch.add(Commands(batch).record_transfers([transfer]))
        batch.flush()


@dataclass(frozen=True, eq=False)
class DeviceTensor:
    """An immutable tensor in device memory. Any session on the same device takes it as an input."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    nbytes: int = field(repr=False)
    _lease: Lease = field(repr=False)

    @property
    def device(self) -> Device:
        return self._lease.buffer.scope.device

    def numpy(self) -> Array:
        """Copy the tensor to the host."""
        source = self._lease.buffer
        source.scope.device.check_process()
        if not self.nbytes:
            return np.empty(self.shape, self.dtype)
        with Scope(source.scope.device) as scope:
            staging = Buffer(scope, self.nbytes, "host")
            transfer_now(scope.device, (source, 0, staging, 0, self.nbytes))
            staging.invalidate(0, self.nbytes)
            return np.ndarray(self.shape, self.dtype, staging.mapped).copy()

    def __reduce__(self) -> NoReturn:
        raise InputError("a DeviceTensor cannot be pickled or copied; call its numpy() first")
