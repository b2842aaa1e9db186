"""`vkplan run`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

from vkplan.cli import parsing
from vkplan.cli.arrays import write_npy, write_npz
from vkplan.cli.images import ImageOptions, image_format, write_image
from vkplan.cli.inputs import read_inputs
from vkplan.cli.options import PATH, device_option, image_options, input_option, variant_option
from vkplan.cli.terminal import json_option, say_json, say_table, shape_text
from vkplan.request.checks import destination, listing
from vkplan.runtime.format.errors import Error, InputError
from vkplan.runtime.memory import Array
from vkplan.runtime.plan import open_plan
from vkplan.runtime.session import Session
from vkplan.samples import slots_of, with_state_set


@click.command("run")
@click.argument("plan_file", metavar="PLAN", type=PATH)
@input_option
@click.option(
    "-o",
    "--output",
    "outputs",
    multiple=True,
    metavar="[NAME=]FILE",
    help="A .npz for all outputs, or a .npy or image for one.",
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
    save_state: Path | None,
    image: ImageOptions,
    output_range: tuple[float, float] | None,
    device: str | None,
    variant: str | None,
    as_json: bool,
) -> None:
    """Run a plan once, and summarise its outputs."""
    stored = open_plan(plan_file)
    plan = stored.variant_at(0)  # all have the same inputs and outputs
    destinations = [_destination(text, [port.name for port in plan.outputs], plan_file) for text in outputs]
    if save_state:
        if not plan.states:
            raise Error("the plan has no state to save; compile it with --state")
        if destination(save_state, sources=[plan_file]).suffix.lower() != ".npz":
            raise Error(f"the state is saved as a .npz, and '{save_state}' is not named as one")
    inputs = read_inputs(files, slots_of(plan), image)
    if missing := [port.name for port in plan.inputs if port.name not in inputs]:
        raise InputError(f"missing input {listing(missing)}; give each with -i NAME=FILE")
    with Session(stored, device, variant) as session:
        results = session.run(with_state_set(session, inputs))
        state = session.get_state() if save_state else {}
    for names, path in destinations:
        if path.suffix.lower() != ".npz" and names[0] not in results:
            raise Error(f"with these inputs the model gives no '{names[0]}', so there is nothing to write to '{path}'")
    for names, path in destinations:
        match path.suffix.lower():
            case ".npz":
                write_npz(path, {name: results[name] for name in names if name in results})
            case ".npy":
                write_npy(path, results[names[0]])
            case _:
                write_image(path, names[0], results[names[0]], image, output_range)
    if save_state:  # last, so that a failed command can be given again
        write_npz(save_state, state)
    summaries = [_summary(name, array) for name, array in results.items()]
    if as_json:
        say_json({"variant": session.variant, "outputs": summaries})
        return
    rows = (
        [s["name"], s["dtype"], shape_text(s["shape"]), *(f"{s[key]:.6g}" for key in ("min", "mean", "max"))]
        for s in summaries
    )
    say_table(["output", "type", "shape", ">min", ">mean", ">max"], rows)


def _destination(text: str, names: list[str], plan_file: Path) -> tuple[list[str], Path]:
    """The outputs that go to a file, and the file."""
    name, path = parsing.named_path(text, names)
    chosen = names if name is None else [name]
    if path.suffix.lower() != ".npz":
        if path.suffix.lower() != ".npy" and not image_format(path):
            raise Error(f"cannot tell what to write to '{path}'; end its name in .npz, .npy or an image's suffix")
        if len(chosen) != 1:
            raise Error(f"'{path}' can hold one output; choose it with -o NAME=FILE from {listing(names)}")
    return chosen, destination(path, sources=[plan_file])


def _summary(name: str, array: Array) -> dict[str, Any]:
    values = array.astype(np.float64) if array.size else np.array(np.nan)
    with np.errstate(all="ignore"):
        statistics = {"min": float(values.min()), "mean": float(values.mean()), "max": float(values.max())}
    return {"name": name, "dtype": array.dtype.name, "shape": array.shape, **statistics}
