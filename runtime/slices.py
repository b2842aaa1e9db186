"""Cutting steps that are too long for one submit. Nothing here calls Vulkan."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vkplan.runtime.durations import SUBMIT_SECONDS, fits_a_submit, most_seconds, seconds_at
from vkplan.runtime.format.formulas import Sizes, evaluate
from vkplan.runtime.format.records import Copy, Dispatch, Fill, PlanRecord, Step
from vkplan.runtime.format.target import Target
from vkplan.runtime.rounding import round_up


class Box(NamedTuple):
    """Some workgroups of a grid."""

    first: tuple[int, ...]
    counts: tuple[int, ...]


class Slice(NamedTuple):
    """A step, or a part of a dispatch."""

    step: Dispatch | Copy | Fill
    seconds: float
    number: int = 0  # of a dispatch, among the plan's
    boxes: tuple[Box, ...] = ()


def may_be_sliced(dispatch: Dispatch, device: Target, plan: PlanRecord) -> bool:
    return dispatch.slice_multiple > 0 and not fits_a_submit(most_seconds([dispatch], device, plan))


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
                yield from _cut(Slice(step, seconds, number, (Box((0, 0, 0), grid),)), step.slice_multiple, device)
            number += 1


def _cut(whole: Slice, multiple: int, device: Target) -> Iterator[Slice]:
    if fits_a_submit(whole.seconds) or not multiple:
        yield whole
        return
    width, height, _ = whole.boxes[0].counts
    busy = width * max(height - 1, 1)  # a folded grid's last row may be all but idle
    even_share = math.ceil(busy / math.ceil(whole.seconds / SUBMIT_SECONDS))
    # Fewer workgroups than there are cores would end no sooner.
    share = round_up(max(even_share, device.cores), multiple)
    for start in range(0, width * height, share):
        end = min(start + share, width * height)
        seconds = whole.seconds * min(end - start, busy) / busy
        yield whole._replace(seconds=seconds, boxes=tuple(boxes_between(start, end, width)))


def boxes_between(start: int, end: int, width: int) -> Iterator[Box]:
    """Workgroups that are counted row by row, as the end of a row, whole rows, and the start of one."""
    while start < end:
        y, x = divmod(start, width)
        columns = min(width - x, end - start)
        rows = (end - start) // width if columns == width else 1
        yield Box((x, y, 0), (columns, rows, 1))
        start += columns * rows
