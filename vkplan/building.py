"""A whole plan: a variant for each target, with the sample."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from vkplan.compiler.api import ModelSource, link, load_model
from vkplan.request import checks
from vkplan.request.compilation import Request
from vkplan.request.variants import compile_each
from vkplan.runtime.format.records import Sample
from vkplan.runtime.plan import Plan
from vkplan.sampling.making import make_sample


def build(source: ModelSource, requests: Sequence[Request], inputs: Any, strip: Any) -> Plan:
    """`inputs` are the sample's, or None."""
    strip = checks.choice(strip, "strip", (False, True))
    if progress := requests[0].progress:
        progress("import", 0, 1)
    model = load_model(source)
    plans = compile_each(requests, model)
    first = next(plans)  # a sample that does not fit is refused before the others are compiled
    sample = None if inputs is None else make_sample(inputs, requests[0], model, first)
    first, *others = (_finished(each, sample, strip) for each in link([first, *plans]).variants)
    return replace(first, alternatives=tuple(others))


def _finished(variant: Plan, sample: Sample | None, strip: bool) -> Plan:
    shaders = tuple(replace(shader, glsl="") for shader in variant.shaders) if strip else variant.shaders
    return replace(variant, sample=sample, shaders=shaders)
