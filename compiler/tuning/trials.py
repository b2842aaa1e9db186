"""Times schedules on the device, and checks there that each gives the same answer as a reference schedule."""

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vkplan.compiler.codegen.schedule import Schedule, Sizes, Variant
from vkplan.compiler.codegen.selector import usual_sizes
from vkplan.compiler.ir.conditionals import where
from vkplan.compiler.ir.dtypes import BOOL, F32
from vkplan.compiler.ir.expr import Expr, Result, apply, equal
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.indexing import Index, axes_for, symbolic, variables_in
from vkplan.compiler.ir.nodes import Primitive, Reduce, Stage, Store
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.rewriting import rewriting
from vkplan.compiler.ir.values import Load, Value
from vkplan.compiler.passes.options import Options
from vkplan.compiler.passes.target.choose_layouts import choose_layouts
from vkplan.compiler.passes.target.split_reductions import spread_over_device
from vkplan.compiler.plan.build import build_plan
from vkplan.compiler.plan.program import linearise
from vkplan.compiler.tuning.stand_ins import stand_ins
from vkplan.runtime import advice
from vkplan.runtime.device import devices
from vkplan.runtime.format.errors import DeviceError
from vkplan.runtime.format.records import Barrier, Dispatch, Step
from vkplan.runtime.format.target import Target
from vkplan.runtime.plan import Plan
from vkplan.runtime.session import Session

TOLERANCE = 4e-3  # of the largest value: two roundings to fp16 of sums that were taken in different orders
RUNS = 15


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
    device = _device_for(options.target)
    sizes = {name: size for trial in trials for name, size in usual_sizes(trial.node, options).values.items()}
    rig = _Rig(trials, Sizes(sizes), options.target)
    plan, timed = _rehearsed(*rig.build(options), rig.tried)
    inputs = {port.name: np.zeros(sizes[port.name], bool) for port in plan.inputs}
    with Session(plan, device) as session:
        peaks, profile = session.run(inputs), session.profile(inputs, RUNS)
    return [
        profile.dispatches[timed[node]]
        if node in timed and all(each.holds(peaks) for each in comparisons)
        else math.inf
        for node, comparisons in rig.tried.items()
    ]


def _device_for(target: Target) -> int:
    for number, device in enumerate(devices()):
        if (device.name, device.driver) == (target.name, target.driver):
            return number
    way = f"tune there and use {advice.option('export_records')}"
    raise DeviceError(advice.advised(f"cannot tune for {target.name}, which is not a device here", way))


def _rehearsed(
    plan: Plan, dispatched: Iterable[Primitive], tried: Container[Primitive]
) -> tuple[Plan, dict[Primitive, int]]:
    """Run each trial once beforehand, so that none is timed with its code or its data colder than another's.

    With the plan comes the number of the dispatch to time for each trial.
    """
    steps: list[Step] = []
    timed: dict[Primitive, int] = {}
    numbered = enumerate(dispatched)
    for step in plan.steps:
        if isinstance(step, Dispatch):
            number, node = next(numbered)
            if node in tried:
                steps += [step, Barrier()]
                timed[node] = number + len(timed) + 1
        steps.append(step)
    return replace(plan, steps=tuple(steps)), timed


class _Comparison(NamedTuple):
    """Of one output with the reference's."""

    error: Value  # the largest difference
    scale: Value  # the reference's largest finite magnitude
    tolerance: float

    def holds(self, peaks: Mapping[str, float]) -> bool:
        return peaks[self.error.name] <= self.tolerance * peaks[self.scale.name]


class _Rig:
    """A graph that makes up inputs, runs a copy of a node for each reference and each trial, and compares them."""

    def __init__(self, trials: Sequence[Trial], sizes: Sizes, target: Target) -> None:
        symbols = dict.fromkeys(atom.symbol for trial in trials for atom in trial.node.symbols)
        self._graph = Graph([Value(symbol.name, (symbolic(symbol),), BOOL) for symbol in symbols])
        self._target = target
        self._schedules: dict[Primitive, tuple[Variant, ...]] = {}
        self._stand_ins: dict[Value, Value] = {}
        reference_schedules = {trial.node: trial.reference for trial in trials}
        for value, filling in stand_ins(reference_schedules, sizes).items():
            self._graph.append(filling)
            self._stand_ins[value] = filling.outputs[0]
        references = {node: self._add_copy(node, schedule) for node, schedule in reference_schedules.items()}
        copies = {self._add_copy(trial.node, trial.schedule): references[trial.node] for trial in trials}
        # In the trials' order.
        self.tried = {copy: self._compare(copy, reference) for copy, reference in copies.items()}

    def build(self, options: Options) -> tuple[Plan, list[Primitive]]:
        """The plan, and the node of each of its dispatches."""
        choose_layouts(self._graph, replace(options, precision="fp32", storage="buffer", elempack="auto"))
        program = linearise(self._graph, self._schedules, options)
        # Made-up data may fail the model's checks. A checked value is safe even so, and the host need not hear of it.
        return replace(build_plan(program, options), status=None), [each.node for each in program.dispatched()]

    def _add_copy(self, node: Primitive, schedule: Schedule) -> Primitive:
        def from_stand_in(part: Expr) -> Expr | None:
            return self._stand_ins.get(part.tensor, part.tensor)[part.args] if isinstance(part, Load) else None

        copy = node.rewritten(rewriting(from_stand_in)).retargeted({value: replace(value) for value in node.outputs})
        self._graph.append(copy)
        self._schedules[copy] = (Variant(schedule, "on trial"),)
        return copy

    def _compare(self, node: Primitive, reference: Primitive) -> list[_Comparison]:
        sums_floats = any(operand.dtype.is_float for operand in node.operands())
        comparisons = []
        for got, wanted in zip(node.outputs, reference.outputs, strict=True):
            index = axes_for(got.shape, "r")
            a, b = got[index].cast(F32), wanted[index].cast(F32)
            if got.dtype.is_float or sums_floats:
                alike = equal(a, b) | (apply(Op.IS_NAN, a) & apply(Op.IS_NAN, b))
                error, tolerance = where(alike, 0, abs(a - b)), TOLERANCE
            else:  # no order of summing changes an integer, and a float would lose the low bits of a large one
                error, tolerance = (~equal(got[index], wanted[index])).cast(F32), 0
            scale = where(abs(b) < math.inf, abs(b), 0)
            comparisons.append(_Comparison(self._add_peak(index, error), self._add_peak(index, scale), tolerance))
        return comparisons

    def _add_peak(self, index: Index, body: Expr) -> Value:
        peak = Value(f"peak {len(self._graph)}", (), F32)
        stores = (Store(peak, (), Result(0, F32)),)
        whole = Reduce(axes=(), row=variables_in(index), stages=(Stage(Op.MAX, body),), stores=stores)
        for part in spread_over_device(whole, self._target):
            self._graph.append(part)
        self._graph.outputs += [peak]
        return peak
