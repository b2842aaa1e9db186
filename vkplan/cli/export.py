"""`vkplan export`."""

from pathlib import Path

import click

from vkplan.cli.options import PATH
from vkplan.cli.terminal import bytes_text, counted, say, shell_word
from vkplan.export.folder import export, name_for
from vkplan.runtime.plan import read_plan


@click.command("export")
@click.argument("plan_file", metavar="PLAN", type=PATH)
@click.option("-o", "--output", "folder", type=PATH, metavar="DIR", required=True, help="The project's folder.")
@click.option("--name", metavar="NAME", help="What its files and C's names start with.  [default: PLAN's name]")
def command(plan_file: Path, folder: Path, name: str | None) -> None:
    """Write a plan as a C library, which needs no Python."""
    plan, name = read_plan(plan_file), name_for(plan_file.stem) if name is None else name
    export(plan, folder, name)
    size, build = bytes_text((folder / f"{name}.weights").stat().st_size), shell_word(str(folder / "build"))
    say(f"{folder}: <vkplan/{name}.h>, with {counted(len(plan.variants), 'variant')}; {name}.weights, {size}")
    say(f"To build it: cmake -S {shell_word(str(folder))} -B {build} && cmake --build {build}")
