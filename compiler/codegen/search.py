"""Finds the cheapest schedule of a large family by pricing only a part of it.

Similar schedules cost about the same, so it prices a sample, and then the neighbours of the cheapest so far until
those have no more. It knows nothing of the costs, and so needs no change when they do.
"""

import heapq
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import numpy as np

from vkplan.compiler.codegen.schedule import Candidate, Schedule
from vkplan.compiler.passes.options import Options

SAMPLE = 32  # legal points to start from
LEADERS = 12  # the cheapest points, whose neighbours must all be priced
NEIGHBOURS = 24
GOLDEN_SECTION = 0.618034

Point = TypeVar("Point", bound=tuple[int, ...] | Schedule)  # its fields are counts


def search(
    space: Iterable[Point], price: Callable[[Point], Iterable[Candidate]], options: Options
) -> Iterator[Candidate]:
    """The candidates of every point, or of the promising ones, in the order of the space. An illegal point has none."""
    points = list(space)
    if options.prices_all or len(points) <= SAMPLE:
        return (candidate for point in points for candidate in price(point))
    priced: dict[int, list[Candidate]] = {}
    costs: list[tuple[float, int]] = []

    def visit(number: int) -> None:
        if number not in priced and (found := priced.setdefault(number, list(price(points[number])))):
            costs.append((min(cost for cost, _ in found), number))

    for number in _scattered(len(points)):
        if len(costs) == SAMPLE:
            break
        visit(number)
    counts = [fields_of(point) for point in points]
    if options.also_prices:  # a schedule's fields begin with those of its point
        visit(max(range(len(points)), key=lambda number: sum(map(operator.eq, counts[number], options.also_prices))))
    table = np.fromiter(itertools.chain.from_iterable(counts), np.float32).reshape(len(points), -1)
    # In sixteenths of an octave: whole numbers sort quickly, and alike on every machine.
    places = np.rint(16 * np.log2(np.maximum(table, 0.5))).astype(np.int16).T.copy()
    explored: set[int] = set()
    while waiting := [number for _, number in heapq.nsmallest(LEADERS, costs) if number not in explored]:
        explored.add(leader := waiting[0])
        distances = np.abs(places - places[:, leader, None]).sum(axis=0, dtype=np.int16)
        for number in np.argsort(distances, kind="stable")[:NEIGHBOURS].tolist():
            visit(number)
    return (candidate for number in sorted(priced) for candidate in priced[number])


def _scattered(count: int) -> Iterator[int]:
    """Every number below the count, in an order whose first few are spread evenly."""
    step = next(step for step in itertools.count(round(GOLDEN_SECTION * count)) if math.gcd(step, count) == 1)
    return (turn * step % count for turn in range(count))


def fields_of(point: tuple[int, ...] | Schedule) -> tuple[int, ...]:
    return point if isinstance(point, tuple) else tuple(vars(point).values())
