"""`vkplan run`."""

import os
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import click

from vkplan.cli import parsing
from vkplan.cli.files.arrays import read_arrays, write_npz
from vkplan.cli.files.images import ImageOptions
from vkplan.cli.options import PATH, device_option, image_options, input_option, variant_option
from vkplan.cli.running.batch import Batch, batch_of
from vkplan.cli.running.conveyor import Stages, convey
from vkplan.cli.running.file_work import FileWork
from vkplan.cli.running.naming import Naming, format_suffix
from vkplan.cli.running.report import Tally, say_failure, say_folder, say_one, say_passed_over
from vkplan.cli.terminal import json_option
from vkplan.progress import progress_line
from vkplan.request.checks import destination
from vkplan.runtime.format.errors import Error
from vkplan.runtime.memory import Array
from vkplan.runtime.plan import Plan, open_plan
from vkplan.runtime.session import Session
from vkplan.samples import slots_for, slots_of


@click.command("run")
@click.argument("plan_file", metavar="PLAN", type=PATH)
@input_option
@click.option(
    "-o",
    "--output",
    "outputs",
    multiple=True,
    metavar="[NAME=]FILE",
    help="A .npz for all outputs; a .npy, image or video for one; or a folder.",
)
@click.option(
    "--format",
    type=parsing.Parsed(format_suffix, "png, mp4 or npz"),
    metavar="SUFFIX",
    help="The format of the results in a folder.  [default: each input's]",
)
@click.option("--tile", is_flag=True, help="Cut inputs that are larger than the plan takes, and join the outputs.")
@click.option(
    "--tile-overlap",
    type=click.IntRange(min=0),
    metavar="N",
    help="As --tile, and blend tiles that cannot join exactly over N elements of the input.",
)
@click.option("--save-state", type=PATH, metavar="FILE", help="Write the state to a .npz, which -i reads.")
@image_options
@click.option(
    "--output-range",
    type=parsing.Parsed(parsing.interval, "-1,1"),
    metavar="LOW,HIGH",
    help="Black and white in an output image.  [default: 0,1 for floats]",
)
@device_option
@variant_option
@json_option
def command(
    plan_file: Path,
    files: Sequence[str],
    outputs: Sequence[str],
    format: str | None,
    tile: bool,
    tile_overlap: int | None,
    save_state: Path | None,
    image: ImageOptions,
    output_range: tuple[float, float] | None,
    device: str | None,
    variant: str | None,
    as_json: bool,
) -> int:
    """Run a plan on arrays, a picture, a video, or a folder of them."""
    stored = open_plan(plan_file)
    plan = stored.variant_at(0)  # all have the same inputs and outputs
    naming = Naming({slot.name: slot for slot in slots_for(plan, plan.outputs)}, image, format)
    tile = tile or tile_overlap is not None
    slots = [slot.in_tiles() if tile else slot for slot in slots_of(plan)]
    batch = batch_of(files, outputs, slots, [port.name for port in plan.inputs], naming, plan_file)
    if save_state:
        _check_state_file(save_state, plan, batch, plan_file)
    say_passed_over(batch.others)
    with Session(stored, device, variant) as session, progress_line() as progress:
        tally = Tally(batch.jobs, progress)

        def run(inputs: dict[str, Array]) -> dict[str, Array]:
            return (
                session.run_tiled(inputs, overlap=tile_overlap, progress=tally.within) if tile else session.run(inputs)
            )

        work = FileWork(batch, session, run, tally.starting, image, output_range)
        with closing(convey(batch.jobs, Stages(work.read, work.compute, work.write))) as finished:
            for job in finished:
                if job.error and not batch.is_folder:
                    raise job.error
                if job.error:
                    say_failure(job)
        if save_state:  # last, so that a failed command can be given again
            write_npz(save_state, session.get_state())
    if batch.is_folder:
        say_folder(batch.jobs, batch.others, session.variant, as_json)
    else:
        say_one(batch.jobs[0], session.variant, as_json)
    return 1 if any(job.error for job in batch.jobs) else 0


def _check_state_file(path: Path, plan: Plan, batch: Batch, plan_file: Path) -> None:
    if not plan.states:
        raise Error("the plan has no state to save; compile it with --state")
    if batch.is_folder:
        raise Error("each file of a folder has a state of its own, so there is no one state to save")
    if destination(path, sources=[plan_file]).suffix.lower() != ".npz":
        raise Error(f"the state is saved as a .npz, and '{path}' is not named as one")
    if os.path.realpath(path) in [os.path.realpath(each.path) for each in batch.jobs[0].destinations]:
        raise Error(f"cannot write the state to '{path}': an output goes there")
    is_read = path.is_file() and any(each.exists() and path.samefile(each) for each in batch.given)
    if is_read and read_arrays(path).keys() != {state.past.name for state in plan.states}:  # a state may move on
        raise Error(f"cannot write '{path}': it is what this command reads")
