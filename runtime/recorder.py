"""Writing straight steps into command buffers."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from vkplan.runtime import vk
from vkplan.runtime.commands import Commands
from vkplan.runtime.format.formulas import Formula, evaluate, symbols_in
from vkplan.runtime.format.records import Barrier, Copy, Dispatch, Fill
from vkplan.runtime.growth import MOVING, Numbers
from vkplan.runtime.pipelines import bind
from vkplan.runtime.resources import GRID_BYTES, Resources
from vkplan.runtime.slices import Slice

Straight: TypeAlias = Dispatch | Barrier | Copy | Fill
Grid: TypeAlias = tuple[int, ...]


class Recorder:
    def __init__(self, resources: Resources, steps: Sequence[Straight], first: int) -> None:
        """`first` numbers the first dispatch among the plan's."""
        self._resources, self._steps, self._first = resources, steps, first
        self._has_transfers = any(isinstance(step, Copy | Fill) for step in steps)
        # Each dispatch has a fixed grid, or the index of one among those that vary.
        varying: dict[tuple[Formula, ...], int] = {}
        self._grids: list[Grid | int] = []
        for step in steps:
            if isinstance(step, Dispatch):
                axes = tuple(a if step.when == 1 else ("where", step.when, a, 0) for a in step.grid)
                if any(map(symbols_in, axes)):
                    self._grids.append(varying.setdefault(axes, len(varying)))
                else:
                    self._grids.append(tuple(evaluate(axis, {}) for axis in axes))
        self.axes = [axis for axes in varying for axis in axes]
        self._offset = resources.grids_offset + GRID_BYTES * first
        # What indirect dispatches read: the value of each of `axes`.
        self.arguments = resources.parameters.mapped[self._offset :][: GRID_BYTES * len(varying)].view(np.uint32)

    def record(
        self,
        commands: Commands,
        numbers: Numbers | None,
        times: int,
        stamp: Callable[[int], None] | None = None,
    ) -> Commands:
        """Without numbers, varying grids are indirect. `stamp` is called with a dispatch's number on both its sides."""
        commands.begin()
        for iteration in range(times):
            grids = enumerate(self._grids, self._first)
            busy = owed = iteration > 0  # a barrier is recorded only between commands that really run
            for step in self._steps:
                if isinstance(step, Barrier):
                    owed = busy
                    continue
                if isinstance(step, Dispatch):
                    number, grid = next(grids)
                    if isinstance(grid, int) and numbers and MOVING not in numbers[3 * grid : 3 * grid + 3]:
                        grid = numbers[3 * grid : 3 * grid + 3]
                    if not isinstance(grid, int) and min(grid) <= 0:
                        continue
                if owed:
                    commands.barrier(transfers=self._has_transfers)
                busy, owed = True, False
                if isinstance(step, Copy | Fill):
                    self._transfer(commands, step)
                elif stamp:
                    stamp(number)
                    self._dispatch(commands.handle, number, grid)
                    stamp(number)
                else:
                    self._dispatch(commands.handle, number, grid)
        commands.end()
        return commands

    def record_slice(self, commands: Commands, piece: Slice, stamp: Callable[[int], None] | None = None) -> Commands:
        commands.begin()
        if isinstance(piece.step, Copy | Fill):
            self._transfer(commands, piece.step)
        elif stamp:
            stamp(piece.number)
            self._dispatch(commands.handle, piece.number, piece.grid, piece.first_workgroup)
            stamp(piece.number)
        else:
            self._dispatch(commands.handle, piece.number, piece.grid, piece.first_workgroup)
        commands.end()
        return commands

    def _transfer(self, commands: Commands, step: Copy | Fill) -> None:
        blocks = self._resources.blocks
        if isinstance(step, Fill):
            commands.fill(blocks[step.span.block], step.span.offset, step.span.nbytes, step.word)
        else:
            source, to = step.source, step.destination
            nbytes = min(source.nbytes, to.nbytes)
            commands.copy(blocks[source.block], source.offset, blocks[to.block], to.offset, nbytes)

    def _dispatch(self, handle: vk.Handle, number: int, grid: Grid | int, first_workgroup: int = 0) -> None:
        lib, resources = vk.lib, self._resources
        bind(handle, resources.pipelines[number], resources.descriptor_sets + number, first_workgroup)
        if isinstance(grid, int):
            lib.vkCmdDispatchIndirect(handle, resources.parameters.handle, self._offset + GRID_BYTES * grid)
        else:
            lib.vkCmdDispatch(handle, *grid)
