"""From a user's inputs to a plan's sample."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from vkplan.compiler.api import Model
from vkplan.feeds import Feeder, named_inputs
from vkplan.request.compilation import Request
from vkplan.runtime.driver_check import filled, strided
from vkplan.runtime.format.errors import Error, InputError
from vkplan.runtime.format.formulas import bounds, evaluate
from vkplan.runtime.format.records import Given, Port, Sample
from vkplan.runtime.memory import Array
from vkplan.runtime.plan import Plan
from vkplan.runtime.program import hoist_checks
from vkplan.runtime.signature import Signature, as_array, shape_text
from vkplan.runtime.state import empty_sizes
from vkplan.sampling import excerpts
from vkplan.sampling.allowances import can_show_a_fault, expectation, rounding_of, shaken_outputs
from vkplan.sampling.oracles import consult

_log = logging.getLogger("vkplan")


def make_sample(values: Any, request: Request, model: Model, plan: Plan) -> Sample:
    """One sample serves all the variants, since they have the same ports and precision as this one."""
    if request.progress:
        request.progress("sample", 0, 1)
    try:
        inputs, pasts = _accepted(values, model, plan)
    except InputError as error:
        raise InputError(f"the sample does not fit the plan: {error}") from error
    whole = tuple(excerpts.whole(*each) for each in inputs.items())
    # A part that is repeated is other data, for which the user's bound on a size need not hold.
    is_bounded = not request.bindings.dims.keys() <= _axis_names(model)
    parts = whole if is_bounded else tuple(excerpts.excerpt(*each) for each in inputs.items())
    small = None
    if parts != whole:
        with suppress(Error):
            if _shows_something(small := _answered(parts, pasts, request, model, plan)):
                return small
    if not _shows_something(sample := _answered(whole, pasts, request, model, plan)):
        _log.warning(
            "the sample can show little of a driver: its outputs are zeros, all alike, or changed by the least "
            "rounding. Give an input that means something to the model"
        )
        return small or sample
    if parts != whole:
        _log.warning("the plan holds all of the sample's inputs, since a part of them shows nothing")
    return sample


def _axis_names(model: Model) -> set[str]:
    axes = ((each.name, at, size) for each in model.description.inputs for at, size in enumerate(each.shape or ()))
    return {label for name, at, size in axes for label in (f"{name}.{at}", size) if isinstance(label, str)}


def _accepted(values: Any, model: Model, plan: Plan) -> tuple[dict[str, Array], dict[str, Array]]:
    """The plan's inputs, and its state as it starts."""
    feeder, named = Feeder(model.description), dict(named_inputs(values, [port.name for port in plan.inputs]))
    sequences = [name for name, each in feeder.declared.items() if each.kind == "sequence" and name in named]
    named |= feeder.arrays({name: named.pop(name) for name in sequences})
    signature = Signature(plan, hoist_checks(plan)[1])
    tensors, sizes = signature.accept(named, empty_sizes(plan))
    inputs = {
        port.name: as_array(each, f"input '{port.name}'") for port, each in zip(plan.inputs, tensors, strict=True)
    }
    pasts = (state.past for state in plan.states)
    return inputs, {past.name: np.zeros([evaluate(axis, sizes) for axis in past.shape], past.dtype) for past in pasts}


def _answered(
    givens: tuple[Given, ...], pasts: Mapping[str, Array], request: Request, model: Model, plan: Plan
) -> Sample:
    pairs = zip(givens, plan.inputs, strict=True)
    inputs = {**pasts, **{given.name: filled(given, np.dtype(port.dtype)) for given, port in pairs}}
    oracle, answer = consult(request, model, plan, inputs)
    right = {port.name: _fitting(answer[port.name], port, plan) for port in plan.outputs if port.name in answer}
    strides = {name: excerpts.stride_for(array.size, len(right)) for name, array in right.items()}
    trials: dict[str, list[Array]] = {name: [] for name in right}
    rounding = rounding_of(model, plan)
    for outputs in shaken_outputs(oracle, model, inputs, rounding.noise):
        for name in list(trials):
            if name in outputs and outputs[name].shape == right[name].shape:
                trials[name].append(strided(outputs[name], strides[name]))
            else:  # a rounding can change even its shape
                del trials[name]
    sure = (port for port in plan.outputs if port.name in trials)
    return Sample(givens, tuple(expectation(p, right[p.name], strides[p.name], trials[p.name], rounding) for p in sure))


def _fitting(array: Array, port: Port, plan: Plan) -> Array:
    ranges = [bounds(axis, plan.size_bounds) for axis in port.shape]
    sizes = zip(reversed(array.shape), reversed(ranges), strict=False)
    if not port.holds(array.shape) or not all(low <= size <= high for size, (low, high) in sizes):
        raise InputError(
            f"with the sample, output '{port.name}' has shape {shape_text(array.shape)}, which is outside the plan's "
            f"ranges for {shape_text(port.shape)}"
        )
    return array


def _shows_something(sample: Sample) -> bool:
    return any(map(can_show_a_fault, sample.outputs))
