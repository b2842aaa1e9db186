"""`vkplan compile`."""

from pathlib import Path
from time import perf_counter
from typing import Any

import click

from vkplan import api
from vkplan.cli.options import PATH, compile_options
from vkplan.cli.terminal import counted, json_option, say, say_json
from vkplan.cli.views import say_memory, say_sample, say_state, say_variants
from vkplan.progress import progress_line
from vkplan.reports.plan import overview, summary
from vkplan.reports.uses import uses_of
from vkplan.request.checks import destination


@click.command("compile")
@click.argument("model", type=PATH)
@click.option("-o", "--output", type=PATH, metavar="FILE", help="The plan.  [default: MODEL's name, with .vkplan]")
@compile_options
@json_option
def command(model: Path, output: Path | None, options: dict[str, Any], as_json: bool) -> None:
    """Compile an ONNX model to a plan. Only --tune needs a GPU."""
    output = destination(output or Path(f"{model.stem}.vkplan"), sources=[model])
    start = perf_counter()
    with progress_line() as progress:
        plan = api.compile(model, **options, progress=progress)
        plan.save(output)
    report = {"plan": str(output), "seconds": perf_counter() - start, **summary(plan, uses_of(plan)), **overview(plan)}
    if as_json:
        say_json(report)
        return
    if plan.alternatives:
        say(f"{output}: {len(report['variants'])} variants in {plan.precision}, in {report['seconds']:.1f} s")
        say_variants(report)
    else:
        say(
            f"{output}: {counted(len(plan.dispatches), 'dispatch')}; {plan.precision} for {plan.target.name}, "
            f"in {report['seconds']:.1f} s"
        )
        say_memory(report)
    say_sample(report)
    say_state(report)
