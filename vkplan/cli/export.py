"""`vkplan export`."""

from pathlib import Path

import click

from vkplan.cli.options import PATH
from vkplan.cli.terminal import bytes_text, json_option, say, say_json, shell_word
from vkplan.export.folder import export, name_for
from vkplan.runtime.plan import read_plan


@click.command("export")
@click.argument("plan_file", metavar="PLAN", type=PATH)
@click.option("-o", "--output", "folder", type=PATH, metavar="DIR", required=True, help="The project's folder.")
@click.option("--name", metavar="NAME", help="What its files and C's names start with.  [default: PLAN's name]")
@json_option
def command(plan_file: Path, folder: Path, name: str | None, as_json: bool) -> None:
    """Write a plan as a C library, which needs no Python."""
    plan, name = read_plan(plan_file), name_for(plan_file.stem) if name is None else name
    weights = export(plan, folder, name)
    variants, nbytes = [each.target.name for each in plan.variants], weights.stat().st_size
    if as_json:
        say_json(
            {"folder": str(folder), "name": name, "variants": variants, "weights": str(weights), "weight_bytes": nbytes}
        )
        return
    say(f"{folder}: <vkplan/{name}.h>, for {', '.join(variants)}; {bytes_text(nbytes)} in {weights.name}")
    build = shell_word(str(folder / "build"))
    say(f"To build it: cmake -S {shell_word(str(folder))} -B {build} && cmake --build {build}")
