"""Timing a plan on the device and on the host."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral, Real
from time import perf_counter

import numpy as np

from vkplan.runtime import vk
from vkplan.runtime.commands import Batch, Commands
from vkplan.runtime.device import Scope
from vkplan.runtime.format.errors import DeviceError, InputError
from vkplan.runtime.format.formulas import Sizes
from vkplan.runtime.frame import Frame
from vkplan.runtime.memory import Array
from vkplan.runtime.recording import Recording
from vkplan.runtime.signature import Tensor
from vkplan.runtime.slices import Slice


@dataclass(frozen=True)
class Profile:
    """Seconds, each the median over several runs."""

    dispatches: tuple[float, ...]  # each of the plan's dispatches run alone, summed over loops; 0 if it did not run
    device: float  # the plan's steps as they really run, without the transfer of inputs and outputs
    copy_in: float
    submit: float  # includes the waits for a condition or a size that the device computes
    wait: float
    copy_out: float
    sizes: Sizes  # the symbols' values at the end of a run

    @property
    def total(self) -> float:
        """A run as the caller sees it."""
        return self.copy_in + self.submit + self.wait + self.copy_out


def check_settings(runs: object, warm_up: object) -> None:
    if not isinstance(runs, Integral) or runs < 1:
        raise InputError(f"runs must be a whole number: a profile needs at least one run, not {runs!r:.60}")
    if not isinstance(warm_up, Real) or not math.isfinite(warm_up):
        raise InputError(f"warm_up must be a number of seconds, not {warm_up!r:.60}")


def measure(
    frame: Frame, accept: Callable[[], tuple[list[Tensor], Sizes]], dispatches: int, runs: int, warm_up: float
) -> Profile:
    final_sizes: dict[str, int] = {}

    def host_phases() -> list[float]:
        marks = [perf_counter()]
        tensors, sizes = accept()
        frame.copy_in(tensors)
        marks.append(perf_counter())
        frame.submit(sizes, (), None)
        marks.append(perf_counter())
        frame.batch.wait()
        marks.append(perf_counter())
        frame.copy_out()
        frame.release()
        marks.append(perf_counter())
        return [end - start for start, end in pairwise(marks)]

    def on_device(timer: _Timer) -> Array:
        tensors, sizes = accept()
        frame.copy_in(tensors)
        frame.batch.flush()
        timer.seconds = np.zeros(dispatches + 1)
        final_sizes.update(frame.program.run(sizes, timer.run))
        frame.release()
        return timer.seconds

    with Scope(frame.batch.device) as scope:
        each, whole = _DispatchTimer(scope, dispatches), _RecordingTimer(scope, frame.batch)
        warm = perf_counter() + warm_up
        host_phases()
        while perf_counter() < warm:
            host_phases()
        host = np.median([host_phases() for _ in range(runs)], axis=0)
        device = np.median([on_device(whole)[-1] for _ in range(runs)])
        alone = np.median([on_device(each)[:-1] for _ in range(runs)], axis=0)
    copy_in, submit, wait, copy_out = host.tolist()
    return Profile(tuple(alone.tolist()), float(device), copy_in, submit, wait, copy_out, final_sizes)


class _Timer:
    """Runs each recording to its end, between timestamps."""

    def __init__(self, scope: Scope, queries: int) -> None:
        self._device = scope.device
        if not self._device.adapter.timestamp_bits:
            raise DeviceError(f"{self._device.target.name} has no timestamps, so it cannot be profiled")
        info = vk.VkQueryPoolCreateInfo(queryType=vk.VK_QUERY_TYPE_TIMESTAMP, queryCount=queries)
        self._queries = scope.create("QueryPool", info)
        self._batch = Batch(scope)
        self.seconds: Array = np.zeros(0)  # for each dispatch, and last for the whole

    def run(self, recording: Recording, sizes: Sizes) -> None:
        raise NotImplementedError

    def _stamp(self, commands: Commands, query: int) -> None:
        vk.lib.vkCmdWriteTimestamp(commands.handle, vk.VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, self._queries, query)

    def _resetting(self, count: int) -> Commands:
        commands = Commands(self._batch)
        commands.begin()
        vk.lib.vkCmdResetQueryPool(commands.handle, self._queries, 0, count)
        return commands

    def _intervals(self, count: int) -> Array:
        """The seconds between the timestamps of each of the first `count` pairs."""
        adapter, ticks = self._device.adapter, np.zeros((count, 2), np.uint64)
        flags = vk.VK_QUERY_RESULT_64_BIT | vk.VK_QUERY_RESULT_WAIT_BIT
        result = vk.lib.vkGetQueryPoolResults(
            self._device.handle, self._queries, 0, ticks.size, ticks.nbytes, vk.ffi.from_buffer(ticks), 8, flags
        )
        self._device.check(result, "reading timestamps")
        elapsed = (ticks[:, 1] - ticks[:, 0]) & np.uint64((1 << adapter.timestamp_bits) - 1)
        return np.asarray(elapsed * (adapter.properties.limits.timestampPeriod * 1e-9))


class _RecordingTimer(_Timer):
    """Times the very command buffers that a run uses."""

    def __init__(self, scope: Scope, batch: Batch) -> None:
        super().__init__(scope, 2)
        self._frame_batch = batch
        self._before, self._after = self._resetting(2), Commands(self._batch)
        self._after.begin()
        for query, commands in enumerate((self._before, self._after)):
            self._stamp(commands, query)
            commands.end()

    def run(self, recording: Recording, sizes: Sizes) -> None:
        self._frame_batch.add(self._before)
        recording.run(sizes)
        self._frame_batch.add(self._after)
        self._frame_batch.flush()
        self.seconds[-1] += self._intervals(1)[0]


class _DispatchTimer(_Timer):
    """Times command buffers of its own, in which no two dispatches overlap."""

    def __init__(self, scope: Scope, dispatches: int) -> None:
        super().__init__(scope, 2 * dispatches + 1)
        self._reset = self._resetting(2 * dispatches + 1)
        self._reset.end()
        self._commands: dict[tuple[Recording, tuple[int, ...] | Slice], tuple[Commands, list[int]]] = {}

    def run(self, recording: Recording, sizes: Sizes) -> None:
        numbers = recording.numbers(sizes)
        sliced = [self._recorded(recording, piece) for piece in recording.slices(sizes)]
        for commands, timed in (sliced or [self._recorded(recording, numbers)]) * numbers[-1]:
            self._batch.add(self._reset)
            self._batch.add(commands)
            self._batch.flush()
            if timed:
                self.seconds[timed] += self._intervals(len(timed))

    def _recorded(self, recording: Recording, part: tuple[int, ...] | Slice) -> tuple[Commands, list[int]]:
        if (recording, part) in self._commands:
            return self._commands[recording, part]
        commands = Commands(self._batch)
        stamped: list[int] = []

        def stamp(dispatch: int) -> None:
            self._stamp(commands, len(stamped))
            if len(stamped) % 2 == 0:  # a timestamp waits for earlier work, and this holds later work back
                commands.barrier()
            stamped.append(dispatch)

        if isinstance(part, Slice):
            recording.recorder.record_slice(commands, part, stamp)
        else:
            recording.recorder.record(commands, part, 1, stamp)
        return self._commands.setdefault((recording, part), (commands, stamped[::2]))
