"""Verifying a model, from the options to the verdict."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from vkplan import samples
from vkplan.compiler.api import ModelSource, load_model
from vkplan.feeds import Feeder
from vkplan.request import checks, targets
from vkplan.request.compilation import Request
from vkplan.runtime.memory import Array
from vkplan.runtime.signature import as_array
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
    if options.get("target", "auto") == "auto":
        options = {**options, "target": targets.of_device(device)}
    request, model = Request.checked(**options), load_model(source)
    feeder = Feeder(model.description)
    arrays = feeder.arrays(given)
    request = _fitted(request, feeder, arrays)
    plan = request.compile(model)
    sizes = samples.sizes_for(plan, arrays, request.options.tune_for)
    inputs = samples.completed(plan, arrays, sizes, request.bindings.seed)

    # Whatever is compiled from here on must be this plan over again, and leave no files.
    request = replace(request, tune=False, dump_ir=None, export_records=None)
    experiment = Experiment(model, request, device, inputs, _as_the_model_takes(inputs, request, feeder), tolerance)
    errors = experiment.errors(plan)
    outputs = tuple(_compare(experiment, name, errors) for name in experiment.expected_outputs)
    if all(output.ok for output in outputs):
        return Verdict(True, outputs)
    divergence = first_divergence(experiment, experiment.probed(request, plan))
    return Verdict(False, outputs, divergence, nodes_to_keep(experiment, plan) if plan.precision == "fp16" else {})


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


def _as_the_model_takes(inputs: Mapping[str, Array], request: Request, feeder: Feeder) -> dict[str, Any]:
    whole: dict[str, Any] = {}
    for name, declared in feeder.declared.items():
        if name not in request.bindings.constants:
            if isinstance(value := feeder.output(declared, inputs), list) and not value:
                continue
        elif (value := request.bindings.constants[name]) is not None and declared.kind == "tensor":
            value = as_array(value, f"input '{name}'", np.dtype(declared.dtype))
            if value.size == 1 and declared.shape is not None:  # one number pins an input of any rank
                value = value.reshape([1] * len(declared.shape))
        whole[name] = value
    return whole
