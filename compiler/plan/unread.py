"""Run a launch only at the sizes at which some kernel reads what it writes.

A variant may do without one of its node's inputs: a product of one row normalises that row itself, and an attention
of one query takes no bounds on its hidden keys.
"""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import TypeAlias

from vkplan.compiler.codegen.signature import faults_of
from vkplan.compiler.ir.expr import FALSE, Expr, any_of
from vkplan.compiler.ir.values import Value
from vkplan.compiler.plan.program import Control, Item, Launch, Program, flattened

Occasion: TypeAlias = tuple[Launch, Expr]  # a launch, under the guard of one of its variants


def skip_unread(program: Program) -> None:
    needed = _needed(program)

    def guarded(item: Item) -> list[Item]:
        if isinstance(item, Control):
            return [replace(item, bodies=tuple(all_guarded(body) for body in item.bodies))]
        if not isinstance(item, Launch) or item not in needed:
            return [item]
        is_read = any_of(when for _, when in needed[item])
        kernels = tuple((replace(each, when=each.when & is_read), kernel) for each, kernel in item.kernels)
        return [] if is_read is FALSE else [replace(item, kernels=kernels)]

    def all_guarded(items: list[Item]) -> list[Item]:
        return [kept for item in items for kept in guarded(item)]

    program.items = all_guarded(program.items)


def _needed(program: Program) -> dict[Launch, set[Occasion]]:
    """The launches whose work is not always wanted, and when it is."""
    readers: defaultdict[Value, list[tuple[Launch, set[Occasion]]]] = defaultdict(list)
    for launch in program.launches():
        for number, value in enumerate(launch.reads):
            variants = (each for each, kernel in launch.kernels if any(at == number for at, _ in kernel.accesses))
            readers[value].append((launch, {(launch, each.when) for each in variants}))
    # These get their values in the course of a run, and so perhaps between the writer and the reader.
    late = {item.bind.symbol for item in flattened(program.items) if isinstance(item, Control) and item.bind}
    results = set(program.outputs)
    needed: dict[Launch, set[Occasion]] = {}
    for launch in reversed(list(program.launches())):  # so that a whole chain is skipped with its last link
        if faults_of(launch.node) or any(value in results or value not in readers for value in launch.node.outputs):
            continue
        occasions: set[Occasion] = set()
        for reader, reading in (each for value in launch.node.outputs for each in readers[value]):
            occasions |= needed.get(reader, reading) if reading else reading
        counts = Counter(reader for reader, _ in occasions)
        is_always = any(count == len(reader.kernels) for reader, count in counts.items())
        if not is_always and all(late.isdisjoint(when.variables) for _, when in occasions):
            needed[launch] = occasions
    return needed
