"""Recording steps that the device can run without the host."""

import sys
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from vkplan.runtime import vk
from vkplan.runtime.commands import Batch, Commands
from vkplan.runtime.durations import Duration, fits_a_submit
from vkplan.runtime.format.errors import DeviceError
from vkplan.runtime.format.formulas import Formula, Formulas, Sizes, evaluate, symbols_in
from vkplan.runtime.format.records import Barrier, Copy, Dispatch, Fill
from vkplan.runtime.pipelines import PUSHED_BYTES
from vkplan.runtime.resources import GRID_BYTES, Resources
from vkplan.runtime.slices import Slice, slices_of

Straight: TypeAlias = Dispatch | Barrier | Copy | Fill
Grid: TypeAlias = tuple[int, ...]
_MOVING = 1 << 40  # in place of the numbers of a grid that a command buffer leaves indirect

REMEMBERED_SIZES = 8  # sets of sizes that have a command buffer of their own
MAX_UNROLLED_STEPS = 16384


class Recording:
    """Straight steps as command buffers, run `count` times.

    Sizes met for the first time are served by a command buffer whose dispatches are indirect. Those are slower, so
    sizes that come again get one of their own, with direct dispatches and the repeats unrolled. While each run has
    new sizes that move the same few grids, as a growing cache does, only those grids stay indirect.

    At sizes that make the steps too long for one submit, each slice of them has a command buffer instead.
    """

    def __init__(
        self, resources: Resources, batch: Batch, steps: list[Straight], first: int, count: Formula, repeated: bool
    ) -> None:
        """`first` numbers the first dispatch among the plan's; `repeated` says that a submit may hold this twice."""
        self.steps = steps
        self.first = first
        self._resources, self._batch, self._repeated = resources, batch, repeated
        self._duration = Duration(steps, batch.device.target, resources.plan)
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
        self.numbers = Formulas([*(axis for axes in varying for axis in axes), count])  # three a grid, then the count
        self._offset = resources.grids_offset + GRID_BYTES * first
        self._arguments = resources.parameters.mapped[self._offset :][: GRID_BYTES * len(varying)].view(np.uint32)
        self._recent: dict[tuple[int, ...], Commands | None] = {}  # oldest first; None if met only once
        self._spare: list[Commands] = []
        self._indirect: Commands | None = None
        self._partial: Commands | None = None
        self._slices: list[Slice] = []  # those that the next holds, one each
        self._slice_commands: list[Commands] = []
        # The numbers of the last run if they were new; which of them stayed put; and those that `_partial` holds.
        self._new: tuple[int, ...] = ()
        self._steady: tuple[int, ...] = ()
        self._recorded: tuple[int, ...] = ()
        if varying or symbols_in(count):
            self._indirect = self.record(Commands(batch, repeated=repeated), None, 1)
        else:
            self._recent[self.numbers({})] = self._record_direct(self.numbers({}))

    def run(self, sizes: Sizes) -> None:
        numbers = self.numbers(sizes)
        count = numbers[-1]
        if count <= 0:
            return
        seconds = self._duration.at(sizes)
        if not fits_a_submit(seconds):
            self._run_slices(self.slices(sizes), count)
            return
        commands = self._recent[numbers] if self._indirect is None else self._direct(numbers)
        if commands is not None and (count == 1 or self._unrolls(count)):
            self._batch.add(commands, seconds * count)
            return
        commands = commands or self._partly_direct(numbers) or self._indirect
        assert commands is not None
        for _ in range(count):
            self._batch.add(commands, seconds)

    def slices(self, sizes: Sizes) -> list[Slice]:
        """What to run in place of the steps, or nothing if they fit one submit."""
        if fits_a_submit(self._duration.at(sizes)):
            return []
        self._check_grids(self.numbers(sizes)[:-1])
        return list(slices_of(self.steps, self.first, self._batch.device.target, sizes))

    def _run_slices(self, slices: list[Slice], count: int) -> None:
        buffers = self._slice_commands
        if slices != self._slices:
            self._slices = []  # in case this is interrupted
            buffers += [Commands(self._batch, repeated=self._repeated) for _ in slices[len(buffers) :]]
            for commands, piece in zip(buffers, slices, strict=False):
                self.record_slice(commands, piece)
            self._slices = slices
        for _ in range(count):
            for commands, piece in zip(buffers, slices, strict=False):
                self._batch.add(commands, piece.seconds)

    def _direct(self, numbers: tuple[int, ...]) -> Commands | None:
        """Return the commands for numbers that were met before. For new ones, prepare the indirect commands."""
        recent = self._recent
        if numbers in recent:
            commands = recent[numbers] = recent.pop(numbers) or self._record_direct(numbers)
            self._new = ()
            return commands
        grids = [max(number, 0) for number in numbers[:-1]] if min(numbers) < 0 else numbers[:-1]
        self._check_grids(grids)
        self._arguments[:] = grids
        if len(recent) == REMEMBERED_SIZES and (evicted := recent.pop(next(iter(recent)))):
            self._spare.append(evicted)
        recent[numbers] = None
        return None

    def _check_grids(self, axes: Sequence[int]) -> None:
        target = self._batch.device.target
        if (largest := max(axes, default=0)) > target.max_workgroups:
            raise DeviceError(
                f"these sizes need {largest} workgroups along an axis, and {target.name} allows "
                f"{target.max_workgroups}; compile the model for this device"
            )

    def _partly_direct(self, numbers: tuple[int, ...]) -> Commands | None:
        before, self._new = self._new, numbers
        if self._recorded and all(held in (now, _MOVING) for held, now in zip(self._recorded, numbers, strict=True)):
            return self._partial
        steady = tuple(now if now == then else _MOVING for now, then in zip(numbers, before, strict=False))
        is_settled, self._steady = steady == self._steady, steady
        if not steady or not is_settled:
            return None
        self._recorded = ()  # in case this is interrupted
        self._partial = self.record(self._partial or Commands(self._batch, repeated=self._repeated), steady, 1)
        self._recorded = steady
        return self._partial

    def _unrolls(self, count: int) -> bool:
        return count * len(self.steps) <= MAX_UNROLLED_STEPS and fits_a_submit(self._duration.at_largest * count)

    def _record_direct(self, numbers: tuple[int, ...]) -> Commands:
        commands = self._spare.pop() if self._spare else Commands(self._batch, repeated=self._repeated)
        return self.record(commands, numbers, numbers[-1] if self._unrolls(numbers[-1]) else 1)

    def record(
        self,
        commands: Commands,
        numbers: tuple[int, ...] | None,
        times: int,
        stamp: Callable[[int], None] | None = None,
    ) -> Commands:
        """Without numbers, varying grids are indirect. `stamp` is called with a dispatch's number on both its sides."""
        commands.begin()
        for iteration in range(times):
            grids = enumerate(self._grids, self.first)
            busy = owed = iteration > 0  # a barrier is recorded only between commands that really run
            for step in self.steps:
                if isinstance(step, Barrier):
                    owed = busy
                    continue
                if isinstance(step, Dispatch):
                    number, grid = next(grids)
                    if isinstance(grid, int) and numbers and _MOVING not in numbers[3 * grid : 3 * grid + 3]:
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
        lib, resources, compute = vk.lib, self._resources, vk.VK_PIPELINE_BIND_POINT_COMPUTE
        pipeline, descriptor_set = resources.pipelines[number], resources.descriptor_sets + number
        lib.vkCmdBindPipeline(handle, compute, pipeline.handle)
        lib.vkCmdBindDescriptorSets(handle, compute, pipeline.layout, 0, 1, descriptor_set, 0, vk.ffi.NULL)
        pushed = first_workgroup.to_bytes(PUSHED_BYTES, sys.byteorder)
        lib.vkCmdPushConstants(handle, pipeline.layout, vk.VK_SHADER_STAGE_COMPUTE_BIT, 0, PUSHED_BYTES, pushed)
        if isinstance(grid, int):
            lib.vkCmdDispatchIndirect(handle, resources.parameters.handle, self._offset + GRID_BYTES * grid)
        else:
            lib.vkCmdDispatch(handle, *grid)
