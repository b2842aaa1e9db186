"""Times schedules on the device, and checks there that each gives the same answer as a reference schedule."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vkplan.compiler.codegen.schedule import Schedule, Variant
from vkplan.compiler.codegen.selector import usual_sizes
from vkplan.compiler.ir.dtypes import BOOL, F32, U32
from vkplan.compiler.ir.expr import Expr, Result, apply, const, equal, where
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.indexing import Index, axes_for, flatten, symbolic, variables_in
from vkplan.compiler.ir.nodes import Map, Primitive, Reduce, Stage, Store
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.rewriting import rewriting
from vkplan.compiler.ir.values import Load, Value
from vkplan.compiler.passes.options import Options
from vkplan.compiler.passes.target.choose_layouts import choose_layouts
from vkplan.compiler.passes.target.split_reductions import split_reductions
from vkplan.compiler.pipeline import emit
from vkplan.runtime.format.errors import DeviceError, InputError
from vkplan.runtime.format.records import Barrier, Dispatch, Step

TOLERANCE = 4e-3  # of the largest value: two roundings to fp16 of sums that were taken in different orders
RUNS = 15
REFERENCE, TRIAL = "reference", "trial"


class Trial(NamedTuple):
    node: Primitive
    schedule: Schedule
    reference: Schedule


def bytes_needed(node: Primitive, trials: int) -> int:
    inputs, outputs = (
        sum(value.stored.nbytes(value.shape) for value in values) for values in (node.inputs, node.outputs)
    )
    return inputs + (trials + 1) * outputs


def run_trials(trials: Sequence[Trial], options: Options) -> list[float]:
    """Seconds for each, or infinity if its answer differs."""
    from vkplan.runtime.device import devices
    from vkplan.runtime.session import Session

    names = [(each.name, each.driver) for each in devices()]
    if (wanted := (options.target.name, options.target.driver)) not in names:
        raise DeviceError(
            f"cannot tune for {wanted[0]}, which is not a device here; tune there and use --export-records"
        )
    graph = _graph_of(trials)
    split_reductions(graph, options)
    choose_layouts(graph, replace(options, precision="fp32", storage="buffer", elempack="auto"))
    plan = emit(graph, options)
    plan = replace(plan, steps=tuple(_rehearsed(plan.steps)))
    sizes = {name: size for trial in trials for name, size in usual_sizes(trial.node, options).values.items()}
    inputs = {port.name: np.zeros(sizes[port.name], bool) for port in plan.inputs}
    with Session(plan, names.index(wanted)) as session:
        try:
            peaks, profile = session.run(inputs), session.profile(inputs, RUNS)
        except InputError:  # made-up data failed a check of the model's; one kernel's trials must not stop the rest
            half = len(trials) // 2
            return [*run_trials(trials[:half], options), *run_trials(trials[half:], options)] if half else [math.inf]
    timed = zip(plan.dispatches, profile.dispatches, strict=True)
    seconds = {int(dispatch.nodes[0]): time for dispatch, time in timed if dispatch.reason == TRIAL}
    return [
        seconds.get(number, math.inf) if _agrees(peaks, number, len(trial.node.outputs)) else math.inf
        for number, trial in enumerate(trials)
    ]


def _rehearsed(steps: Iterable[Step]) -> Iterator[Step]:
    """Run each trial once beforehand, so that none is timed with its code or its data colder than another's."""
    for step in steps:
        if isinstance(step, Dispatch) and step.reason == TRIAL:
            yield from (replace(step, reason="rehearsal"), Barrier())
        yield step


def _agrees(peaks: dict[str, float], number: int, outputs: int) -> bool:
    return all(peaks[f"error {number} {n}"] <= TOLERANCE * peaks[f"size {number} {n}"] for n in range(outputs))


def _graph_of(trials: Sequence[Trial]) -> Graph:
    symbols = dict.fromkeys(atom.symbol for trial in trials for atom in trial.node.symbols)
    graph = Graph([Value(symbol.name, (symbolic(symbol),), BOOL) for symbol in symbols])
    stand_ins: dict[Value, Value] = {}
    for value in (value for trial in trials for value in trial.node.inputs if value.data is None):
        if value not in stand_ins:
            stand_ins[value] = made_up = replace(value, layout=replace(value.stored))
            graph.append(Map.filling(made_up, lambda index, value=value: _noise(index, value)))  # type: ignore[misc]

    def add(node: Primitive, schedule: Schedule, role: str, number: int) -> Primitive:
        copies = {value: replace(value) for value in node.outputs}
        fed = node.rewritten(
            rewriting(lambda x: stand_ins.get(x.tensor, x.tensor)[x.args] if isinstance(x, Load) else None)
        )
        graph.append(
            copy := replace(fed.retargeted(copies), variants=(Variant(schedule, role),), origin=(str(number),))
        )
        return copy

    references = {
        node: add(node, schedule, REFERENCE, 0) for node, schedule in {t.node: t.reference for t in trials}.items()
    }
    tried = [add(trial.node, trial.schedule, TRIAL, number) for number, trial in enumerate(trials)]
    for number, node in enumerate(tried):
        for n, (got, wanted) in enumerate(zip(node.outputs, references[trials[number].node].outputs, strict=True)):
            index = axes_for(got.shape, "r")
            a, b = got[index].cast(F32), wanted[index].cast(F32)
            alike = equal(a, b) | (apply(Op.IS_NAN, a) & apply(Op.IS_NAN, b))
            _add_peak(graph, f"error {number} {n}", index, where(alike, 0, abs(a - b)))
            _add_peak(graph, f"size {number} {n}", index, where(abs(b) < math.inf, abs(b), 0))
    return graph


def _noise(index: Index, value: Value) -> Expr:
    """Floats between -1 and 1. Integers may be indices, so they are zero."""
    if not value.dtype.is_float:
        return const(0, value.dtype)
    mixed = flatten(index, value.shape).cast(U32) * 0x9E3779B1
    mixed = (mixed ^ mixed >> 15) * 0x85EBCA6B
    return ((mixed >> 16).cast(F32) / 2**15 - 1).cast(value.dtype)


def _add_peak(graph: Graph, name: str, index: Index, body: Expr) -> None:
    peak = Value(name, (), F32)
    stores = (Store(peak, (), Result(0, F32)),)
    graph.append(Reduce(axes=(), row=variables_in(index), stages=(Stage(Op.MAX, body),), stores=stores))
    graph.outputs += [peak]
