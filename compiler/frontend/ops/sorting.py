"""A stable sort made of reductions and scatters, and the operators that order or accumulate along an axis."""

from __future__ import annotations

import numpy as np

from vkplan.compiler.frontend.analysis.static_values import bind, dims, integers
from vkplan.compiler.frontend.ops.gather import gather
from vkplan.compiler.frontend.ops.movement import flip, move_axis
from vkplan.compiler.frontend.ops.shapes import filled, replaced
from vkplan.compiler.frontend.registry import lowers
from vkplan.compiler.frontend.tensor import Tensor, compute, prefix, reduction, require, scatter
from vkplan.compiler.ir.conditionals import minimum, where
from vkplan.compiler.ir.dtypes import BOOL, F32, F64, I32, I64, INDEX
from vkplan.compiler.ir.expr import Dim, Expr, const, dim, equal, lift
from vkplan.compiler.ir.indexing import Index, capacity, ceil_div, size_of
from vkplan.compiler.ir.nodes import identity_of
from vkplan.compiler.ir.opcodes import Combiner, Op

COMPARISONS = 128  # that one element makes in one merge pass; more makes fewer passes
ABSENT = const(-1, I32)  # fills the end of a run that is short


def sort_key(x: Expr) -> Expr:
    """An integer that orders as `x` does. NaN comes above infinity, and the two zeros are equal."""
    if not x.dtype.is_float:
        return x.cast(I32) if x.dtype is BOOL else x
    real, integer = (F64, I64) if x.dtype is F64 else (F32, I32)
    bits, infinity = x.cast(real).bitcast(integer), const(np.inf, real).bitcast(integer)
    magnitude = bits & integer.limits[1]
    return where(magnitude > infinity, infinity + 1, where(bits < 0, -magnitude, magnitude))


def argsort(x: Tensor, descending: bool = False, keep: Dim | None = None) -> Tensor:
    """The int32 positions that put the last axis in order, or the first `keep` of them. Equal values keep their order.

    This is a merge sort of many runs at a time. Runs are cut to `keep`, so the work shrinks from pass to pass.
    """
    *rows, length = x.shape
    keep = length if keep is None else keep
    keys = x.map(sort_key)
    runs = compute([*rows, length, 1], lambda i: i[-2].cast(I32))
    while capacity(runs.shape[-2]) > 1 and capacity(*rows, keep) > 0:
        runs = _merge(runs, keys, descending, keep)
    return compute([*rows, keep], lambda i: runs[(*i[:-1], 0, i[-1])])


def _merge(runs: Tensor, keys: Tensor, descending: bool, keep: Dim) -> Tensor:
    """Merge groups of sorted runs, [..., run, slot]. An element's new slot is the number in its group ahead of it."""
    *rows, count, width = runs.shape
    steps = capacity(width).bit_length()
    ways = min(COMPARISONS // steps, capacity(count))

    def ahead_in_run(i: Index, way: Index) -> Expr:
        *row, run, _ = i
        other = run // ways * ways + way[0]
        key = keys[(*row, runs[i].cast(INDEX))]
        found = lift(0)
        for step in reversed(range(steps)):
            probe = found + (1 << step)
            rival = runs[(*row, other, probe - 1)]
            rival_key = keys[(*row, rival.cast(INDEX))]
            wins = (rival_key > key if descending else rival_key < key) | (equal(rival_key, key) & (rival < runs[i]))
            found = where((probe <= width) & ~equal(rival, ABSENT) & wins, probe, found)
        return where(other < count, found, 0).cast(I32)

    slots = reduction(Op.ADD, runs.shape, [ways], ahead_in_run)

    def move(i: Index) -> tuple[Index, Expr]:
        return (*i[:-2], i[-2] // ways, where(equal(runs[i], ABSENT), -1, slots[i].cast(INDEX))), runs[i]

    shape = [*rows, ceil_div(count, ways), dim(minimum(capacity(width) * ways, keep))]
    return scatter(filled(shape, ABSENT), runs.shape, move)


@lowers("TopK")
def top_k_1(x: Tensor, *, k: Dim, axis: int = -1, largest: int = 1) -> tuple[Tensor, Tensor]:
    axis = x.axis(axis)
    require((lift(k) >= 0) & (lift(k) <= x.shape[axis]), f"cannot take {k} of {x.shape[axis]} elements")
    order = move_axis(argsort(move_axis(x, axis, -1), bool(largest), k), -1, axis)
    return compute(order.shape, lambda i: x[replaced(i, axis, order[i].cast(INDEX))]), order.cast(I64)


@lowers("TopK", since=10)
def top_k_10(x: Tensor, k: Tensor, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, Tensor]:
    (count,) = dims(k)
    return top_k_1(x, k=count, axis=axis, largest=largest)


def _dense_ranks(x: Tensor) -> Tensor:
    """For each element of a matrix, how many distinct values in its row are less."""
    keys, order = x.map(sort_key), argsort(x)

    def rises(i: Index) -> Expr:
        here, before = (keys[i[0], order[i[0], at].cast(INDEX)] for at in (i[1], i[1] - 1))
        return ((i[1] > 0) & (before < here)).cast(I32)

    ranks = prefix(Op.ADD, compute(x.shape, rises), 1)
    return scatter(filled(x.shape, ABSENT), x.shape, lambda i: ((i[0], order[i].cast(INDEX)), ranks[i]))


def _paired(ranks: Tensor) -> Tensor:
    """Join each two rows of ranks into one row of keys, with the first as the more significant."""
    rows, length = ranks.shape
    base = capacity(length)
    dtype = I32 if base * base <= I32.limits[1] else I64

    def element(i: Index) -> Expr:
        upper, lower = (ranks[2 * i[0] + half, i[1]].cast(dtype) for half in (0, 1))
        return upper * base + where(2 * i[0] + 1 < rows, lower, 0)

    return compute([ceil_div(rows, 2), length], element)


def _slice_ranks(x: Tensor) -> Tensor:
    """For each slice along the last axis, how many distinct slices are lexicographically less."""
    rows, length = size_of(x.shape[:-1]), x.shape[-1]
    ranks = _dense_ranks(x.reshape([rows, length]))
    while capacity(ranks.shape[0]) > 1:
        ranks = _dense_ranks(_paired(ranks))
    return compute([length], lambda i: where(rows > 0, ranks[0, i[0]], 0))


def _first_places(groups: Tensor) -> Tensor:
    """Where each group number first occurs."""
    nowhere = filled(groups.shape, identity_of(Op.MIN, I32))
    return scatter(nowhere, groups.shape, lambda i: ([groups[i].cast(INDEX)], i[0].cast(I32)), Op.MIN)


def _in_order_of_appearance(groups: Tensor) -> Tensor:
    places = _first_places(groups)
    leaders = groups.map(lambda group: places[group.cast(INDEX)])
    seen = prefix(Op.ADD, compute(groups.shape, lambda i: equal(leaders[i], i[0].cast(I32)).cast(I32)), 0)
    return leaders.map(lambda leader: seen[leader.cast(INDEX)] - 1)


@lowers("Unique")
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    if axis is None:
        x, axis = x.reshape([x.size]), 0
    groups = _slice_ranks(move_axis(x, axis, -1))
    if not sorted:
        groups = _in_order_of_appearance(groups)
    zero, places = const(0, I32), _first_places(groups)
    sizes = scatter(filled(groups.shape, zero), groups.shape, lambda i: ([groups[i].cast(INDEX)], zero + 1), Op.ADD)
    count = bind(reduction(Op.ADD, [], groups.shape, lambda _, r: (sizes[r] > 0).cast(I32)), groups.shape[0])
    firsts = compute([count], lambda i: places[i].cast(I64))
    return gather(x, firsts, axis=axis), firsts, groups.cast(I64), compute([count], lambda i: sizes[i].cast(I64))


def _accumulate(combiner: Combiner, x: Tensor, along: Tensor, exclusive: int, reverse: int) -> Tensor:
    (axis,) = map(x.axis, integers(along))
    source = flip(x, axis) if reverse else x

    def shifted(i: Index) -> Expr:
        return where(i[axis] > 0, source[replaced(i, axis, i[axis] - 1)], identity_of(combiner, x.dtype))

    totals = prefix(combiner, compute(x.shape, shifted) if exclusive else source, axis)
    return flip(totals, axis) if reverse else totals


@lowers("CumSum")
def cumulative_sum(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    return _accumulate(Op.ADD, x, axis, exclusive, reverse)


@lowers("CumProd")
def cumulative_product(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    return _accumulate(Op.MUL, x, axis, exclusive, reverse)
