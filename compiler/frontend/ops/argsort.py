"""A stable sort, and a selection of its first few, made of reductions and scatters."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from vkplan.compiler.frontend.ops.sort_costs import merging, selecting
from vkplan.compiler.frontend.tensor import Tensor, compute, reduction, scatter
from vkplan.compiler.ir.conditionals import minimum, where
from vkplan.compiler.ir.dtypes import F32, F64, I32, I64, INDEX
from vkplan.compiler.ir.expr import Dim, Expr, const, dim, equal, lift
from vkplan.compiler.ir.indexing import Index, Shape, capacity, ceil_div
from vkplan.compiler.ir.opcodes import Op

ABSENT = const(I32.limits[1], I32)  # the place of no element


class Entry(NamedTuple):
    """An element in a sort. The least key comes first, and of equal keys the least place."""

    key: Expr
    place: Expr

    def precedes(self, other: Entry) -> Expr:
        return (self.key < other.key) | (equal(self.key, other.key) & (self.place < other.place))

    def only_if(self, condition: Expr | bool) -> Entry:
        """Otherwise it is absent, and comes after every element."""
        return Entry(where(condition, self.key, self.key.dtype.limits[1]), where(condition, self.place, ABSENT))

    def field(self, number: Expr) -> Expr:
        """The key or else the place, in one type, so that one scatter moves both."""
        return where(number < 1, self.key, self.place.cast(self.key.dtype))


Entries: TypeAlias = Callable[[Index], Entry]


def sort_key(x: Expr, descending: bool = False) -> Expr:
    """An int32 or int64 that orders as `x` does. NaN comes above infinity, and the two zeros are equal."""
    if descending:
        return ~sort_key(x)
    real, integer = (F64, I64) if x.dtype.bits == 64 else (F32, I32)
    if x.dtype.kind == "uint" and x.dtype.bits >= 32:
        return x.bitcast(integer) ^ integer.limits[0]
    if not x.dtype.is_float:
        return x.cast(integer)
    bits, infinity = x.cast(real).bitcast(integer), const(np.inf, real).bitcast(integer)
    magnitude = bits & integer.limits[1]
    return where(magnitude > infinity, infinity + 1, where(bits < 0, -magnitude, magnitude))


def argsort(x: Tensor, descending: bool = False, keep: Dim | None = None) -> Tensor:
    """The int32 positions that put the last axis in order, or the first `keep` of them. Ties keep their order.

    The first `keep` elements lie in the `keep` groups of neighbours whose own first elements come first. So a few of
    many are found by reading the row once, and choosing among the groups in the same way.
    """
    *rows, length = x.shape
    keep = length if keep is None else keep

    def entry(row: Index, place: Expr) -> Entry:
        return Entry(sort_key(x[(*row, place)], descending), place.cast(I32)).only_if(place < length)

    group = selecting(capacity(*rows), capacity(length), capacity(keep)).size if capacity(*rows, keep) else 1
    if group == 1:
        return places_in_order(x.shape, lambda i: entry(i[:-1], i[-1]), keep)
    groups = ceil_div(length, group)
    firsts = reduction(Op.MIN, [*rows, groups], [group], lambda i, r: entry(i[:-1], i[-1] * group + r[0]).key)
    chosen = argsort(firsts, keep=dim(minimum(keep, groups)))

    def member(i: Index) -> Entry:
        return entry(i[:-1], chosen[(*i[:-1], i[-1] // group)].cast(INDEX) * group + i[-1] % group)

    return places_in_order((*rows, chosen.shape[-1] * group), member, keep)


def places_in_order(shape: Shape, entries: Entries, keep: Dim | None = None) -> Tensor:
    """The first `keep` along the last axis. This is a merge sort of many runs at a time, each cut to `keep`."""
    *rows, length = shape
    keep = length if keep is None else keep
    keys, places = compute(shape, lambda i: entries(i).key), compute(shape, lambda i: entries(i).place)
    runs = _Runs((*rows, length, 1), lambda i: Entry(keys[i[:-1]], places[i[:-1]]))
    while capacity(runs.shape[-2]) > 1 and capacity(*rows, keep) > 0:
        runs = runs.merged(keep)
    return compute([*rows, keep], lambda i: runs.at((*i[:-1], lift(0), i[-1])).place)


class _Runs(NamedTuple):
    """Sorted runs, as [..., run, slot]. Absent entries fill the end of one that is short."""

    shape: Shape
    at: Entries

    def merged(self, keep: Dim) -> _Runs:
        """Several at a time. An element's new slot is the number of those in its runs that precede it."""
        *rows, count, width = self.shape
        ways = merging(capacity(*rows), capacity(count), capacity(width), capacity(keep)).size

        def ahead(i: Index, way: Index) -> Expr:
            other = i[-2] // ways * ways + way[0]
            return where(other < count, self._preceding(self.at(i), (*i[:-2], other)), 0).cast(I32)

        slots = reduction(Op.ADD, self.shape, [minimum(ways, count)], ahead)

        def move(j: Index) -> tuple[Index, Expr]:
            field, i = j[0], j[1:]
            return (field, *i[:-2], i[-2] // ways, slots[i].cast(INDEX)), self.at(i).field(field)

        shape = (*rows, ceil_div(count, ways), dim(minimum(capacity(width) * ways, keep)))
        absent = self.at((lift(0),) * len(shape)).only_if(False)
        fields = scatter(compute([2, *shape], lambda j: absent.field(j[0])), [2, *self.shape], move)
        return _Runs(shape, lambda i: Entry(fields[0, *i], fields[1, *i].cast(I32)))

    def _preceding(self, entry: Entry, run: Index) -> Expr:
        """How many of a run's elements, by a binary search."""
        width, found = self.shape[-1], lift(0)
        for step in reversed(range(capacity(width).bit_length())):
            probe = found + (1 << step)
            found = where((probe <= width) & self.at((*run, probe - 1)).precedes(entry), probe, found)
        return found
