"""Running one family of kernel on a device, against the evaluator."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from vkplan.compiler.api import Bindings, ImportedModel, Model, Options, Preference, load_model
from vkplan.runtime.device import open_device
from vkplan.runtime.format.formulas import evaluate
from vkplan.runtime.format.target import Target
from vkplan.runtime.memory import Array
from vkplan.runtime.plan import Plan
from vkplan.runtime.profile import Profile
from vkplan.runtime.session import Session
from vkplan.verification.difference import is_float, peak_of
from vkplan.verification.kernel_families import Family
from vkplan.verification.specimens import BATCH, ITEMS, Specimen

_STEADY_SECONDS = 0.02  # of a run: beside it, a launch is nothing
_LEAST_GROWTH = 4  # for less, another compilation is not worth its time
_MOST_BYTES = 1 << 27  # of a tensor: beyond any cache, and within any device's binding
_WARM_UP_SECONDS = 0.2  # an idle GPU takes about so long to reach its full clock
_RUNS = 3


@dataclass(frozen=True)
class Finding:
    family: str
    status: Literal["passed", "failed", "not offered"]
    reason: str = ""  # unless it passed
    error: float | None = None  # the largest of any element, as a share of the largest right answer
    tolerance: float | None = None
    schedules: tuple[str, ...] = ()
    batch: int | None = None
    microseconds: float | None = None  # of the family's own dispatches
    gb_per_s: float | None = None
    tflops: float | None = None


def examine(family: Family, device: int, batch: int | None = None) -> tuple[Finding, int | None]:
    """With the finding comes a larger batch, if this one was too quick to show the device's speed."""
    adapter = open_device(device).adapter
    if lacking := [feature for feature in family.needs if feature not in adapter.target.features]:
        return Finding(family.name, "not offered", f"the device lacks {', '.join(lacking)}"), None
    random = np.random.default_rng(0)
    specimen = family.specimen(random)
    model, is_trial = load_model(specimen.model()), batch is None
    batch = batch or specimen.batch
    plan = compile_specimen(family, model, batch, adapter.target)
    if not (own := [number for number, each in enumerate(plan.dispatches) if family.includes(each, plan)]):
        return Finding(family.name, "not offered", "no such kernel suits the device"), None

    # The evaluator does a few items, and the device a batch of them in no order, so that a wrong index shows.
    expected = ImportedModel(model, Bindings(dims={BATCH: ITEMS})).evaluate(specimen.inputs)
    order = np.concatenate([np.arange(ITEMS), random.integers(0, ITEMS, batch)])[:batch]
    with Session(plan, device) as session:
        inputs = {name: session.to_device(items[order]) for name, items in specimen.inputs.items()}
        errors = [_worst_error(session.run(inputs), expected, order)]
        profile = None
        if family.rate and adapter.timestamp_bits and errors[0][0] <= family.tolerance:
            profile = session.profile(inputs, 1, 0) if is_trial else session.profile(inputs, _RUNS, _WARM_UP_SECONDS)
        errors.append(_worst_error(session.run(inputs), expected, order))  # a run may spoil those after it

    error, output = max(errors)
    schedules = tuple(dict.fromkeys(plan.dispatches[number].schedule for number in own))
    finding = Finding(family.name, "passed", "", error, family.tolerance, schedules, batch)
    if error > family.tolerance:
        return replace(finding, status="failed", reason=f"output '{output}' is wrong"), None
    if profile is None:
        return finding, None
    return _timed(finding, family, plan, own, profile), _larger_batch(specimen, expected, batch, profile.device)


def compile_specimen(family: Family, model: Model, batch: int, target: Target) -> Plan:
    algorithms = frozenset([family.algorithm] if family.algorithm else [])
    options = Options(target, family.precision, family.storage, algorithms=algorithms)
    tuner = Preference(is_wanted=lambda each: getattr(each, "splits", 1) > 1) if family.splits_sums else None
    return ImportedModel(model, Bindings(dims={BATCH: batch})).compile(options, tuner=tuner)


def _worst_error(outputs: Mapping[str, Array], expected: Mapping[str, Array], order: Array) -> tuple[float, str]:
    return max((largest_error(outputs[name], items, order), name) for name, items in expected.items())


def largest_error(batch: Array, items: Array, order: Array) -> float:
    """Against `items[order]`. A wrong integer, NaN, infinity or sign of zero is infinitely wrong."""
    if (batch.shape, batch.dtype) != ((len(order), *items.shape[1:]), items.dtype):
        return math.inf
    unit = peak_of(items) or 1
    return max(_error_in_copies(batch[order == number], items[number]) for number in np.unique(order)) / unit


def _error_in_copies(copies: Array, right: Array) -> float:
    if not is_float(right):
        return 0 if (copies == right).all() else math.inf
    finite, zero = np.isfinite(right), right == 0
    at_zeros, others = copies[:, zero], copies[:, ~finite]
    flipped = (at_zeros == 0) & (np.signbit(at_zeros) != np.signbit(right[zero]))
    if flipped.any() or not np.array_equal(others, np.broadcast_to(right[~finite], others.shape), equal_nan=True):
        return math.inf
    extremes = np.stack([copies.min(axis=0)[finite], copies.max(axis=0)[finite]]).astype(np.float64)
    return float(np.abs(extremes - right[finite]).max(initial=0)) if np.isfinite(extremes).all() else math.inf


def _timed(finding: Finding, family: Family, plan: Plan, own: Sequence[int], profile: Profile) -> Finding:
    if not (seconds := sum(profile.dispatches[number] for number in own)):  # less than a tick of the device's clock
        return finding
    dispatches = [plan.dispatches[number] for number in own]
    nbytes, flops = (sum(evaluate(getattr(each, work), {}) for each in dispatches) for work in ("nbytes", "flops"))
    tflops = flops / seconds / 1e12 if family.rate == "arithmetic" else None
    return replace(finding, microseconds=seconds * 1e6, gb_per_s=nbytes / seconds / 1e9, tflops=tflops)


def _larger_batch(specimen: Specimen, expected: Mapping[str, Array], batch: int, seconds: float) -> int | None:
    item_bytes = max(items[0].nbytes for items in (*specimen.inputs.values(), *expected.values()))
    wanted = min(int(batch * _STEADY_SECONDS / max(seconds, 1e-9)), _MOST_BYTES // item_bytes)
    return wanted if wanted >= _LEAST_GROWTH * batch else None
