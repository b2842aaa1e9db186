"""A plan and its compilation as one self-contained web page."""

import base64
import hashlib
import json
from collections.abc import Mapping, Sequence
from importlib.resources import files
from string import Template
from typing import Any

from vkplan.reports.plan import STRIPPED, describe
from vkplan.runtime.plan import Plan

_SCRIPTS = ("dom.js", "graph.js", "memory.js", "page.js")


def render(
    title: str,
    plan: Plan,
    passes: Sequence[Mapping[str, Any]] = (),
    nodes: Sequence[Mapping[str, Any]] = (),
    profile: Mapping[str, Any] | None = None,
) -> str:
    """All the user's text travels as JSON, and the scripts only ever put it in text nodes."""
    shaders = [shader.glsl or STRIPPED for shader in plan.shaders]
    data = {"title": title, "plan": describe(plan), "shaders": shaders, "passes": passes, "nodes": nodes}
    script = "\n".join(map(_resource, _SCRIPTS))
    return Template(_resource("page.html")).substitute(
        style=_resource("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=json.dumps({**data, "profile": profile}, separators=(",", ":")).replace("<", "\\u003c"),
    )


def _resource(name: str) -> str:
    return files("vkplan.reports").joinpath(name).read_text(encoding="utf-8")
