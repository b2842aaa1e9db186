"""A variant's steps as C statements."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from vkplan.export.syntax import indented, string
from vkplan.export.tables import Tables
from vkplan.runtime import advice
from vkplan.runtime.format.formulas import Formula
from vkplan.runtime.format.records import (
    Barrier,
    Bind,
    Branch,
    Check,
    Copy,
    Dispatch,
    Fill,
    PlanRecord,
    Repeat,
    Span,
    Step,
    While,
    walk,
)

_BARRIER = "vkp_barrier(s);"
_LONGEST_MESSAGE = 1000  # characters, so that a literal can hold them


def reads_back(plan: PlanRecord) -> bool:
    """Whether the host has to wait for the device in the middle of a run."""
    return any(
        isinstance(step, Bind | While) or (isinstance(step, Branch) and isinstance(step.condition, Span))
        for step in walk(plan.steps)
    )


def statements_of_setup(plan: PlanRecord, tables: Tables) -> Iterator[str]:
    for each in plan.repacking:
        yield from (f"vkp_stage(s, {tables.add_constant(constant)});" for constant in each.constants)
        yield from statements_of([Barrier(), *each.dispatches], tables)
        yield "vkp_wait(s);"
    yield from statements_of(plan.setup, tables)


def statements_of(steps: Iterable[Step], tables: Tables, depth: int = 0) -> Iterator[str]:
    value, spans = tables.slots.value, tables.spans

    def block(body: Iterable[Step]) -> list[str]:
        return indented([_BARRIER, *statements_of(body, tables, depth + 1)])

    def test(condition: Span | Formula) -> str:
        return f"vkp_flag(s, {spans[condition]})" if isinstance(condition, Span) else value(condition)

    for step in steps:
        match step:
            case Dispatch():
                yield _dispatch(step, tables)
            case Barrier():
                yield _BARRIER
            case Copy(source, destination):
                yield f"vkp_copy(s, {spans[source]}, {spans[destination]});"
            case Fill(span, word):
                yield f"vkp_fill(s, {spans[span]}, {word % (1 << 32):#x});"
            case Check(condition, message):
                yield f"vkp_check(s, {value(condition)}, {string(message[:_LONGEST_MESSAGE])});"
            case Bind(symbol, source, problem, dimension):
                with advice.speaking_for("command"):
                    message = advice.with_wider_bound(problem, dimension)
                slot = tables.slots.slot(symbol)
                yield f"vkp_bind(s, {slot}, {spans[source]}, {string(message[:_LONGEST_MESSAGE])});"
            case Repeat(count, body):
                left = f"left{depth}"
                yield f"for (int64_t {left} = {value(count)}; {left} > 0 && vkp_is_well(s); {left}--) {{"
                yield from [*block(body), "}", _BARRIER]
            case While(flag, body):
                yield from [f"while ({test(flag)}) {{", *block(body), "}"]
            case Branch(condition, then, otherwise):
                yield from [f"if ({test(condition)}) {{", *block(then)]
                yield from ["} else {", *block(otherwise)] if otherwise else []
                yield from ["}", _BARRIER]


def _dispatch(dispatch: Dispatch, tables: Tables) -> str:
    value = tables.slots.value
    guard = "" if dispatch.when == 1 else f"if ({value(dispatch.when)}) "
    arguments = ", ".join(map(value, (*dispatch.grid, dispatch.flops, dispatch.nbytes)))
    title = " ".join([dispatch.kernel, *dispatch.nodes[:1]])
    return f"{guard}vkp_dispatch(s, {tables.add_launch(dispatch)}, {arguments}); // {string(title[:80])}"
