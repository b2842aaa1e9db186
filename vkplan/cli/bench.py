"""`vkplan bench`."""

import json
from collections.abc import Sequence
from pathlib import Path
from time import perf_counter
from typing import Any

import click

from vkplan import samples
from vkplan.cli.files.images import ImageOptions
from vkplan.cli.inputs import read_inputs
from vkplan.cli.options import PATH, device_option, image_options, input_option, size_option, variant_option
from vkplan.cli.terminal import json_option, names_text, say, say_json, say_table, shape_text
from vkplan.reports.timing import chrome_trace, describe_profile, time_runs
from vkplan.request.checks import destination
from vkplan.runtime.format.atomic_write import atomic_write
from vkplan.runtime.plan import number_of_variant, open_plan
from vkplan.runtime.session import Session, freeze_state
from vkplan.runtime.statistics import dispatch_statistics

_WARM_UP_SECONDS = 0.3  # an idle GPU takes about 0.2 s of work to reach its full clock
_MOST_PROFILED_RUNS = 30


@click.command("bench")
@click.argument("plan_file", metavar="PLAN", type=PATH)
@input_option
@size_option
@click.option("--runs", type=click.IntRange(min=1), help="How many runs to time.  [default: about a second's worth]")
@click.option("--profile", is_flag=True, help="Also time each dispatch, and each phase on the host.")
@click.option("--trace", type=PATH, metavar="FILE", help="Profile, and write a Chrome trace.")
@image_options
@device_option
@variant_option
@json_option
def command(
    plan_file: Path,
    files: Sequence[str],
    dims: dict[str, int],
    runs: int | None,
    profile: bool,
    trace: Path | None,
    image: ImageOptions,
    device: str | None,
    variant: str | None,
    as_json: bool,
) -> None:
    """Time a plan, array in to array out. Inputs not given are generated, at the largest size unless --dim says."""
    if trace:
        destination(trace, sources=[plan_file])
    start = perf_counter()
    stored = open_plan(plan_file)
    with Session(stored, device, variant) as session:
        report: dict[str, Any] = {"device": session.target.name, "load_ms": (perf_counter() - start) * 1e3}
        report["variant"], plan = session.variant, stored.variant_at(number_of_variant(stored.targets, session.variant))
        given = read_inputs(files, samples.slots_of(plan), image)
        inputs = samples.with_state_set(session, samples.completed(plan, given, samples.sizes_for(plan, given, dims)))
        freeze_state(session)
        report["shapes"] = {name: array.shape for name, array in inputs.items()}
        report |= time_runs(session, inputs, runs, _WARM_UP_SECONDS)
        if profile or trace:
            measured = session.profile(inputs, min(report["runs"], _MOST_PROFILED_RUNS), warm_up=0)
            report["profile"] = describe_profile(plan, measured, dispatch_statistics(plan, device))
    if trace:
        with atomic_write(trace) as file:
            file.write(json.dumps(chrome_trace(report["profile"])).encode())
    if as_json:
        say_json(report)
        return
    if "profile" in report:
        _say_profile(report["profile"])
    shapes = ", ".join(f"{name} {shape_text(shape)}" for name, shape in report["shapes"].items())
    taken = f", variant {report['variant']}" if len(stored.targets) > 1 else ""
    say(f"{report['device']}{taken}; {shapes or 'no inputs'}")
    say("load {load_ms:.1f} ms, first run {first_ms:.3f} ms".format_map(report))
    say("median {median_ms:.3f} ms, min {min_ms:.3f} ms, p90 {p90_ms:.3f} ms over {runs} runs".format_map(report))


def _say_profile(profile: dict[str, Any]) -> None:
    def rate(value: float | None, digits: int) -> str:
        return f"{value:.{digits}f}" if value else "-"

    reported = [key for key in ("registers", "spills") if any(each[key] is not None for each in profile["dispatches"])]
    rows = [
        [
            each["index"],
            f"{each['ms'] * 1e3:.1f}",
            f"{each['share']:.1%}",
            rate(each["tflops"], 3),
            rate(each["gb_per_s"], 1),
            *("-" if each[key] is None else each[key] for key in reported),
            each["kernel"],
            names_text(each["nodes"]),
        ]
        for each in profile["dispatches"]
        if each["ms"]
    ]
    say_table([">#", ">µs", ">share", ">TFLOP/s", ">GB/s", *(f">{key}" for key in reported), "kernel", "nodes"], rows)
    alone = sum(each["ms"] for each in profile["dispatches"])
    say(f"\ndevice {profile['device_ms']:.3f} ms ({alone:.3f} ms with each dispatch run alone)")
    phases = (f"{name.removesuffix('_ms').replace('_', ' ')} {ms:.3f} ms" for name, ms in profile["host"].items())
    say(f"host: {', '.join(phases)}\n")
