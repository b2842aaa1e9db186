"""NonMaxSuppression. Each class's boxes are sorted once, and then taken a segment at a time.

The whole device compares a segment with the boxes that are kept so far, and a sieve settles those that remain.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from vkplan.compiler.frontend.analysis.static_values import bind
from vkplan.compiler.frontend.builder import builder
from vkplan.compiler.frontend.ops.argsort import ABSENT, Entry, places_in_order, sort_key
from vkplan.compiler.frontend.ops.loops import Results, loop
from vkplan.compiler.frontend.ops.movement import scalar_of
from vkplan.compiler.frontend.ops.selection import pick, total_of
from vkplan.compiler.frontend.ops.shapes import filled
from vkplan.compiler.frontend.registry import lowers
from vkplan.compiler.frontend.tensor import Tensor, compute, prefix, reduction, require, scatter, sieve
from vkplan.compiler.ir.conditionals import maximum, minimum, where
from vkplan.compiler.ir.dtypes import F32, I32, I64, INDEX
from vkplan.compiler.ir.expr import TRUE, Dim, Expr, all_of, apply, const, dim, equal, lift
from vkplan.compiler.ir.indexing import Index, capacity, ceil_div, flatten, size_of
from vkplan.compiler.ir.nodes import MAX_SIEVED
from vkplan.compiler.ir.opcodes import Op

# With no more than these, it is quicker to go through them all than to ask the host how many matter.
FEW_SEGMENTS, FEW_SCORES = 16, 1 << 16


def _corners(boxes: Tensor, centred: bool) -> Tensor:
    """As [batch, box, the two low coordinates and the two high]."""

    def element(i: Index) -> Expr:
        first, second = (boxes[i[0], i[1], half + i[2] % 2].cast(F32) for half in (0, 2))
        if centred:
            return where(i[2] < 2, first - second / 2, first + second / 2)
        return where(i[2] < 2, minimum(first, second), maximum(first, second))

    return compute(boxes.shape, element)


def _overlap_exceeds(a: Sequence[Expr], b: Sequence[Expr], threshold: Expr) -> Expr:
    """Whether two boxes' intersection over their union is above the threshold."""
    meet = all_of(one[axis] < other[2 + axis] for one, other in ((a, b), (b, a)) for axis in (0, 1))  # and no NaN
    height, width = (
        where(a[2 + axis] < b[2 + axis], a[2 + axis], b[2 + axis]) - where(a[axis] < b[axis], b[axis], a[axis])
        for axis in (0, 1)
    )
    shared, areas = height * width, [(box[2] - box[0]) * (box[3] - box[1]) for box in (a, b)]
    exceeds = apply(Op.EXACT_DIV, shared, areas[0] + areas[1] - shared) > threshold
    return meet & (height > 0) & (width > 0) & exceeds


def _ranked(scores: Tensor, floor: Expr | None) -> Tensor:
    """The boxes of each class that score above the floor, best first, and then ABSENT."""

    def entry(i: Index, box: Expr, is_candidate: Expr) -> Entry:
        return Entry(sort_key(scores[*i[:2], box], descending=True), box.cast(I32)).only_if(is_candidate)

    if floor is None or capacity(*scores.shape) <= FEW_SCORES:
        return places_in_order(scores.shape, lambda i: entry(i, i[2], TRUE if floor is None else scores[i] > floor))
    boxes = _packed_places(scores.map(lambda score: score > floor))  # a floor usually leaves few to sort
    return places_in_order(boxes.shape, lambda i: entry(i, boxes[i].cast(INDEX), boxes[i] < ABSENT))


def _packed_places(flags: Tensor) -> Tensor:
    """Where along the last axis each class's flags are set, and then ABSENT."""
    *classes, count = flags.shape
    ends = prefix(Op.ADD, flags.cast(I32), 2)
    most = reduction(Op.MAX, [], classes, lambda _, i: where(count > 0, ends[*i, count - 1], 0))
    length = bind(most.map(lambda number: maximum(number, 0)), count, f"{builder().stem}.candidates")

    def packed(i: Index) -> tuple[Index, Expr]:
        return (*i[:2], where(flags[i], ends[i].cast(INDEX) - 1, -1)), i[2].cast(I32)

    return scatter(filled([*classes, length], ABSENT), flags.shape, packed)


@dataclass(frozen=True)
class _Suppression:
    """Its `i` is (batch, class, ...). The boxes that are `kept` are as [batch, class, turn], followed by ABSENT."""

    corners: Tensor
    ranked: Tensor
    threshold: Expr
    limit: Expr

    @property
    def classes(self) -> tuple[Dim, ...]:
        return self.ranked.shape[:2]

    @property
    def room(self) -> int:
        """For the kept boxes of a class."""
        return min(capacity(self.ranked.shape[2]), self.limit.high)

    @property
    def segment(self) -> int:
        return min(max(capacity(self.ranked.shape[2]), 2), MAX_SIEVED)

    def run(self) -> tuple[Tensor, Tensor]:
        """The kept boxes, and how many each class has."""
        chosen = self._chosen(lift(0), lambda i: TRUE)
        kept = compute([*self.classes, self.room], lambda i: where(i[2] < self.segment, chosen[i], ABSENT))
        state = [kept, self._counted(chosen, filled(self.classes, const(0, I32)))]
        segments = ceil_div(self.ranked.shape[2], self.segment)
        if capacity(segments) > 1:
            state = self._later_segments(dim(maximum(segments - 1, 0)), state)
        return state[0], state[1]

    def _later_segments(self, count: Dim, state: list[Tensor]) -> list[Tensor]:
        def step(iteration: Expr, state: Sequence[Tensor]) -> Results:
            *_, kept, counts = state
            start = (iteration + 1) * self.segment

            def is_open(i: Index) -> Expr:
                return self._has_room(counts[i[:2]]) & (self._candidate(i, start + i[2]) < ABSENT)

            def beats(i: Index, turn: Index) -> Expr:
                rivals = where(is_open(i), counts[i[:2]].cast(INDEX), 0)  # the kernel goes no further
                return (turn[0] < rivals) & self._overlap(i, kept[*i[:2], *turn], self._candidate(i, start + i[2]))

            beaten = reduction(Op.MAX, [*self.classes, self.segment], [self.room], beats)
            chosen = self._chosen(start, lambda i: is_open(i) & ~beaten[i])

            def appended(i: Index) -> Expr:
                new = i[2] - counts[i[:2]].cast(INDEX)
                return where((new >= 0) & (new < self.segment), chosen[*i[:2], new], kept[i])

            after = [compute(kept.shape, appended), self._counted(chosen, counts)]
            return [self._goes_on(start + self.segment, after[1])] * stops_early + after, []

        stops_early = capacity(count) > FEW_SEGMENTS or 2 * self.room <= self.segment
        if stops_early:
            state = [self._goes_on(lift(self.segment), state[1]), *state]
        return loop(count, state, step, conditional=stops_early)[0][-2:]

    def _candidate(self, i: Index, rank: Expr) -> Expr:
        return where(rank < self.ranked.shape[2], self.ranked[*i[:2], rank], ABSENT)

    def _overlap(self, i: Index, *boxes: Expr) -> Expr:
        a, b = ([self.corners[i[0], box.cast(INDEX), side] for side in range(4)] for box in boxes)
        return _overlap_exceeds(a, b, self.threshold)

    def _has_room(self, count: Expr) -> Expr:
        return count.cast(INDEX) < self.limit

    def _chosen(self, start: Expr, is_open: Callable[[Index], Expr]) -> Tensor:
        """Of a segment's open candidates, those that no earlier chosen one overlaps; and then ABSENT."""

        def box(i: Index, at: Expr) -> Expr:
            return self._candidate(i, start + at)

        found = sieve(
            [*self.classes, self.segment],
            lambda i: is_open(i) & (box(i, i[2]) < ABSENT),
            lambda i, earlier: self._overlap(i, box(i, earlier), box(i, i[2])),
        )
        return compute(found.shape, lambda i: where(found[i] < 0, ABSENT, box(i, found[i].cast(INDEX))))

    def _counted(self, chosen: Tensor, before: Tensor) -> Tensor:
        added = reduction(Op.ADD, self.classes, [self.segment], lambda i, r: (chosen[i + r] < ABSENT).cast(I32))
        return (before + added).map(lambda count: minimum(count, self.limit.cast(I32)))

    def _goes_on(self, start: Expr, counts: Tensor) -> Tensor:
        return reduction(
            Op.MAX, [], self.classes, lambda _, i: self._has_room(counts[i]) & (self._candidate(i, start) < ABSENT)
        )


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
    limit = maximum(_optional(max_per_class, const(0, I64)).cast(INDEX), 0)
    most = size_of([batch, classes, minimum(count, limit.high)])
    if capacity(most) == 0:
        return filled([0, 3], const(0, I64))
    floor = None if score_threshold is None or score_threshold.size == 0 else scalar_of(score_threshold)
    corners, threshold = _corners(boxes, bool(center_point_box)), _optional(iou_threshold, const(0, F32))
    kept, counts = _Suppression(corners, _ranked(scores, floor), threshold, limit).run()

    ends = prefix(Op.ADD, counts.reshape([batch * classes]), 0)

    def row(i: Index) -> tuple[Index, Expr]:
        own = counts[i[:2]].cast(INDEX)
        place = where(i[2] < own, ends[flatten(i[:2], [batch, classes])].cast(INDEX) - own + i[2], -1)
        return (place, i[3]), pick([*i[:2], kept[i[:3]].cast(INDEX)], i[3]).cast(I32)

    return scatter(filled([total_of(ends, most), 3], const(0, I32)), [*kept.shape, 3], row).cast(I64)


def _optional(x: Tensor | None, default: Expr) -> Expr:
    return default if x is None or x.size == 0 else scalar_of(x).cast(default.dtype)
