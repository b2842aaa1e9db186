"""Verifying a model, from the options to the verdict."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from vkplan import samples
from vkplan.compiler.api import Model, ModelSource, link, load_model
from vkplan.feeds import Feeder, named_inputs
from vkplan.request import checks, targets
from vkplan.request.compilation import Request
from vkplan.request.variants import compile_each, requests_for
from vkplan.runtime.loader import load
from vkplan.runtime.memory import Array
from vkplan.runtime.plan import Plan
from vkplan.verification.divergence import Divergence, first_divergence
from vkplan.verification.experiment import Experiment
from vkplan.verification.fp32_search import nodes_to_keep
from vkplan.verification.reference import import_onnxruntime


@dataclass(frozen=True)
class Comparison:
    name: str
    shape: tuple[int, ...]
    error: float  # relative L2, or for integers the share that is wrong; inf for a wrong shape, NaN or infinity
    tolerance: float
    ok: bool


@dataclass(frozen=True)
class Verdict:
    ok: bool
    outputs: tuple[Comparison, ...]
    divergence: Divergence | None = None  # None if all is well, or if the fault went away when looked at
    keep_fp32: Mapping[str, str] = field(default_factory=dict)  # nodes that fp16 must leave alone, each with its reason

    def __bool__(self) -> bool:
        return self.ok


def reach_verdict(
    source: ModelSource,
    given: Mapping[str, Any],
    tolerance: float | None,
    device: int | str | None,
    options: dict[str, Any],
) -> Verdict:
    import_onnxruntime()
    tolerance = None if tolerance is None else checks.positive(tolerance, "tolerance")
    # A load would refuse the very plan that is to be examined, so the sample only lends its inputs.
    sample, wanted = options.pop("sample", None), targets.listed(options.pop("target", "auto"))
    checks.choice(options.pop("strip", False), "strip", (False, True))
    requests = requests_for([targets.of_device(device) if each == "auto" else each for each in wanted], **options)
    model = load_model(source)
    feeder = Feeder(model.description)
    free = [each.name for each in model.description.inputs if each.name not in requests[0].bindings.constants]
    arrays = feeder.arrays({} if sample is None else named_inputs(sample, free)) | feeder.arrays(given)
    request, plan = _taken([_fitted(each, feeder, arrays) for each in requests], model, device)
    sizes = samples.sizes_for(plan, arrays, request.options.tune_for)
    inputs = samples.completed(plan, arrays, sizes, request.bindings.seed)

    # Whatever is compiled from here on must be this plan over again, and leave no files.
    request = replace(request, tune=False, dump_ir=None, export_records=None)
    feeds = feeder.as_the_model_takes(inputs, request.bindings.constants)
    experiment = Experiment(model, request, device, inputs, feeds, tolerance)
    errors = experiment.errors(plan)
    outputs = tuple(_compare(experiment, name, errors) for name in experiment.expected_outputs)
    if all(output.ok for output in outputs):
        return Verdict(True, outputs)
    divergence = first_divergence(experiment, experiment.probed(request, plan))
    return Verdict(False, outputs, divergence, nodes_to_keep(experiment, plan) if plan.precision == "fp16" else {})


def _taken(requests: Sequence[Request], model: Model, device: int | str | None) -> tuple[Request, Plan]:
    """The variant that the device takes, as it would be shipped, and the request for it."""
    plan = link(list(compile_each(requests, model)))
    if len(requests) == 1:
        return requests[0], plan
    with load(plan, device) as session:
        name = session.variant
    logging.getLogger("vkplan").warning("verifying only the variant '%s', which %s takes", name, session.target.name)
    return next(each for each in requests if each.options.target.name == name), plan.variant(name)


def _compare(experiment: Experiment, name: str, errors: Mapping[str, float]) -> Comparison:
    expected, error = experiment.expected_outputs[name], errors.get(name, float("inf"))
    tolerance = experiment.tolerance_for(expected)
    return Comparison(name, expected.shape, error, tolerance, error <= tolerance)


def _fitted(request: Request, feeder: Feeder, arrays: Mapping[str, Array]) -> Request:
    """Let the given inputs settle the sizes that the options leave open."""
    shapes, dims = dict(request.bindings.shapes), request.bindings.dims
    for name, array in arrays.items():
        declared = feeder.declared[name].shape if name in feeder.declared else None
        labels = [size if isinstance(size, str) else f"{name}.{at}" for at, size in enumerate(declared or array.shape)]
        shapes.setdefault(name, tuple(map(dims.get, labels, array.shape)))
    return request.with_bindings(shapes=shapes)
