"""The loops and branches around a plan's dispatches."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from vkplan.runtime.format.formulas import show
from vkplan.runtime.format.records import Branch, Dispatch, Repeat, Span, Step, While


class Region(NamedTuple):
    """The body of a loop, or one side of a branch."""

    dispatches: range
    is_loop: bool
    text: str  # when it runs


def regions_around(steps: Iterable[Step], start: int = 0) -> list[tuple[Region, ...]]:
    """For each dispatch, from the outermost."""
    around: list[tuple[Region, ...]] = []
    for step in steps:
        around += [()] * isinstance(step, Dispatch)
        for body, text in _bodies(step):
            first = start + len(around)
            inner = regions_around(body, first)
            region = Region(range(first, first + len(inner)), not isinstance(step, Branch), text)
            around += [(region, *each) for each in inner]
    return around


def _bodies(step: Step) -> Iterator[tuple[tuple[Step, ...], str]]:
    match step:
        case Repeat():
            yield step.body, f"{show(step.count)} times"
        case While():
            yield step.body, "while a loop's condition holds"
        case Branch():
            condition = "a branch's condition holds" if isinstance(step.condition, Span) else show(step.condition)
            yield from ((step.then, f"if {condition}"), (step.otherwise, f"unless {condition}"))
