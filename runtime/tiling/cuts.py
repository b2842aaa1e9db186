"""Where to cut an axis, and which part of each tile's outputs goes where. Nothing here calls Vulkan."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from vkplan.runtime import advice
from vkplan.runtime.format.errors import InputError
from vkplan.runtime.format.formulas import Formula
from vkplan.runtime.format.records import PlanRecord
from vkplan.runtime.format.tilings import MIN_FIXED_LENGTH, Field, Tiling
from vkplan.runtime.memory import Array
from vkplan.runtime.rounding import ceil_div


class Piece(NamedTuple):
    """A tile's share of an output, along one axis."""

    source: slice
    target: slice
    weights: Array | None = None  # if it is blended with its neighbours'


@dataclass(frozen=True)
class Cuts:
    """The tiles along one axis. They have one length, so the last may overlap its neighbour more than it must."""

    tiling: Tiling
    length: int
    starts: Sequence[int]
    overlap: int | None = None  # None where they join exactly
    warning: str = ""

    def whole_length(self, field: Field, length: int) -> int:
        """Of an output that has this length in a tile."""
        return self.starts[-1] * field.elements // field.per + length

    def pieces(self, field: Field, length: int, can_blend: bool) -> list[Piece]:
        origins = [start * field.elements // field.per for start in self.starts]
        if self.overlap is None:
            joins = [ceil_div((start + field.before) * field.elements, field.per) for start in self.starts[1:]]
            seams = [(join, join) for join in joins]
        else:
            widest = self.overlap * field.elements // field.per
            seams = [_seam(max(later, at + length - widest), at + length, can_blend) for at, later in pairwise(origins)]
            if any(first > end for first, end in seams):
                raise InputError(f"an overlap of {self.overlap} leaves gaps in output '{field.output}'; give a larger")
        total = self.whole_length(field, length)
        seams = [(0, 0), *((min(first, total), min(end, total)) for first, end in seams), (total, total)]
        blends = any(first < end for first, end in seams)
        return [
            Piece(slice(rise[0] - at, fall[1] - at), slice(rise[0], fall[1]), _weights(rise, fall) if blends else None)
            for at, (rise, fall) in zip(origins, pairwise(seams), strict=True)
        ]


def _seam(first: int, end: int, can_blend: bool) -> tuple[int, int]:
    """The middle of what two tiles share, since each is worst at its edge."""
    if end <= first:
        return first, end
    return (first + (end - first) // 4, end - (end - first) // 4) if can_blend else ((first + end) // 2,) * 2


def _weights(rise: tuple[int, int], fall: tuple[int, int]) -> Array:
    """Each tile's fall is the next one's rise, so the weights of a place add up to one."""
    places = np.arange(rise[0], fall[1]) + 0.5
    up, down = (np.clip((places - first) / max(end - first, 0.5), 0, 1) for first, end in (rise, fall))
    return np.asarray(up - down, np.float32)


def cuts_for(plan: PlanRecord, shapes: Mapping[str, tuple[int, ...]], overlap: int | None) -> list[Cuts]:
    """For each axis whose length the plan does not take. What no cut can mend is left for a run to refuse."""
    lengths = {tiling: _length(tiling, shapes) for tiling in plan.tilings}
    allowed = _sizes(plan)
    sizes = {tiling: allowed[tiling.inputs[0]] for tiling in plan.tilings}
    beyond = (shapes[name][axis] >= each.stop > MIN_FIXED_LENGTH for (name, axis), each in allowed.items())
    if not plan.tilings and any(beyond):
        cause = "keeps state" if plan.states else "was compiled by an earlier release; compile it again"
        raise InputError(f"the inputs are larger than the plan takes, and cannot be cut, since it {cause}")
    long = [each for each, length in lengths.items() if length not in sizes[each] and length > sizes[each].start]
    uneven = next((each for each in plan.tilings if lengths[each] % each.multiple), None)
    found = []
    for tiling in long:
        if len({shapes[name][axis] for name, axis in tiling.inputs}) > 1:
            given = ", ".join(f"{shapes[name][axis]} in '{name}'" for name, axis in tiling.inputs)
            raise InputError(f"these axes are cut together, so they need one length, not {given}")
        if tiling.reason:
            problem = f"node '{tiling.obstacle}' {tiling.reason}" if tiling.obstacle else tiling.reason
        elif uneven:
            problem = f"{_title(uneven)} must be a multiple of {uneven.multiple}, and is {lengths[uneven]}"
        elif exact := _exact(tiling, lengths[tiling], sizes[tiling]):
            found.append(exact)
            continue
        else:
            problem = _why_not_exact(tiling, lengths[tiling], sizes[tiling])
        found.append(_blended(tiling, lengths[tiling], sizes[tiling], overlap, problem))
    if long and (short := next((each for each in plan.tilings if lengths[each] < sizes[each].start), None)):
        raise InputError(
            f"{_title(short)} is {lengths[short]}, and the plan's tiles are at least {sizes[short].start}; "
            f"compile it with a range, such as {advice.extent((1, sizes[short][-1]))}"
        )
    if found:
        _check_tile(plan, shapes, found)
    return found


def _check_tile(plan: PlanRecord, shapes: Mapping[str, tuple[int, ...]], found: list[Cuts]) -> None:
    """A run would refuse these too, but would quote a tile's shape, which the user has never seen."""
    cut = {place: cuts.length for cuts in found for place in cuts.tiling.inputs}
    for port in plan.inputs:
        shape, lengths = shapes[port.name], dict[Formula, int]()
        for axis, size in enumerate(port.shape):
            length = cut.get((port.name, axis), shape[axis])
            if isinstance(size, int) and length != size:
                raise InputError(
                    f"input '{port.name}' has shape {list(shape)}, but the plan takes only {size} along axis {axis}; "
                    f"an axis that is fixed at under {MIN_FIXED_LENGTH} is not cut"
                )
            if lengths.setdefault(size, length) != length:
                raise InputError(
                    f"input '{port.name}' has shape {list(shape)}, but the plan takes only tiles with one length along "
                    f"axes {port.shape.index(size)} and {axis}; compile it with a shape that gives each its own range"
                )


def _length(tiling: Tiling, shapes: Mapping[str, tuple[int, ...]]) -> int:
    return max(shapes[name][axis] for name, axis in tiling.inputs)


def _sizes(plan: PlanRecord) -> dict[tuple[str, int], range]:
    """By input and axis, but for those that follow from others."""
    named: dict[Formula, range] = {symbol.name: symbol.sizes for symbol in plan.symbols}
    return {
        (port.name, axis): range(size, size + 1) if isinstance(size, int) else named[size]
        for port in plan.inputs
        for axis, size in enumerate(port.shape)
        if isinstance(size, int) or size in named
    }


def _title(tiling: Tiling) -> str:
    name, axis = tiling.inputs[0]
    return f"axis {axis} of input '{name}'"


def _margins(tiling: Tiling) -> int:
    return max((field.before + field.after for field in tiling.fields), default=0)


def _exact(tiling: Tiling, whole: int, sizes: range) -> Cuts | None:
    lengths = _aligned(sizes, max(tiling.least, _margins(tiling) + tiling.alignment), whole, tiling.alignment)
    return Cuts(tiling, *_fewest(lengths, whole, _margins(tiling), tiling.alignment)) if lengths else None


def _why_not_exact(tiling: Tiling, whole: int, sizes: range) -> str:
    alignment, longest = tiling.alignment, sizes[-1]
    if longest < (least := max(tiling.least, _margins(tiling) + alignment)):
        return f"the model's receptive field needs tiles of {least} or more, and the plan takes up to {longest}"
    step = math.gcd(alignment, sizes.step) if len(sizes) > 1 else alignment
    below = whole - (whole - longest) % step
    if below == whole:
        return f"the plan takes no tile that is a multiple of {alignment} shorter than {whole}, and {least} or more"
    return f"its strides need a length such as {below} or {below + step}, not {whole}"


def _blended(tiling: Tiling, whole: int, sizes: range, overlap: int | None, problem: str) -> Cuts:
    what = f"{_title(tiling)} is {whole}, which the plan does not take, and tiles of it"
    if not tiling.fields:
        raise InputError(f"{what} cannot be joined: {problem}")
    if overlap is None:
        option = advice.spelt(command="--tile-overlap N", python="overlap=N")
        raise InputError(f"{what} would not join exactly: {problem}; to blend them over N elements, add {option}")
    strides = math.lcm(tiling.alignment, *(field.per for field in tiling.fields))
    for alignment in (strides, 1):
        if lengths := _aligned(sizes, overlap + max(overlap, alignment), whole, alignment):
            warning = f"tiles along {_title(tiling)} are blended, and so not exact: {problem}"
            # The longest, since each then sees the most of the whole.
            return Cuts(tiling, *_fewest(lengths[-1:], whole, overlap, alignment), overlap, warning)
    longest = _aligned(sizes, 0, whole, 1)[-1]
    raise InputError(f"an overlap of {overlap} is more than half of a tile, which is {longest} along {_title(tiling)}")


def _aligned(sizes: range, least: int, whole: int, alignment: int) -> range:
    """The sizes from `least` that are shorter than the whole by a multiple of the alignment."""
    sizes = sizes[bisect_left(sizes, least) : bisect_left(sizes, whole)]
    first = next((size for size in sizes[:alignment] if (whole - size) % alignment == 0), sizes.stop)
    return range(first, sizes.stop, math.lcm(sizes.step, alignment))


def _fewest(lengths: range, whole: int, shared: int, alignment: int) -> tuple[int, list[int]]:
    """The length and the starts of as few tiles as can be, and no longer than they then must be."""

    def starts(length: int) -> range:
        return range(0, whole - length, (length - shared) // alignment * alignment)

    fewest = len(starts(lengths[-1]))
    length = lengths[bisect_left(lengths, True, key=lambda length: len(starts(length)) <= fewest)]
    return length, [*starts(length), whole - length]
