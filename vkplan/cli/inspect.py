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
from vkplan.reports.uses import uses_of
from vkplan.request.checks import among, destination
from vkplan.request.dumps import SUFFIX as DUMP_SUFFIX
from vkplan.runtime.format.atomic_write import atomic_write
from vkplan.runtime.format.errors import Error
from vkplan.runtime.plan import Plan, number_of_variant, read_plan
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
    _refuse_misplaced(kind, html is not None, profile, options)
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


def _refuse_misplaced(kind: str, html: bool, profile: bool, options: dict[str, Any]) -> None:
    """An option that would have no effect is a misunderstanding."""
    if html:
        usable = {
            "dump": set(),
            "plan": {"html", "profile", "device", "variant", *["dims"] * profile},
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
            mode = "with --html" if html else "without --html"
            mode += " and without --profile" * (html and (kind, option.name) == ("plan", "dims"))
            raise click.UsageError(f"{option.opts[0]} does not apply to a {kind} {mode}")


def _plan_report(whole: Plan, variant: str | None, chosen: Sequence[int], glsl: bool) -> dict[str, Any]:
    plan = whole if variant is None else whole.variant(variant)
    report = describe(plan, uses_of(plan)) | overview(whole)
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
    plan, histories = (read_plan(path), []) if kind == "plan" else _compiled(path, options, variant)
    timings = None
    if profile:
        usual = {each.name: options["tune_for"][each.name] for each in plan.symbols if each.name in options["tune_for"]}
        variant, timings = _profiled(plan, options["dims"] if kind == "plan" else usual, device, variant)
    shown = 0 if variant is None else number_of_variant(plan.targets, variant)
    with atomic_write(html) as file:
        file.write(page.render(path.name, plan, shown, histories, timings).encode())
    say(f"wrote {html}")


def _compiled(path: Path, options: dict[str, Any], variant: str | None) -> tuple[Plan, list[dict[str, Any]]]:
    from vkplan.reports.compilation import compile_watched
    from vkplan.request.variants import requests_for

    with progress_line() as progress:
        requests = requests_for(**options, progress=progress)
        if variant is not None:
            among([variant], [each.options.target.name for each in requests], "variant")
        return compile_watched(path, requests)


def _profiled(
    whole: Plan, sizes: dict[str, Any], device: str | None, variant: str | None
) -> tuple[str, dict[str, Any]]:
    """The variant that the device took, and its timings."""
    if ranges := [name for name, size in sizes.items() if not isinstance(size, int)]:
        raise Error(f"a plan is timed at one size, so give '{ranges[0]}' a number and not a range")
    inputs = samples.completed(whole, {}, samples.sizes_for(whole, {}, sizes))
    with api.load(whole, device, variant) as session:
        plan, measured = whole.variant(session.variant), session.profile(samples.with_state_set(session, inputs))
        return session.variant, describe_profile(plan, measured, dispatch_statistics(plan, device))
