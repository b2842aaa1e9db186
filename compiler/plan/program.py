"""A scheduled graph as a list of launches and control steps. Here a tensor may be written more than once."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

from vkplan.compiler.codegen.kernel import Kernel
from vkplan.compiler.codegen.operand_formats import operand_formats
from vkplan.compiler.codegen.register_estimates import estimated_registers
from vkplan.compiler.codegen.schedule import Schedule, Schedules, Variant
from vkplan.compiler.codegen.selector import candidates, usual_sizes
from vkplan.compiler.codegen.signature import signature_of
from vkplan.compiler.ir.control import If, Loop, When
from vkplan.compiler.ir.dtypes import I32
from vkplan.compiler.ir.expr import TRUE, Expr, const, lift
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.indexing import capacity, extents
from vkplan.compiler.ir.nodes import Bind, Map, Node, Primitive, Require, Scatter, Store
from vkplan.compiler.ir.state import Carried
from vkplan.compiler.ir.values import Layout, Value, format_name
from vkplan.compiler.passes.options import Options
from vkplan.compiler.plan.iterations import Iteration
from vkplan.runtime.format.errors import ModelError

MAX_CLEARED = 24  # peaks, in one dispatch


@dataclass(frozen=True, eq=False)
class Launch:
    """One node's work: a kernel for each variant, of which a run takes one."""

    node: Primitive
    kernels: tuple[tuple[Variant, Kernel], ...]
    source: Node | None = None  # of the graph: that whose work this is, or the loop or branch that it serves

    @property
    def writes(self) -> tuple[Value, ...]:
        return self.node.outputs + tuple(value for _, kernel in self.kernels for value in kernel.scratch)

    @property
    def reads(self) -> tuple[Value, ...]:
        return self.node.inputs


@dataclass(frozen=True, eq=False)
class Control:
    """A step that the host decides. It stands between barriers."""

    kind: Literal["repeat", "while", "branch", "bind"]
    test: Value | Expr  # a word that the host reads, or a formula
    bodies: tuple[list[Item], ...] = ()
    bind: Bind | None = None


@dataclass(frozen=True)
class Fence:
    """A barrier."""


Item: TypeAlias = Launch | Control | Require | Fence


@dataclass
class Program:
    inputs: list[Value]
    outputs: list[Value]
    items: list[Item]
    flags: list[Value] = field(default_factory=list)  # words that the host reads between submits
    states: list[Carried] = field(default_factory=list)  # among the inputs and outputs

    def launches(self) -> Iterator[Launch]:
        return (item for item in flattened(self.items) if isinstance(item, Launch))

    def dispatched(self) -> list[Launch]:
        """That of each of the plan's dispatches, in their order."""
        return [launch for launch in self.launches() for _ in launch.kernels]

    def __str__(self) -> str:
        return "\n".join(_lines(self.items)) + "\n"


def flattened(items: Sequence[Item]) -> Iterator[Item]:
    for item in items:
        yield item
        for body in item.bodies if isinstance(item, Control) else ():
            yield from flattened(body)


def _lines(items: Sequence[Item]) -> Iterator[str]:
    for item in items:
        match item:
            case Launch(node, kernels):
                for variant, _ in kernels:
                    operands = [", ".join(map(format_name, values)) for values in (node.outputs, node.inputs)]
                    guard = "" if variant.when is TRUE else f" if {variant.when}"
                    yield f"{operands[0]} = {variant.schedule}({operands[1]}){guard}"
            case Control(kind, test, bodies):
                yield f"{kind} {format_name(test) if isinstance(test, Value) else test}"
                for number, body in enumerate(bodies):
                    yield from ["otherwise"] * number + ["    " + line for line in _lines(body)]
            case Require():
                yield f"require {item.condition}: {json.dumps(item.message, ensure_ascii=False)}"
            case Fence():
                yield "barrier"


def linearise(graph: Graph, schedules: Schedules, options: Options) -> Program:
    program = Program(graph.inputs, graph.outputs, [], states=graph.states)
    program.items = list(_Lineariser(program, schedules, options).items(graph))
    return program


class _Lineariser:
    def __init__(self, program: Program, schedules: Schedules, options: Options) -> None:
        self.program, self.schedules, self.options = program, schedules, options
        self.generated: dict[tuple[str, object], Kernel] = {}

    def items(self, graph: Graph) -> Iterator[Item]:
        return self.items_of({node: node for node in graph})

    def items_of(self, nodes: Mapping[Node, Node]) -> Iterator[Item]:
        """Each node is run with the schedule of its key."""
        yield from self.clear_peaks([node for node in nodes.values() if isinstance(node, Primitive)])
        for scheduled, node in nodes.items():
            variants = self.schedules.get(scheduled, ()) if isinstance(scheduled, Primitive) else ()
            items = self.items_for(node, variants)
            is_in_graph = variants or not isinstance(node, Primitive)
            yield from _serving(scheduled, items) if is_in_graph else items

    def items_for(self, node: Node, variants: tuple[Variant, ...]) -> Iterator[Item]:
        match node:
            case Scatter():
                yield from self.launch(node.initialiser())
                yield from self.launch(node, variants)
            case Primitive():
                yield from self.launch(node, variants)
            case Require():
                yield node
            case Bind():
                flag = self.flag("bound size")
                yield from self.assign(flag, node.source[()], node.origin)
                yield Control("bind", flag, bind=node)
            case If():
                yield from self.branch(node)
            case When():
                yield Control("branch", node.condition, (list(self.items(node.body)), []))
            case Loop():
                yield from self.loop(node)

    def clear_peaks(self, nodes: Sequence[Primitive]) -> Iterator[Launch]:
        """All at the start, so that none needs a barrier of its own."""
        peaks = [*{store.target: node for node in nodes for store in node.all_stores if store.is_peak}.items()]
        for start in range(0, len(peaks), MAX_CLEARED):
            stores = tuple(Store(peak, (), const(0, I32)) for peak, _ in peaks[start : start + MAX_CLEARED])
            yield from self.launch(Map(axes=(), stores=stores, origin=peaks[start][1].origin[-1:]))

    def launch(self, node: Primitive, variants: tuple[Variant, ...] = ()) -> Iterator[Launch]:
        if capacity(*extents(node.axes)) == 0 or all(value.capacity == 0 for value in node.outputs):
            return
        if not variants:
            best = candidates(node, self.options, usual_sizes(node, self.options))[0][1]
            variants = (Variant(best, "moves data for a loop, a branch or a scatter"),)
        signature = signature_of(node)
        yield Launch(node, tuple((variant, self.kernel(node, variant, signature)) for variant in variants))

    def kernel(self, node: Primitive, variant: Variant, signature: str) -> Kernel:
        if (key := (signature, variant.schedule)) not in self.generated:
            self.generated[key] = _generated(node, variant.schedule, self.options)
        kernel = self.generated[key]
        return replace(kernel, scratch=tuple(replace(value) for value in kernel.scratch))

    def flag(self, name: str) -> Value:
        self.program.flags.append(Value(name, (), I32, layout=Layout.of_scalar(I32, "the host reads it")))
        return self.program.flags[-1]

    def assign(self, scalar: Value, body: Expr, origin: tuple[str, ...]) -> Iterator[Launch]:
        return self.launch(Map.filling(scalar, lambda _: body.cast(I32), origin))

    def copy(self, targets: Sequence[Value], sources: Sequence[Value], origin: tuple[str, ...]) -> Iterator[Launch]:
        for target, source in zip(targets, sources, strict=True):
            if target is not source:  # both sides of a branch may write a cache itself
                yield from self.launch(Map.filling(target, source.__getitem__, origin))

    def branch(self, node: If) -> Iterator[Item]:
        test = node.condition
        if isinstance(test, Value):
            yield from self.assign(flag := self.flag("condition"), _only_element(test), node.origin)
            test = flag
        bodies = ([*self.items(side), *self.copy(node.results, side.outputs, node.origin)] for side in node.regions)
        yield Control("branch", test, tuple(bodies))

    def loop(self, node: Loop) -> Iterator[Item]:
        iteration = Iteration(node, self.schedules, self.options.target)
        if node.count is not None and not node.conditional and iteration.can_be_doubled:
            return self.alternating_loop(node, lift(node.count), iteration)
        return self.copying_loop(node, iteration)

    def alternating_loop(self, node: Loop, count: Expr, iteration: Iteration) -> Iterator[Item]:
        """Iterations go from one set of the states to another and back, and the last ends in the loop's results."""
        before, after, initial = list(iteration.state), list(iteration.updated), list(node.initial)
        home = list(node.results[: len(before)])
        if iteration.reads_counter:
            before.append(iteration.counter)
            after.append(replace(iteration.counter))
            home.append(replace(iteration.counter))
            iteration.count_into(after[-1], node.origin)
        away = [replace(value) for value in home]

        def step(source: list[Value], target: list[Value]) -> list[Item]:
            return list(self.items_of(iteration.between(dict(zip(before + after, source + target, strict=True)))))

        pairs, odd = count // 2, count % 2
        for start in [home] * (odd.low == 0) + [away] * (odd.high == 1):
            yield from self.copy(start[: len(initial)], initial, node.origin)
            for counter in start[len(initial) :]:
                yield from self.assign(counter, const(0, I32), node.origin)
        if odd.high == 1:
            yield from step(away, home) if odd.low == 1 else [Control("repeat", odd, (step(away, home),))]
        yield Control("repeat", pairs, (step(home, away) + step(away, home),))

    def copying_loop(self, node: Loop, iteration: Iteration) -> Iterator[Item]:
        counter, state = iteration.counter, iteration.state
        yield from self.copy(state, node.initial, node.origin)
        yield from self.assign(counter, const(0, I32), node.origin)
        body = [*self.items_of(iteration.nodes), *self.copy(state, iteration.updated, node.origin)]
        body += self.assign(counter, counter[()] + 1, node.origin)
        if node.conditional:
            flag, more = self.flag("loop condition"), _only_element(state[0])
            if node.count is not None:
                more &= counter[()] < lift(node.count).cast(I32)
            yield from self.assign(flag, more, node.origin)
            yield Control("while", flag, ([*body, *self.assign(flag, more, node.origin)],))
        else:
            assert node.count is not None
            yield Control("repeat", lift(node.count), (body,))
        yield from self.copy(node.results[: len(state)], state, node.origin)


def _serving(source: Node, items: Iterable[Item]) -> Iterator[Item]:
    """The launches that have no source yet get this one."""
    for item in items:
        if isinstance(item, Control):
            yield replace(item, bodies=tuple(list(_serving(source, body)) for body in item.bodies))
        else:
            yield replace(item, source=source) if isinstance(item, Launch) and not item.source else item


def _generated(node: Primitive, schedule: Schedule, options: Options) -> Kernel:
    try:
        kernel = schedule.generate(node, options.target)
    except NotImplementedError as error:
        raise ModelError(f"{describe(node)}: {error}") from error
    registers = estimated_registers(schedule, node, options.target, usual_sizes(node, options))
    return replace(kernel, registers=math.ceil(registers) if registers else None, formats=operand_formats(node, kernel))


def _only_element(value: Value) -> Expr:
    return value[[0] * len(value.shape)]


def describe(node: Primitive) -> str:
    if not node.origin:
        return f"tensor '{node.outputs[0].name}'"
    return f"node{'s' * (len(node.origin) > 1)} " + ", ".join(f"'{name}'" for name in node.origin)
