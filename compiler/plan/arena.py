"""Packs byte ranges with lifetimes into blocks, so that those alive together never overlap."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from vkplan.compiler.ir.indexing import round_up
from vkplan.runtime.format.records import ALIGNMENT, Span

_BLOCK_STRIDE = 1 << 40  # blocks lie this far apart on one line of addresses


class Need(NamedTuple):
    nbytes: int
    first: int  # the stages in which it is alive
    last: int

    @property
    def stages(self) -> int:
        return self.last - self.first + 1


# Greedy first fit is near the best for one of these orders or another.
_ORDERS: tuple[Callable[[Need], int], ...] = (
    lambda need: -need.nbytes,
    lambda need: -need.nbytes * need.stages,
    lambda need: -need.stages,
)


def aligned(nbytes: int) -> int:
    return round_up(nbytes, ALIGNMENT)


def pack(needs: Sequence[Need], block_limit: int) -> list[Span]:
    """A span for each need. One that is larger than the limit starts a block."""
    return min((_first_fit(needs, order, block_limit) for order in _ORDERS), key=lambda spans: sum(block_sizes(spans)))


def block_sizes(spans: Sequence[Span]) -> list[int]:
    ends: defaultdict[int, int] = defaultdict(int)
    for span in spans:
        ends[span.block] = max(ends[span.block], span.offset + span.nbytes)
    return [ends[block] for block in range(len(ends))]


def _first_fit(needs: Sequence[Need], order: Callable[[Need], int], block_limit: int) -> list[Span]:
    occupancy, spans = _Occupancy(1 + max((need.last for need in needs), default=0)), {}
    for number, need in sorted(enumerate(needs), key=lambda pair: order(pair[1])):
        address = _lowest_gap(occupancy.during(need), need.nbytes, block_limit)
        occupancy.take(need, address)
        spans[number] = Span(*divmod(address, _BLOCK_STRIDE), need.nbytes)
    return [spans[number] for number in range(len(needs))]


def _lowest_gap(taken: Sequence[list[int]], nbytes: int, block_limit: int) -> int:
    address, before = 0, None
    while address != before:
        before = address
        for edges in taken:
            at = bisect_right(edges, address)
            while at < len(edges) and (at % 2 or edges[at] < address + nbytes):
                address, at = edges[at | 1], (at | 1) + 1
        if (offset := address % _BLOCK_STRIDE) and offset + nbytes > block_limit:
            address += _BLOCK_STRIDE - offset
    return address


class _Occupancy:
    """The addresses in use at each stage, in a segment tree, so that many long lives do not cost their square.

    Two lives overlap just when one holds the other's first stage. A set of addresses is a sorted list of edges:
    start, end, start, end.
    """

    def __init__(self, stages: int) -> None:
        self._leaves = stages
        self._alive_throughout: defaultdict[int, list[int]] = defaultdict(list)
        self._starting_within: defaultdict[int, list[int]] = defaultdict(list)

    def during(self, need: Need) -> list[list[int]]:
        earlier = [self._alive_throughout.get(node) for node in self._above(need.first)]
        later = [self._starting_within.get(node) for node in self._covering(need)]
        return [edges for edges in earlier + later if edges]

    def take(self, need: Need, start: int) -> None:
        sets = [self._alive_throughout[node] for node in self._covering(need)]
        sets += [self._starting_within[node] for node in self._above(need.first)]
        end = start + aligned(need.nbytes)
        for edges in sets:
            low, high = bisect_left(edges, start), bisect_right(edges, end)
            edges[low:high] = [start] * (low % 2 == 0) + [end] * (high % 2 == 0)

    def _above(self, stage: int) -> list[int]:
        leaf = self._leaves + stage
        return [leaf >> level for level in range(leaf.bit_length())]

    def _covering(self, need: Need) -> Iterator[int]:
        low, high = self._leaves + need.first, self._leaves + need.last + 1
        while low < high:
            if low % 2:
                yield low
            if high % 2:
                yield high - 1
            low, high = (low + 1) // 2, high // 2
