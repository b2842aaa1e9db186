"""Choosing the command buffers that run steps without the host."""

from collections import deque
from collections.abc import Collection, Sequence
from typing import NamedTuple

from vkplan.runtime.commands import Batch, Commands
from vkplan.runtime.durations import Duration, fits_a_submit
from vkplan.runtime.format.errors import DeviceError
from vkplan.runtime.format.formulas import Formula, Formulas, Sizes, symbols_in
from vkplan.runtime.growth import MOVING, Growth, Numbers, forecast, growth_between, pattern_of
from vkplan.runtime.recorder import Recorder, Straight
from vkplan.runtime.resources import Resources
from vkplan.runtime.slices import Slice, slices_of

REMEMBERED_SIZES = 8  # sets of sizes that have a command buffer of their own
REMEMBERED_GROWTHS = 3  # besides that of the state
MAX_UNROLLED_STEPS = 16384
MAX_FORESEEN_STEPS = 16384  # in all the command buffers for one growth, which bounds the time to record them
FORESEEN_PATTERNS = range(4, 33)


class Foreseen(NamedTuple):
    """A command buffer for each pattern of grids that some symbols lead to as they grow."""

    moving: list[int]
    commands: dict[Numbers, Commands]

    def find(self, grids: Numbers) -> Commands | None:
        return self.commands.get(pattern_of(grids, self.moving) if self.moving else grids)


class Recording:
    """Straight steps as command buffers, run `count` times.

    Sizes met for the first time are served by a command buffer whose dispatches are indirect. Those are slower, so
    sizes that come again get one of their own, with direct dispatches and the repeats unrolled. For sizes that grow
    from run to run, the command buffers of the whole range are recorded together: at load for the plan's state, and
    otherwise once they are seen to grow. Only grids that take many values stay indirect there.

    At sizes that make the steps too long for one submit, each slice of them has a command buffer instead.
    """

    def __init__(
        self, resources: Resources, batch: Batch, steps: list[Straight], first: int, count: Formula, repeated: bool
    ) -> None:
        """`first` numbers the first dispatch among the plan's; `repeated` says that a submit may hold this twice."""
        self._steps, self._first, self._plan = steps, first, resources.plan
        self._batch, self._repeated = batch, repeated
        self.recorder = Recorder(resources, steps, first)
        self.duration = Duration(steps, batch.device.target, resources.plan)
        self.numbers = Formulas([*self.recorder.axes, count])  # three a grid, then the count
        self._recent: dict[Numbers, Commands | None] = {}  # oldest first; None if met only once
        self._spare: list[Commands] = []
        self._indirect: Commands | None = None
        self._slices: list[Slice] = []  # those that the next holds, one each
        self._slice_commands: list[Commands] = []
        self._of_state: Foreseen | None = None
        self._learnt: deque[Foreseen] = deque()
        self._sizes: Sizes = {}  # of the last run
        self._growth: Growth | None = None  # that led to them
        self._unforeseeable: Growth | None = None
        if self.recorder.axes or symbols_in(count):
            self._indirect = self.recorder.record(self._blank(), None, 1)
        else:
            self._recent[self.numbers({})] = self._record_direct(self.numbers({}))

    def prepare_for_state(self, sizes: Sizes, growing: Collection[str]) -> None:
        """Record all that runs at these sizes will need as the state grows."""
        self.duration.expect(self._plan, sizes, growing)
        if self._indirect and fits_a_submit(self.duration.at(sizes)):
            self._of_state = self._foresee(sizes, growing)

    def run(self, sizes: Sizes) -> None:
        numbers = self.numbers(sizes)
        count = numbers[-1]
        if count <= 0:
            return
        seconds = self.duration.at(sizes)
        if not fits_a_submit(seconds):
            self._run_slices(self.slices(sizes), count)
            return
        commands, times = self._choose(numbers, sizes)
        for _ in range(count // times):
            self._batch.add(commands, seconds * times)

    def slices(self, sizes: Sizes) -> list[Slice]:
        """What to run in place of the steps, or nothing if they fit one submit."""
        if fits_a_submit(self.duration.at(sizes)):
            return []
        self._check_grids(self.numbers(sizes)[:-1])
        return list(slices_of(self._steps, self._first, self._batch.device.target, sizes))

    def _run_slices(self, slices: list[Slice], count: int) -> None:
        buffers = self._slice_commands
        if slices != self._slices:
            self._slices = []  # in case this is interrupted
            buffers += [self._blank() for _ in slices[len(buffers) :]]
            for commands, piece in zip(buffers, slices, strict=False):
                self.recorder.record_slice(commands, piece)
            self._slices = slices
        for _ in range(count):
            for commands, piece in zip(buffers, slices, strict=False):
                self._batch.add(commands, piece.seconds)

    def _choose(self, numbers: Numbers, sizes: Sizes) -> tuple[Commands, int]:
        """A command buffer, and how many of the repeats it holds."""
        recent, before, self._sizes = self._recent, self._sizes, sizes
        earlier, self._growth = self._growth, None
        if direct := recent.get(numbers):
            recent[numbers] = recent.pop(numbers)
            return direct, self._unrolled(numbers[-1])
        grids = numbers[:-1]
        if (foreseen := self._of_state) and (commands := foreseen.find(grids)):
            if foreseen.moving:
                self._set_arguments(grids)
            return commands, 1
        self._set_arguments(grids)
        commands = self._find_learnt(grids)
        if self._keeps_growing(before, sizes, earlier) and (commands := commands or self._learn(grids, sizes)):
            self._recent = {met: direct for met, direct in recent.items() if direct}  # what comes between is chance
            return commands, 1
        # Between the steps of a decoder, a prompt is not worth recording for having an earlier one's length.
        if numbers in recent and (self._of_state is None or sizes == before):
            direct = self._record_direct(numbers)
            recent.pop(numbers)
            recent[numbers] = direct
            return direct, self._unrolled(numbers[-1])
        if numbers not in recent and len(recent) == REMEMBERED_SIZES:
            self._spare += filter(None, [recent.pop(next(iter(recent)))])
        recent[numbers] = None
        assert self._indirect is not None
        return commands or self._indirect, 1

    def _set_arguments(self, grids: Numbers) -> None:
        self._check_grids(grids)
        self.recorder.arguments[:] = [max(axis, 0) for axis in grids] if min(grids, default=0) < 0 else grids

    def _check_grids(self, axes: Sequence[int]) -> None:
        target = self._batch.device.target
        if (largest := max(axes, default=0)) > target.max_workgroups:
            raise DeviceError(
                f"these sizes need {largest} workgroups along an axis, and {target.name} allows "
                f"{target.max_workgroups}; compile the model for this device"
            )

    def _keeps_growing(self, before: Sizes, sizes: Sizes, earlier: Growth | None) -> bool:
        """Any growth but one symbol's by one may be chance, unless it comes twice."""
        self._growth = growth_between(before, sizes, (each.name for each in self._plan.symbols))
        return self._growth is not None and (
            self._growth.step == len(self._growth.names) == 1 or self._growth == earlier
        )

    def _find_learnt(self, grids: Numbers) -> Commands | None:
        return next(filter(None, (foreseen.find(grids) for foreseen in self._learnt)), None)

    def _learn(self, grids: Numbers, sizes: Sizes) -> Commands | None:
        assert self._growth is not None
        if self._growth == self._unforeseeable:
            return self._indirect
        if len(self._learnt) == REMEMBERED_GROWTHS:
            self._spare += (each for each in self._learnt.popleft().commands.values() if each is not self._indirect)
        self._learnt.append(self._foresee(sizes, self._growth.names))
        if (commands := self._learnt[-1].find(grids)) is None:
            self._unforeseeable = self._growth
        return commands

    def _foresee(self, sizes: Sizes, growing: Collection[str]) -> Foreseen:
        most = min(max(MAX_FORESEEN_STEPS // len(self._steps), FORESEEN_PATTERNS[0]), FORESEEN_PATTERNS[-1])
        moving, samples = forecast(self._plan, self.recorder.axes, sizes, growing, most)
        commands: dict[Numbers, Commands] = {}
        for pattern in dict.fromkeys(pattern_of(self.numbers(sample)[:-1], moving) for sample in samples):
            if self._indirect and all(axis == MOVING for axis in pattern):
                commands[pattern] = self._indirect
            elif all(axis == MOVING or axis <= self._batch.device.target.max_workgroups for axis in pattern):
                commands[pattern] = self.recorder.record(self._blank(), pattern, 1)
        return Foreseen(moving, commands)

    def _blank(self) -> Commands:
        return self._spare.pop() if self._spare else Commands(self._batch, repeated=self._repeated)

    def _unrolled(self, count: int) -> int:
        """How many repeats a direct command buffer holds."""
        if count == 1 or count * len(self._steps) > MAX_UNROLLED_STEPS:
            return 1
        return count if fits_a_submit(self.duration.at_largest * count) else 1

    def _record_direct(self, numbers: Numbers) -> Commands:
        return self.recorder.record(self._blank(), numbers, self._unrolled(numbers[-1]))
