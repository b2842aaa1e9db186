"""How far loops are unrolled. One that will pass a limit is found out in its first iteration."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

from vkplan.compiler.frontend.builder import Unrolling, builder
from vkplan.compiler.frontend.limits import MAX_NODES, MAX_SEQUENCE
from vkplan.compiler.frontend.refusals import TooLarge

SHORT = 8  # iterations; up to here, unrolling lets work fuse across them and costs little to compile
MODEST = 32  # iterations; up to here, it is better than making room for a state that changes
_MOST_COPIES = 256  # of one body, among the loops around it that are unrolled by choice
_MOST_CHOSEN_NODES = MAX_NODES // 10


class NotWorthUnrolling(Exception):
    """A loop that is being unrolled by choice should stay a loop."""

    def __init__(self, loop: Unrolling) -> None:
        self.loop = loop


@contextmanager
def unless_too_long(most: int) -> Iterator[Unrolling]:
    """Try unrolling for up to so many iterations. If it is given up, all that was added meanwhile is dropped."""
    loop = Unrolling(most)
    try:
        with builder().tentative(), _within(loop):
            yield loop
    except NotWorthUnrolling as reason:
        if reason.loop is not loop:
            raise


@contextmanager
def however_long() -> Iterator[Unrolling]:
    with builder().tentative(), _within(loop := Unrolling(None)):
        yield loop


@contextmanager
def _within(loop: Unrolling) -> Iterator[None]:
    builder().unrollings.append(loop)
    try:
        yield
    finally:
        builder().unrollings.pop()


def iterations(loop: Unrolling, certain: int) -> Iterator[int]:
    """Count for as long as the caller goes on, which it is sure to do `certain` times."""
    current = builder()
    before, chosen = current.nodes, [each for each in current.unrollings if each.most is not None]
    for done in range(MAX_SEQUENCE + 1):
        loop.total, loop.done = max(certain, done + 1), done
        if loop.most is not None and loop.total > loop.most:
            raise NotWorthUnrolling(loop)
        if loop.total > MAX_SEQUENCE:
            raise too_many_iterations()
        each_costs = (current.nodes - before) // max(done, 1)
        copies = math.prod(each.total for each in chosen)
        if loop.most is not None and (copies > _MOST_COPIES or copies * each_costs > _MOST_CHOSEN_NODES):
            raise NotWorthUnrolling(chosen[0])  # the innermost loops gain the most
        ahead = math.prod(each.total - each.done for each in current.unrollings)
        if done and loop.most is None and not chosen and current.nodes + ahead * each_costs > MAX_NODES:
            raise TooLarge(f"with its loops unrolled, the model passes the limit of {MAX_NODES:,} nodes")
        yield done


def too_many_iterations() -> TooLarge:
    return TooLarge(
        f"node '{builder().origin[0]}': its iterations differ too much for one body, so it has to be unrolled, "
        f"and the limit for that is {MAX_SEQUENCE:,} iterations"
    )
