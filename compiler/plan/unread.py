"""Run a launch only at the sizes at which some kernel reads what it writes.

A variant may do without one of its node's inputs: a product of one row normalises that row itself, and an attention
of one query takes no bounds on its hidden keys.
"""

from collections import defaultdict
from dataclasses import replace

from vkplan.compiler.codegen.signature import faults_of
from vkplan.compiler.ir.expr import FALSE, TRUE, Expr, any_of
from vkplan.compiler.ir.values import Value
from vkplan.compiler.plan.program import Control, Item, Launch, Program, flattened


def skip_unread(program: Program) -> None:
    readers: defaultdict[Value, list[tuple[Launch, Expr]]] = defaultdict(list)  # and when each reads, if it runs
    for launch in program.launches():
        for number, value in enumerate(launch.reads):
            reading = [each.when for each, kernel in launch.kernels if any(at == number for at, _ in kernel.accesses)]
            readers[value].append((launch, TRUE if len(reading) == len(launch.kernels) else any_of(reading)))
    # These get their values in the course of a run, and so perhaps between the writer and the reader.
    late = {item.bind.symbol for item in flattened(program.items) if isinstance(item, Control) and item.bind}
    results = set(program.outputs)
    needed: dict[Launch, Expr] = dict.fromkeys(program.launches(), TRUE)

    def is_wanted(value: Value) -> Expr:
        if value in results or value not in readers:
            return TRUE
        return any_of(needed[launch] & when for launch, when in readers[value])

    for launch in reversed(needed):  # so that a whole chain is skipped with its last link
        is_read = any_of(map(is_wanted, launch.node.outputs))
        if is_read is not TRUE and late.isdisjoint(is_read.variables) and not faults_of(launch.node):
            needed[launch] = is_read

    def guarded(item: Item) -> list[Item]:
        if isinstance(item, Control):
            return [replace(item, bodies=tuple(all_guarded(body) for body in item.bodies))]
        if not isinstance(item, Launch) or (is_read := needed[item]) is TRUE:
            return [item]
        kernels = tuple((replace(each, when=each.when & is_read), kernel) for each, kernel in item.kernels)
        return [] if is_read is FALSE else [replace(item, kernels=kernels)]

    def all_guarded(items: list[Item]) -> list[Item]:
        return [kept for item in items for kept in guarded(item)]

    program.items = all_guarded(program.items)
