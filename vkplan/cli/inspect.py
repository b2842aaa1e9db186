"""`vkplan inspect`."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from vkplan import api, samples
from vkplan.cli.options import PATH, compile_options, device_option, variant_option
from vkplan.cli.terminal import json_option, say, say_json
from vkplan.cli.views import say_dumps, say_model, say_plan
from vkplan.progress import progress_line
from vkplan.reports import dumps, page
from vkplan.reports.plan import describe, overview
from vkplan.reports.timing import describe_profile
from vkplan.request.checks import among, destination
from vkplan.request.dumps import SUFFIX as DUMP_SUFFIX
from vkplan.runtime.format.atomic_write import atomic_write
from vkplan.runtime.format.errors import Error
from vkplan.runtime.plan import Plan, read_plan
from vkplan.runtime.statistics import dispatch_statistics

_BINDINGS = ("shapes", "dims", "constants", "state", "seed")  # the options that matter before the first pass


@click.command("inspect")
@click.argument("path", type=PATH)
@click.option("--glsl", is_flag=True, help="Also show a plan's GLSL.")
@click.option("--dispatch", "chosen", type=int, multiple=True, metavar="N", help="Show just this one, with its GLSL.")
@click.option("--html", type=PATH, metavar="FILE", help="Write a web page. A model is compiled for it.")
@click.option("--profile", is_flag=True, help="Run the plan, to put timings on the page.")
@compile_options
@device_option
@variant_option
@json_option
def command(
    path: Path,
    glsl: bool,
    chosen: Sequence[int],
    html: Path | None,
    profile: bool,
    options: dict[str, Any],
    device: str | None,
    variant: str | None,
    as_json: bool,
) -> None:
    """Show a model's IR, a plan's dispatches and tensors, or what --dump-ir wrote."""
    kind = _kind_of(path)
    _refuse_misplaced(kind, html is not None, options)
    if html:
        _write_page(path, kind, destination(html, sources=[path]), profile, options, device, variant)
    elif kind == "plan":
        report = _plan_report(read_plan(path), variant, chosen, glsl)
        (say_json if as_json else say_plan)(report)
    elif kind == "dump":
        (say_json if as_json else say_dumps)(dumps.read(path))
    else:
        from vkplan.reports.model import describe_source

        (say_json if as_json else say_model)(describe_source(path, options))


def _kind_of(path: Path) -> str:
    if path.suffix == DUMP_SUFFIX or os.path.isdir(path):
        return "dump"
    with suppress(OSError), path.open("rb") as file:
        if file.read(2) == b"PK" and path.suffix != ".onnx":
            return "plan"
    return "plan" if path.suffix == ".vkplan" else "model"


def _refuse_misplaced(kind: str, html: bool, options: dict[str, Any]) -> None:
    """An option that would have no effect is a misunderstanding."""
    if html:
        usable = {
            "dump": set(),
            "plan": {"html", "profile", "device", "variant"},
            "model": {"html", "profile", "device", "variant", *options} - {"sample", "strip"},
        }
    else:
        usable = {
            "dump": {"as_json"},
            "plan": {"as_json", "glsl", "chosen", "variant"},
            "model": {"as_json", *_BINDINGS},
        }
    context = click.get_current_context()
    for option in context.command.params:
        given = context.get_parameter_source(option.name or "") is click.core.ParameterSource.COMMANDLINE
        if given and option.name not in {"path", *usable[kind]}:
            raise click.UsageError(f"{option.opts[0]} does not apply to a {kind} with{'' if html else 'out'} --html")


def _plan_report(whole: Plan, variant: str | None, chosen: Sequence[int], glsl: bool) -> dict[str, Any]:
    plan = whole if variant is None else whole.variant(variant)
    report = describe(plan) | overview(whole)
    if missing := [index for index in chosen if not 0 <= index < report["dispatch_count"]]:
        raise Error(f"there is no dispatch {missing[0]}; the plan has {report['dispatch_count']}, numbered from 0")
    if chosen:
        report = {"dispatches": [report["dispatches"][index] for index in chosen]}
    if glsl or chosen:
        for dispatch in report["dispatches"]:
            dispatch["glsl"] = plan.shaders[dispatch["shader"]].glsl
    return report


def _write_page(
    path: Path, kind: str, html: Path, profile: bool, options: dict[str, Any], device: str | None, variant: str | None
) -> None:
    compilation = {}
    if kind == "plan":
        plan = read_plan(path)
    else:
        from vkplan.reports.passes import PassRecorder
        from vkplan.request.variants import requests_for

        recorder = PassRecorder()
        with progress_line() as progress:
            requests = {each.options.target.name: each for each in requests_for(**options, progress=progress)}
            variant = next(iter(requests)) if variant is None else variant
            among([variant], requests, "variant")
            plan = requests[variant].compile(path, observe=recorder)
        compilation = {"passes": recorder.passes, "nodes": recorder.nodes}
    timings = None
    if profile:
        inputs = samples.completed(plan, {}, samples.sizes_for(plan, {}, options["tune_for"]))
        with api.load(plan, device, variant) as session:
            plan = plan.variant(session.variant)
            profiled = session.profile(samples.with_state_set(session, inputs))
            timings = describe_profile(plan, profiled, dispatch_statistics(plan, device))
    elif variant is not None:
        plan = plan.variant(variant)
    with atomic_write(html) as file:
        file.write(page.render(path.name, plan, **compilation, profile=timings).encode())
    say(f"wrote {html}")
