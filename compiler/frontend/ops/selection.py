"""Operators whose result has as many elements as the data selects."""

from collections.abc import Sequence

import numpy as np

from vkplan.compiler.frontend.analysis.static_values import bind, static_value
from vkplan.compiler.frontend.ops.gather import gather
from vkplan.compiler.frontend.ops.loops import loop
from vkplan.compiler.frontend.ops.movement import crop_to, scalar_of
from vkplan.compiler.frontend.ops.shapes import filled
from vkplan.compiler.frontend.ops.sorting import sort_key
from vkplan.compiler.frontend.registry import lowers
from vkplan.compiler.frontend.tensor import Tensor, compute, constant, prefix, reduction, require, scatter
from vkplan.compiler.ir.conditionals import maximum, minimum, where
from vkplan.compiler.ir.dtypes import F32, I32, I64, INDEX
from vkplan.compiler.ir.expr import TRUE, Dim, Expr, all_of, apply, const, dim, equal, lift
from vkplan.compiler.ir.indexing import Index, capacity, flatten, size_of, unflatten
from vkplan.compiler.ir.opcodes import Op

# The fate of a box that has not been selected. One that has holds the turn in which it was.
WAITING, SUPPRESSED = const(-1, I32), const(-2, I32)


def _total(sums: Tensor, bound: Dim) -> Dim:
    """The last of some running sums, as a size."""
    length = lift(sums.shape[0])
    return bind(filled([], where(length > 0, sums[length - 1], 0)), bound)


def nonzero_positions(x: Tensor) -> Tensor:
    """The int32 row-major positions of the elements that are not zero."""
    if (data := static_value(x)) is not None:
        return constant(np.flatnonzero(data), I32)
    flags = x.reshape([x.size]).map(lambda value: (~equal(value, 0)).cast(I32))
    sums = prefix(Op.ADD, flags, 0)
    blank = filled([_total(sums, x.size)], const(0, I32))
    return scatter(blank, flags.shape, lambda i: ([where(flags[i] > 0, sums[i].cast(INDEX) - 1, -1)], i[0].cast(I32)))


def _pick(coordinates: Sequence[Expr], which: Expr) -> Expr:
    chosen = lift(0)
    for number, coordinate in enumerate(coordinates):
        chosen = where(equal(which, number), coordinate, chosen)
    return chosen.cast(I64)


@lowers("NonZero")
def nonzero(x: Tensor) -> Tensor:
    positions = nonzero_positions(x)
    return compute([x.rank, positions.size], lambda i: _pick(unflatten(positions[i[1]].cast(INDEX), x.shape), i[0]))


@lowers("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    if axis is None:
        x, axis = x.reshape([x.size]), 0
    if condition.rank != 1:
        raise ValueError(f"the condition must be a vector, not of shape {list(condition.shape)}")
    length = dim(minimum(condition.size, x.shape[x.axis(axis)]))
    return gather(x, nonzero_positions(crop_to(condition, [length])), axis=axis)


def _corners(boxes: Tensor, centred: bool) -> Tensor:
    """As [batch, box, (low, high), coordinate]."""

    def element(i: Index) -> Expr:
        first, second = (boxes[i[0], i[1], half + i[3]].cast(F32) for half in (0, 2))
        if centred:
            return where(i[2] < 1, first - second / 2, first + second / 2)
        return where(i[2] < 1, minimum(first, second), maximum(first, second))

    return compute([*boxes.shape[:2], 2, 2], element)


def _overlap_exceeds(corners: Tensor, batch: Expr, a: Expr, b: Expr, threshold: Expr) -> Expr:
    """Whether two boxes' intersection over their union is above the threshold."""

    def area(box: Expr) -> Expr:
        height, width = (corners[batch, box, 1, axis] - corners[batch, box, 0, axis] for axis in (0, 1))
        return height * width

    height, width = (
        minimum(corners[batch, a, 1, axis], corners[batch, b, 1, axis])
        - maximum(corners[batch, a, 0, axis], corners[batch, b, 0, axis])
        for axis in (0, 1)
    )
    shared = height * width
    return (height > 0) & (width > 0) & (apply(Op.EXACT_DIV, shared, area(a) + area(b) - shared) > threshold)


def _take_turns(corners: Tensor, scores: Tensor, eligible: Tensor, limit: Expr, threshold: Expr) -> Tensor:
    """The fate of each box. In a turn, every class selects its best waiting box and suppresses those it overlaps."""
    *classes, boxes = scores.shape
    keys = scores.map(sort_key)  # as integers, so that the best compares equal to itself at any precision

    def any_waiting(fates: Tensor, turn: Expr) -> Tensor:
        return reduction(Op.MAX, [], fates.shape, lambda _, r: equal(fates[r], WAITING) & (turn < limit))

    def step(turn: Expr, state: Sequence[Tensor]) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        _, fates = state
        waiting = compute(fates.shape, lambda i: where(equal(fates[i], WAITING), keys[i], keys.dtype.limits[0]))
        best = waiting.reduce(Op.MAX, [2], keepdims=False)
        winners = reduction(
            Op.MIN, classes, [boxes], lambda i, r: where(equal(waiting[i + r], best[i]), r[0], boxes).cast(I32)
        )

        def fate(i: Index) -> Expr:
            winner = winners[i[:2]].cast(INDEX)
            loser = where(_overlap_exceeds(corners, i[0], i[2], winner, threshold), SUPPRESSED, WAITING)
            return where(equal(fates[i], WAITING), where(equal(i[2], winner), turn.cast(I32), loser), fates[i])

        updated = compute(fates.shape, fate)
        return [any_waiting(updated, turn + 1), updated], []

    initial = eligible.map(lambda is_eligible: where(is_eligible, WAITING, SUPPRESSED))
    turns = dim(minimum(boxes, max(limit.high, 0)))
    (_, fates), _ = loop(turns, [any_waiting(initial, lift(0)), initial], step, conditional=True)
    return fates


@lowers("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_per_class: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    message = f"scores of shape {list(scores.shape)} do not fit boxes of shape {list(boxes.shape)}"
    require(boxes.rank == scores.rank == 3, message)
    batch, classes, count = scores.shape
    require(all_of(map(equal, boxes.shape, [batch, count, 4])), message)
    limit = _optional(max_per_class, const(0, I64)).cast(INDEX)
    most = size_of([batch, classes, minimum(count, max(limit.high, 0))])
    if capacity(most) == 0:
        return filled([0, 3], const(0, I64))
    floor = None if score_threshold is None or score_threshold.size == 0 else scalar_of(score_threshold)
    eligible = scores.map(lambda score: TRUE if floor is None else score > floor)
    corners = _corners(boxes, bool(center_point_box))
    fates = _take_turns(corners, scores, eligible, limit, _optional(iou_threshold, const(0, F32)))

    counts = fates.map(lambda fate: (fate >= 0).cast(I32)).reduce(Op.ADD, [2]).reshape([batch * classes])
    ends = prefix(Op.ADD, counts, 0)

    def row(i: Index) -> tuple[Index, Expr]:
        group, turn = flatten(i[:2], [batch, classes]), fates[i[:3]]
        place = where(turn >= 0, ends[group] - counts[group] + turn, -1)
        return (place.cast(INDEX), i[3]), _pick(i[:3], i[3]).cast(I32)

    return scatter(filled([_total(ends, most), 3], const(0, I32)), [*scores.shape, 3], row).cast(I64)


def _optional(x: Tensor | None, default: Expr) -> Expr:
    return default if x is None or x.size == 0 else scalar_of(x).cast(default.dtype)
