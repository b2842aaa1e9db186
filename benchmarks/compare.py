"""Time vkplan and its peers on this machine's GPU, and check each output against PyTorch's fp32 answer.

Every pair of engine and workload gets a process of its own. A batch of them converts, compiles and loads in parallel;
when all are ready, they are timed one at a time while the others sleep. A peer that is missing or fails gets a row that
says so.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

import click

sys.path.insert(0, str(Path(__file__).parent))

from engines import ENGINES, Settings
from harness import HELD_OUT, SUITE, choice_of, export_all
from workers import run_batch


def engines_named(*prefixes: str) -> tuple[str, ...]:
    return tuple(engine for engine in ENGINES if engine.startswith(prefixes))


ENGINE_GROUPS = {"all": tuple(ENGINES), "vkplan": engines_named("vkplan"), "vulkan-peers": engines_named("ncnn", "ort")}


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("-w", "--workloads", **choice_of({"suite": SUITE, "held-out": HELD_OUT}))
@click.option("-e", "--engines", **choice_of(ENGINE_GROUPS))
@click.option("-s", "--seconds", default=1.0, help="The length of each timing, and of its warm-up.")
@click.option("-j", "--jobs", type=click.IntRange(1), default=os.cpu_count(), help="The size of a batch.")
@click.option("--timeout", default=600.0, help="Seconds allowed for a batch's set-up, and for each timing.")
@click.option("--compile-options", type=json.loads, default="{}", metavar="JSON", help="Passed to vkplan.compile.")
@click.option("-o", "--output", type=click.Path(path_type=Path), default="build/compare.jsonl", help="Appended to.")
def main(
    workloads: list[str],
    engines: list[str],
    seconds: float,
    jobs: int,
    timeout: float,
    compile_options: dict[str, Any],
    output: Path,
) -> None:
    export_all((workload, {}) for workload in workloads)
    pairs = [(engine, workload) for engine in engines for workload in workloads]
    for start in range(0, len(pairs), jobs):
        run_batch(pairs[start : start + jobs], Settings(seconds, compile_options), timeout, timeout, output)
    click.echo(f"For the table and chart: python {Path(__file__).with_name('report.py')} {output}")


if __name__ == "__main__":
    main()
