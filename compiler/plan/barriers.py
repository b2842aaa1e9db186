"""Put a barrier only where a launch touches what one since the last barrier wrote, or writes what one read."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from vkplan.compiler.ir.values import Value
from vkplan.compiler.plan.program import Control, Fence, Item, Launch, Program
from vkplan.runtime.format.records import Binding, Span


def place_barriers(program: Program) -> None:
    """Memory is reused only across barriers, so these hazards between tensors are all that there are."""
    program.items = list(_fenced(program.items))


def _fenced(items: list[Item]) -> Iterator[Item]:
    read: set[Value] = set()
    written: set[Value] = set()
    for item in items:
        if isinstance(item, Control):
            item = replace(item, bodies=tuple(list(_fenced(body)) for body in item.bodies))
            read, written = set(), set()
        elif isinstance(item, Launch):
            if not (written.isdisjoint(item.reads + item.writes) and read.isdisjoint(item.writes)):
                yield Fence()
                read, written = set(), set()
            read.update(item.reads)
            written.update(item.writes)
        yield item


class BoundRanges:
    """The buffer ranges bound since the last barrier.

    A shared binding also spans the tensors between its own, and Vulkan's validation takes it to touch them all.
    """

    def __init__(self) -> None:
        self._spans: defaultdict[tuple[int, bool], list[Span]] = defaultdict(list)  # by block and whether written
        self._any_shared = False

    def admit(self, bindings: Iterable[Binding], shared: bool) -> bool:
        """Add the bindings of one launch. False means that a barrier must come first, and they start afresh."""
        added = [(each.resource, each.written) for each in bindings if isinstance(each.resource, Span)]
        clashes = (shared or self._any_shared) and any(self._clashes(*each) for each in added)
        if clashes:
            self.clear()
        self._any_shared |= shared
        for span, written in added:
            self._spans[span.block, written].append(span)
        return not clashes

    def clear(self) -> None:
        self._spans.clear()
        self._any_shared = False

    def _clashes(self, span: Span, written: bool) -> bool:
        others = self._spans[span.block, True] + (self._spans[span.block, False] if written else [])
        return any(map(span.overlaps, others))
