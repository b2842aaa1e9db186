"""A model, compiled and watched: the passes of each variant, and what became of each ONNX node."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vkplan.compiler.api import link, load_model, members_of
from vkplan.reports.passes import PassRecorder
from vkplan.request.compilation import Request
from vkplan.request.variants import compile_each
from vkplan.runtime.plan import Plan


def compile_watched(path: Path, requests: Sequence[Request]) -> tuple[Plan, list[dict[str, Any]]]:
    """The plan, and the history of each of its variants."""
    model, recorders = load_model(path), [PassRecorder() for _ in requests]
    plan = link(list(compile_each(requests, model, recorders)))
    members = [member._asdict() for member in members_of(model)]
    return plan, [_history(recorder, members) for recorder in recorders]


def _history(recorder: PassRecorder, members: Sequence[dict[str, Any]]) -> dict[str, Any]:
    last_passes = recorder.last_passes()
    return recorder.described() | {"onnx": [each | {"last_pass": last_passes.get(each["title"])} for each in members]}
