"""Cutting steps that are too long for one submit. Nothing here calls Vulkan."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vkplan.runtime.durations import SUBMIT_SECONDS, fits_a_submit, seconds_at
from vkplan.runtime.format.formulas import Sizes, evaluate
from vkplan.runtime.format.records import Copy, Dispatch, Fill, Step
from vkplan.runtime.format.target import Target
from vkplan.runtime.rounding import round_up


class Slice(NamedTuple):
    """A step, or a part of a dispatch."""

    step: Dispatch | Copy | Fill
    seconds: float
    number: int = 0  # of a dispatch, among the plan's
    grid: tuple[int, ...] = ()
    first_workgroup: int = 0


def slices_of(steps: Sequence[Step], first: int, device: Target, sizes: Sizes) -> Iterator[Slice]:
    """The work of straight steps, to be run with a barrier after each slice. `first` numbers the first dispatch."""
    number = first
    for step in steps:
        seconds = seconds_at(step, device, sizes)
        if isinstance(step, Copy | Fill):
            yield Slice(step, seconds)
        elif isinstance(step, Dispatch):
            grid = tuple(evaluate(axis, sizes) for axis in step.grid)
            if evaluate(step.when, sizes) and min(grid) > 0:
                yield from _cut(Slice(step, seconds, number, grid), step.slice_multiple, device)
            number += 1


def _cut(whole: Slice, multiple: int, device: Target) -> Iterator[Slice]:
    if fits_a_submit(whole.seconds) or not multiple:
        yield whole
        return
    width, height, _ = whole.grid
    busy = width * max(height - 1, 1)  # a folded grid's last row may be all but idle
    even_share = math.ceil(busy / math.ceil(whole.seconds / SUBMIT_SECONDS))
    # Fewer workgroups than there are cores would end no sooner.
    share = round_up(max(even_share, device.cores), multiple)
    share = min(share, device.max_workgroups // multiple * multiple or multiple)  # a slice is one row
    for start in range(0, width * height, share):
        count = min(share, width * height - start)
        yield Slice(whole.step, whole.seconds * min(count, busy) / busy, whole.number, (count, 1, 1), start)
