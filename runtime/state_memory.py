"""The device memory in which a session keeps its state."""

from collections.abc import Sequence

import numpy as np

from vkplan.runtime.commands import Batch, Commands, Transfer
from vkplan.runtime.device import Scope
from vkplan.runtime.format.records import State
from vkplan.runtime.memory import Array, Buffer
from vkplan.runtime.resources import Shared, wants_poison
from vkplan.runtime.signature import Shape
from vkplan.runtime.tensors import DeviceTensor, Pool, transfer_now
from vkplan.runtime.upload import uploading


def stored_type(state: State) -> np.dtype[np.generic]:
    return np.dtype(np.float16 if state.as_halves else state.past.dtype)


class StateMemory:
    """`clear` and `take_presents` do not wait, since the queue runs whatever comes later after them."""

    def __init__(self, scope: Scope, shared: Shared, pool: Pool) -> None:
        self._device, self._blocks, self._pool = scope.device, shared.blocks, pool
        self._batch = Batch(scope)
        self._clearing = self._record_clearing(shared.plan.states)
        self._copies: dict[tuple[int, ...], Commands] = {}

    def _record_clearing(self, states: Sequence[State]) -> Commands:
        commands = Commands(self._batch)
        commands.begin()
        for state in states:
            span = state.past.span
            if wants_poison() or not state.is_appended:
                commands.fill(self._blocks[span.block], span.offset, span.nbytes, -1 if state.is_appended else 0)
        commands.end()
        return commands

    def clear(self) -> None:
        self._submit(self._clearing)

    def take_presents(self, groups: Sequence[Sequence[State]], nbytes: tuple[int, ...]) -> None:
        """Copy so many bytes of each present of a group over its past."""
        if nbytes not in self._copies:
            transfers: list[Transfer] = [
                (self._blocks[new.block], new.offset, self._blocks[old.block], old.offset, min(count, old.nbytes))
                for group, count in zip(groups, nbytes, strict=True)
                for new, old in ((state.present.span, state.past.span) for state in group)
                if count
            ]
            self._copies[nbytes] = Commands(self._batch).record_transfers(transfers)
        self._submit(self._copies[nbytes])

    def _submit(self, commands: Commands) -> None:
        try:
            self._batch.wait()
            self._batch.add(commands)
            self._batch.submit()
        except BaseException:
            self._batch.abandon()
            raise

    def saved(self, state: State, shape: Shape) -> DeviceTensor:
        """A copy of the past as it is stored, with all its room."""
        dtype, span, shape = stored_type(state), state.past.span, state.room or shape
        lease = self._pool.lease(nbytes := int(np.prod(shape)) * dtype.itemsize)
        if nbytes:
            transfer_now(self._device, (self._blocks[span.block], span.offset, lease.buffer, 0, nbytes))
        return DeviceTensor(shape, dtype, nbytes, lease)

    def read(self, state: State, shape: Shape) -> Array:
        if 0 in shape:
            return np.empty(shape, stored_type(state))
        return np.array(self.saved(state, shape).numpy()[tuple(map(slice, shape))])

    def write(self, state: State, array: Array) -> None:
        if not array.size:
            return
        if state.room:
            array = np.pad(array, [(0, room - size) for room, size in zip(state.room, array.shape, strict=True)])
        buffer: Buffer = self._blocks[state.past.span.block]
        self._batch.wait()
        with uploading(self._device) as uploader:
            uploader.write(buffer, state.past.span.offset, array.ravel().view(np.uint8))
