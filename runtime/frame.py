"""Taking one run through the device: copy in, submit, wait, copy out."""

from collections.abc import Collection, Mapping
from itertools import accumulate
from typing import Any

import numpy as np

from vkplan.runtime.commands import Batch, Commands, Transfer, Transfers
from vkplan.runtime.copying import copy_flat
from vkplan.runtime.device import Scope
from vkplan.runtime.format.errors import InputError
from vkplan.runtime.format.formulas import Sizes
from vkplan.runtime.format.records import Port, Step
from vkplan.runtime.memory import Array, Buffer
from vkplan.runtime.program import Program
from vkplan.runtime.recording import Recording
from vkplan.runtime.requirements import failed_probes
from vkplan.runtime.resources import Resources, Shared, wants_poison
from vkplan.runtime.signature import Shape, Signature, Tensor
from vkplan.runtime.tensors import DeviceTensor, Lease, Pool, locate

FETCHED_INPUT_BYTES = 128 << 10  # from this size, the device fetches a reusable array faster than the host writes it
LENT_OUTPUT_BYTES = 64 << 10  # from this size, an output is handed over in the memory that the device copied it to
STAGED_WHOLE_BYTES = 256 << 10  # up to this, an input's whole span is copied, so that one command serves every size
READIED_BYTES = 64 << 20  # a ranged input or output up to this size has its memory made ready at load


def readied(staged: list[int]) -> list[int]:
    """The sizes of the host's buffers that a ranged plan keeps ready, for inputs and outputs of these sizes."""
    twice = 2 * staged  # a caller often holds one run's output during the next
    return [nbytes for nbytes, total in zip(twice, accumulate(twice), strict=True) if total <= READIED_BYTES]


class Frame:
    """All that one run in flight needs to itself. It is used again by later runs."""

    def __init__(
        self, scope: Scope, shared: Shared, steps: tuple[Step, ...], signature: Signature, host: Pool, device: Pool
    ) -> None:
        self.scope = scope
        self.batch = Batch(scope)
        self._resources = resources = Resources(scope, shared)
        self.program = Program(resources, self.batch, steps)
        self._signature, self._host_pool, self._device_pool = signature, host, device

        def find(port: Port, dtype: np.dtype[Any]) -> tuple[str, np.dtype[Any], Buffer, int, Array]:
            buffer, offset = resources.blocks[port.span.block], port.span.offset
            return port.name, dtype, buffer, offset, buffer.mapped[offset : offset + port.span.nbytes].view(dtype)

        self._inputs = [find(port, signature.input_dtypes[port.name]) for port in shared.plan.inputs]
        self._outputs = [find(port, signature.output_dtypes[port.name]) for port in shared.plan.outputs]
        self._input_bytes = {port.name: port.span.nbytes for port in shared.plan.inputs}
        self._input_rebinders, self._output_rebinders = (
            {port.name: resources.rebinders[port.span] for port in ports if port.span in resources.rebinders}
            for ports in (shared.plan.inputs, shared.plan.outputs)
        )
        self._uploads, self._downloads = Transfers(self.batch), Transfers(self.batch)
        self._poison = Commands(self.batch) if wants_poison() else None
        if self._poison:
            resources.record_poison(self._poison)
        self._in_use = False
        self._held: list[Lease] = []  # what the device is using
        self._in_place: dict[str, Lease] = {}  # the outputs that shaders write straight into a DeviceTensor
        self._results: dict[str, Any] = {}
        self._to_copy: list[tuple[str, Array, Array | None]] = []  # output, where it arrives, where the caller wants it
        self._stale: list[tuple[Buffer, int, int]] = []  # ranges that the device writes behind the host's cache

    def set_up(self) -> None:
        """Do the work that a plan needs once, after its weights are uploaded."""
        plan = self._resources.plan
        if plan.setup:
            Recording(self._resources, self.batch, list(plan.setup), len(plan.dispatches), 1, repeated=False).run({})
            self.batch.flush()
        if absent := [probe.feature for probe in plan.probes if self._resources.word(probe.verdict)[0]]:
            raise failed_probes(absent, self.batch.device.target)
        if plan.symbols:
            self._ready_memory()

    def _ready_memory(self) -> None:
        """Spare the first run at a new size from faulting in pages and pinning memory, which take milliseconds."""
        for *_, flat in self._inputs:
            flat[: READIED_BYTES // flat.itemsize].view(np.uint8).fill(0)
        plan, blocks = self._resources.plan, self._resources.blocks
        staged = [
            port.span for port in plan.inputs + plan.outputs if blocks[port.span.block].place in ("device", "shared")
        ]
        for nbytes in readied([span.nbytes for span in staged]):
            self._host_pool.reserve(nbytes)

    def copy_in(self, tensors: list[Tensor], on_device: Collection[str] = ()) -> None:
        if self._in_use:  # an interrupt came between two calls
            self.abandon()
        self._in_use = True
        if self._poison:
            self.batch.add(self._poison)
        transfers: list[Transfer] = []
        for tensor, (name, dtype, buffer, offset, flat) in zip(tensors, self._inputs, strict=True):
            nbytes, start = tensor.nbytes, 0
            if not nbytes:
                continue
            if isinstance(tensor, DeviceTensor) and tensor._lease.buffer.scope.device is not self.batch.device:
                raise InputError(f"input '{name}' is on another device, or on one that was lost")
            if rebinder := self._input_rebinders.get(name):
                if isinstance(tensor, DeviceTensor) and tensor._lease.buffer.nbytes >= rebinder.nbytes:
                    self._held.append(tensor._lease)
                    rebinder.point_at(tensor._lease.buffer)
                    continue
                rebinder.point_home()
            if isinstance(tensor, DeviceTensor):
                lease = tensor._lease
            elif nbytes >= FETCHED_INPUT_BYTES and (found := locate(tensor, self.batch.device)):
                lease, start = found
            elif buffer.place == "upload":
                copy_flat(flat[: tensor.size], tensor.ravel())
                continue
            else:
                nbytes = room if (room := self._input_bytes[name]) <= STAGED_WHOLE_BYTES else nbytes
                lease = self._host_pool.lease(nbytes)
                copy_flat(lease.buffer.mapped[: tensor.nbytes].view(dtype), tensor.ravel())
            self._held.append(lease)
            lease.buffer.flush(start, nbytes)
            transfers.append((lease.buffer, start, buffer, offset, nbytes))
        if transfers:
            self._uploads.add(transfers)
        for name, rebinder in self._output_rebinders.items():
            if name in on_device:
                lease = self._in_place[name] = self._device_pool.lease(rebinder.nbytes)
                rebinder.point_at(lease.buffer)
            else:
                rebinder.point_home()

    def submit(self, sizes: Sizes, on_device: Collection[str], out: Mapping[str, Array] | None) -> Sizes:
        """Returns the sizes at the run's end."""
        shapes = self._signature.output_shapes(sizes := self.program.run(sizes))
        transfers: list[Transfer] = []
        for (shape, nbytes), (name, dtype, buffer, offset, flat) in zip(shapes, self._outputs, strict=True):
            if shape is None:
                continue
            given = _checked(out[name], name, shape, dtype) if out and name in out else None
            self._results[name], start = given, 0
            is_small = nbytes < LENT_OUTPUT_BYTES
            if name in self._in_place:
                self._results[name] = DeviceTensor(shape, dtype, nbytes, self._in_place[name])
                continue
            if name in on_device:
                lease = self._device_pool.lease(nbytes)
                self._results[name] = DeviceTensor(shape, dtype, nbytes, lease)
            elif given is not None and not (is_small and buffer.is_readable) and (found := self._writable(given)):
                lease, start = found
            elif given is None and not is_small and self._host_pool.can_lend:
                lease = self._host_pool.lease(nbytes)
                self._results[name] = lease.array(shape, dtype)
            elif buffer.is_readable or not nbytes:
                self._to_copy.append((name, np.ndarray(shape, dtype, flat), given))
                if not buffer.is_coherent:
                    self._stale.append((buffer, offset, nbytes))
                continue
            else:
                lease = self._host_pool.lease(nbytes)
                self._to_copy.append((name, np.ndarray(shape, dtype, lease.buffer.mapped), given))
            self._held.append(lease)
            if not lease.buffer.is_coherent:
                lease.buffer.flush(start, nbytes)  # or what the caller wrote there could later land on the output
                self._stale.append((lease.buffer, start, nbytes))
            if nbytes:
                transfers.append((buffer, offset, lease.buffer, start, nbytes))
        if transfers:
            self._downloads.add(transfers)
        self.batch.submit()
        return sizes

    def copy_out(self) -> dict[str, Any]:
        """Collect the outputs, once the batch has been waited for."""
        for buffer, start, nbytes in self._stale:
            buffer.invalidate(start, nbytes)
        self.program.raise_fault()
        results = self._results
        for name, arrived, given in self._to_copy:
            if given is None and arrived.nbytes <= LENT_OUTPUT_BYTES:
                results[name] = arrived.copy()
            elif given is None or given.flags.c_contiguous:
                results[name] = np.empty_like(arrived) if given is None else given
                copy_flat(results[name].ravel(), arrived.ravel())
            else:
                given[...] = arrived
        return results

    def release(self) -> None:
        """Let go of what the run held, once its outputs are collected."""
        self._held, self._in_place, self._results, self._to_copy, self._stale = [], {}, {}, [], []
        self._in_use = False

    def abandon(self) -> None:
        """Make the frame usable again after a failure or an interrupt at any point."""
        self.batch.abandon()
        self.release()

    def _writable(self, array: Array) -> tuple[Lease, int] | None:
        """The lease and offset of an array that the device can write itself."""
        found = locate(array, self.batch.device)
        return found if found and found[0].lies_apart(found[1], array.nbytes) else None


def _checked(array: object, name: str, shape: Shape, dtype: np.dtype[Any]) -> Array:
    if type(array) is not np.ndarray or array.shape != shape or array.dtype != dtype or not array.flags.writeable:
        raise InputError(f"out['{name}'] must be a writable {dtype} array of shape {list(shape)}")
    return array
