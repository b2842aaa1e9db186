"""Choosing the passes of a sort. Costs are counted in comparisons."""

import math
from functools import lru_cache
from typing import NamedTuple

from vkplan.compiler.ir.indexing import ceil_div

PASS = 1 << 23  # for the dispatches of one merge, however little they do
MOVE = 24  # of an element, to its new slot
PROBE = 4  # a step of a binary search, whose loads no neighbour shares
MAX_WAYS = 4096
GROUPS = (4, 8, 16, 32, 64, 128, 256)


class Choice(NamedTuple):
    cost: float
    size: int  # runs to merge at a time, or elements in a group


@lru_cache(maxsize=4096)
def merging(rows: int, runs: int, width: int, keep: int) -> Choice:
    """How many sorted runs of this width to merge at a time, on the way to one that is cut to `keep`."""
    if runs <= 1:
        return Choice(0, 1)

    def by(ways: int) -> Choice:
        comparisons = ways * (PROBE * width.bit_length() if width > 1 else 1)
        later = merging(rows, ceil_div(runs, ways), min(width * ways, keep), keep)
        return Choice(PASS + rows * runs * width * (MOVE + comparisons) + later.cost, ways)

    return min(by(min(1 << bits, runs)) for bits in range(1, min(runs, MAX_WAYS // 2).bit_length() + 1))


@lru_cache(maxsize=4096)
def selecting(rows: int, length: int, keep: int) -> Choice:
    """The size of the groups among which to choose first; 1 if it is quicker to sort everything."""

    def by(group: int) -> Choice:
        if 2 * keep * group > length:
            return Choice(math.inf, group)
        groups, members = selecting(rows, ceil_div(length, group), keep), merging(rows, keep * group, 1, keep)
        return Choice(PASS / 2 + rows * length + groups.cost + members.cost, group)

    return min(Choice(merging(rows, length, 1, keep).cost, 1), *map(by, GROUPS))
