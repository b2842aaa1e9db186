"""Following a plan's control flow on the host, which waits only for what the device must decide."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from vkplan.runtime import advice
from vkplan.runtime.commands import Batch
from vkplan.runtime.durations import fits_a_submit, seconds_at
from vkplan.runtime.format.errors import DataFault, InputError, SizeOutOfRange
from vkplan.runtime.format.formulas import Completion, Formula, Sizes, evaluate, symbols_in
from vkplan.runtime.format.records import Barrier, Bind, Branch, Check, Dispatch, Repeat, Span, Step, While, walk
from vkplan.runtime.growth import growth_of_state
from vkplan.runtime.plan import Plan
from vkplan.runtime.recorder import Straight
from vkplan.runtime.recording import Recording
from vkplan.runtime.resources import Resources


def sizes_bound_later(plan: Plan) -> set[str]:
    """Those that the data decides."""
    names = {step.symbol for step in walk(plan.steps) if isinstance(step, Bind)}
    for size in plan.derived:
        if symbols_in(size.formula) & names:
            names.add(size.name)
    return names


def hoist_checks(plan: Plan) -> tuple[tuple[Step, ...], list[Check]]:
    """Split a plan's steps from the checks that the sizes of its inputs decide, which need not wait for any work."""
    bound_later = sizes_bound_later(plan)
    hoisted: list[Check] = []

    def known(condition: Span | Formula) -> bool:
        return not isinstance(condition, Span) and not symbols_in(condition) & bound_later

    def strip(steps: tuple[Step, ...], skipped: Formula) -> Iterator[Step]:
        for step in steps:
            match step:
                case Check(condition, message) if known(condition):
                    hoisted.append(Check(("or", skipped, condition), message))
                case Repeat(count, body) if known(count):
                    yield Repeat(count, tuple(strip(body, ("or", skipped, ("lt", count, 1)))))
                case Branch(int() | str() | tuple() as condition, then, otherwise) if known(condition):
                    then = tuple(strip(then, ("or", skipped, ("not", condition))))
                    yield Branch(condition, then, tuple(strip(otherwise, ("or", skipped, condition))))
                case _:
                    yield step

    return tuple(strip(plan.steps, 0)), hoisted


@dataclass(frozen=True)
class _Nested:
    step: Repeat | Branch | While
    body: list[_Node]
    otherwise: list[_Node]


@dataclass(frozen=True)
class _Cut:
    """Steps that are too long for one submit at the largest sizes. A decoder's single token still runs them whole."""

    whole: Recording
    parts: list[Recording]

    def at(self, sizes: Sizes) -> list[Recording]:
        return [self.whole] if fits_a_submit(self.whole.duration.at(sizes)) else self.parts


_Node: TypeAlias = Recording | _Cut | _Nested | Bind | Check


def _recordings_at(nodes: list[_Node], sizes: Sizes) -> Iterator[Recording]:
    for node in nodes:
        match node:
            case Recording():
                yield node
            case _Cut():
                yield from node.at(sizes)
            case _Nested(_, body, otherwise):
                yield from _recordings_at(body + otherwise, sizes)


class Program:
    """A plan's steps, with those that need no host recorded."""

    def __init__(self, resources: Resources, batch: Batch, steps: tuple[Step, ...]) -> None:
        self._resources, self._batch = resources, batch
        plan = resources.plan
        self._symbols = {symbol.name: symbol for symbol in plan.symbols}
        self._words = resources.parameters.mapped[: 4 * len(plan.symbols)].view(np.int32)
        self._run_number = resources.parameters.mapped[4 * len(plan.symbols) :][:4].view(np.uint32)
        self._derived_words = resources.parameters.mapped[4 * len(plan.symbols) + 4 :].view(np.uint32)
        self._completed = Completion(plan.derived_formulas)
        self._counts_runs = plan.counts_runs
        self._status = resources.word(plan.status) if plan.status else None
        self._sizes: Sizes = {}
        self._dispatches = 0
        self._nodes = list(self._build(steps, repeated=False))
        sizes, growing = growth_of_state(plan)
        for recording in _recordings_at(self._nodes, sizes) if growing else ():
            recording.prepare_for_state(sizes, growing)

    def run(self, sizes: Sizes, run_recording: Callable[[Recording, Sizes], None] = Recording.run) -> Sizes:
        """Gather the work in the batch, leaving the last of it unsubmitted, and return the sizes at the end."""
        if self._status is not None:
            self._status[0] = 0
        if self._counts_runs:
            self._run_number[0] = self._resources.shared.runs_started % (1 << 32)
            self._resources.shared.runs_started += 1
        if self._symbols and sizes is not self._sizes:
            self._set(sizes)
        return self._run(self._nodes, sizes, run_recording)

    def raise_fault(self) -> None:
        """Raise what a shader reported in work that has ended, if anything."""
        if self._status is not None and (number := int(self._status[0])):
            faults = self._resources.plan.faults
            message = faults[number - 1] if 0 < number <= len(faults) else f"a shader reported fault {number}"
            if remedy := next((each for each in self._resources.plan.remedies if each.fault == number), None):
                raise DataFault(advice.with_remedy(message, remedy.dimension, remedy.high), remedy.dimension)
            raise DataFault(message)

    def _build(self, steps: Iterable[Step], repeated: bool) -> Iterator[_Node]:
        straight: list[Straight] = []
        for step in steps:
            if isinstance(step, Straight):
                straight.append(step)
                continue
            yield from self._straight(straight, repeated)
            straight = []
            match step:
                case Repeat(count, body):
                    parts = self._cut([inner for inner in body if isinstance(inner, Straight)])
                    if len(parts) == 1 and all(isinstance(inner, Straight) for inner in body):
                        yield from self._recordings(parts, count, repeated=True)
                    else:
                        yield _Nested(step, list(self._build(body, repeated=True)), [])
                case Branch(_, then, otherwise):
                    yield _Nested(step, list(self._build(then, repeated)), list(self._build(otherwise, repeated)))
                case While(_, body):
                    yield _Nested(step, list(self._build(body, repeated)), [])
                case _:
                    yield step
        yield from self._straight(straight, repeated)

    def _straight(self, steps: list[Straight], repeated: bool) -> Iterator[_Node]:
        first, parts = self._dispatches, list(self._recordings(self._cut(steps), 1, repeated))
        if len(parts) > 1 and self._symbols:
            yield _Cut(Recording(self._resources, self._batch, steps, first, 1, repeated), parts)
        else:
            yield from parts

    def _cut(self, steps: list[Straight]) -> list[list[Straight]]:
        """Cut steps into parts that each fit one submit at the largest sizes. At smaller ones, parts share a submit."""
        parts: list[list[Straight]] = []
        total, largest = 0.0, self._resources.plan.largest_sizes
        for step in steps:
            seconds = seconds_at(step, self._batch.device.target, largest)
            if not parts or not fits_a_submit(total + seconds):
                if isinstance(step, Barrier):  # each part ends with one anyway
                    continue
                parts.append([])
                total = 0.0
            parts[-1].append(step)
            total += seconds
        return parts

    def _recordings(self, parts: list[list[Straight]], count: Formula, repeated: bool) -> Iterator[Recording]:
        for part in parts:
            yield Recording(self._resources, self._batch, part, self._dispatches, count, repeated)
            self._dispatches += sum(isinstance(step, Dispatch) for step in part)

    def _run(self, nodes: list[_Node], sizes: Sizes, run_recording: Callable[[Recording, Sizes], None]) -> Sizes:
        for node in nodes:
            if isinstance(node, Recording):
                run_recording(node, sizes)
                continue
            match node:
                case _Cut():
                    for part in node.at(sizes):
                        run_recording(part, sizes)
                case _Nested(Repeat(count), body):
                    for _ in range(evaluate(count, sizes)):
                        sizes = self._run(body, sizes, run_recording)
                case _Nested(Branch(condition), then, otherwise):
                    holds = self._read(condition) if isinstance(condition, Span) else evaluate(condition, sizes)
                    sizes = self._run(then if holds else otherwise, sizes, run_recording)
                case _Nested(While(flag), body):
                    while self._read(flag):
                        sizes = self._run(body, sizes, run_recording)
                case Bind():
                    sizes = self._completed({**sizes, node.symbol: self._bound_value(node)})
                    self._set(sizes)
                case Check(condition, message) if not evaluate(condition, sizes):
                    raise InputError(message)
        return sizes

    def _read(self, span: Span) -> int:
        self._batch.flush()
        self.raise_fault()
        return int(self._resources.word(span)[0])

    def _bound_value(self, bind: Bind) -> int:
        value, symbol = self._read(bind.source), self._symbols[bind.symbol]
        if not symbol.allows(value):
            message = f"{bind.message} (it is {value}, and the plan allows {symbol.range_text})"
            raise SizeOutOfRange(advice.with_wider_bound(message, bind.dimension), symbol.name, value, bind.dimension)
        return value

    def _set(self, sizes: Sizes) -> None:
        self._sizes = {}  # so that an interrupt cannot leave it disagreeing with the words
        self._words[:] = [sizes[name] for name in self._symbols]
        if derived := self._resources.plan.derived:
            self._derived_words[: len(derived)] = [sizes[size.name] % (1 << 32) for size in derived]
        self._sizes = sizes
