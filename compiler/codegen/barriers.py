"""Put a barrier only where a launch touches what one since the last barrier wrote, or writes what one read."""

from collections.abc import Iterator
from dataclasses import replace

from vkplan.compiler.codegen.program import Control, Fence, Item, Launch, Program
from vkplan.compiler.ir.values import Value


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
