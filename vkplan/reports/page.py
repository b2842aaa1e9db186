"""A plan and its compilation as one self-contained web page."""

import base64
import hashlib
import json
from collections.abc import Mapping, Sequence
from importlib.resources import files
from string import Template
from typing import Any

from vkplan.reports.plan import STRIPPED, describe, described_sample
from vkplan.reports.uses import alive_bytes, uses_of
from vkplan.runtime.plan import Plan

# They run as one script, in this order.
_SCRIPTS = (
    *("dom", "place", "variant", "search", "lists", "links", "difference", "details", "overview"),
    *("layout", "graph", "passes", "tables", "chart", "memory", "main"),
)


def render(
    title: str, plan: Plan, shown: int, histories: Sequence[Mapping[str, Any]], profile: Mapping[str, Any] | None
) -> str:
    """The page opens at the variant `shown`, which the profile is of. Each variant has a history, or none has.

    All the user's text travels as JSON, and the scripts only ever put it in text nodes.
    """
    variants = [
        _variant(variant, histories[number] if histories else None, profile if number == shown else None)
        for number, variant in enumerate(plan.variants)
    ]
    data = {
        "title": title,
        "shown": shown,
        "variants": variants,
        "sample": plan.sample and described_sample(plan.sample),
    }
    script = "\n".join(_resource(f"{name}.js") for name in _SCRIPTS)
    return Template(_resource("page.html")).substitute(
        style=_resource("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )


def _variant(plan: Plan, history: Mapping[str, Any] | None, profile: Mapping[str, Any] | None) -> dict[str, Any]:
    uses = uses_of(plan)
    return {
        "plan": describe(plan, uses),
        "alive": alive_bytes(uses, len(plan.dispatches)),
        "registers": plan.target.registers,
        "shaders": [shader.glsl or STRIPPED for shader in plan.shaders],
        "history": history,
        "profile": profile,
    }


def _resource(name: str) -> str:
    return files("vkplan.reports").joinpath("web", name).read_text(encoding="utf-8")
