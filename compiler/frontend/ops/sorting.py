"""The operators that order or accumulate along an axis."""

from __future__ import annotations

from vkplan.compiler.frontend.analysis.static_values import bind, dims, integers
from vkplan.compiler.frontend.ops.argsort import ABSENT, argsort, sort_key
from vkplan.compiler.frontend.ops.gather import gather
from vkplan.compiler.frontend.ops.movement import flip, move_axis
from vkplan.compiler.frontend.ops.shapes import filled, replaced
from vkplan.compiler.frontend.registry import lowers
from vkplan.compiler.frontend.tensor import Tensor, compute, prefix, reduction, require, scatter
from vkplan.compiler.ir.conditionals import where
from vkplan.compiler.ir.dtypes import I32, I64, INDEX
from vkplan.compiler.ir.expr import Dim, Expr, const, equal, lift
from vkplan.compiler.ir.indexing import Index, capacity, ceil_div, size_of
from vkplan.compiler.ir.nodes import identity_of
from vkplan.compiler.ir.opcodes import Combiner, Op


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
