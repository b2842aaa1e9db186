"""A model, compiled and watched: the passes of each variant, and what became of each ONNX node."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vkplan.compiler.api import Model, link, load_model, members_of
from vkplan.reports.passes import PassRecorder
from vkplan.request.compilation import Request
from vkplan.request.variants import compile_each
from vkplan.runtime.plan import Plan


def compile_watched(path: Path, requests: Sequence[Request]) -> tuple[Plan, list[dict[str, Any]]]:
    """The plan, and the history of each of its variants."""
    model, recorders = load_model(path), [PassRecorder() for _ in requests]
    plan = link(list(compile_each(requests, model, recorders)))
    return plan, [recorder.described() | {"onnx": _onnx_nodes(model, recorder)} for recorder in recorders]


def _onnx_nodes(model: Model, recorder: PassRecorder) -> list[dict[str, Any]]:
    last_passes = recorder.last_passes()
    return [member._asdict() | {"last_pass": last_passes.get(member.title)} for member in members_of(model)]
