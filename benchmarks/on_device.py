"""Time vkplan against PyTorch's CUDA graphs, eager and compiled, with the input and the output staying on the GPU.

All prepare at once, and those that are ready by the deadline are timed one at a time. Each output is checked against
PyTorch's fp32 answer. One that is late or fails gets a row that says so.
"""

import os
import sys
from pathlib import Path

import click

sys.path.insert(0, str(Path(__file__).parent))

from engines import Settings
from harness import SUITE, WIDE, WIDE_FURTHER, WIDE_HELD_OUT, choice_of
from workers import run_batch

WORKLOAD_GROUPS = {
    "all": WIDE + WIDE_FURTHER + WIDE_HELD_OUT,
    "wide": WIDE,
    "further": WIDE_FURTHER,
    "held-out": WIDE_HELD_OUT,
    "suite": SUITE,
}
OURS, PYTORCH = ("vkplan-fp16", "vkplan-fp32"), ("torch-graph", "inductor-graph")
TIMING_LIMIT = 60  # seconds, in which cuDNN chooses its kernels too


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("-w", "--workloads", **choice_of(WORKLOAD_GROUPS))
@click.option("-e", "--engines", **choice_of({"all": OURS + PYTORCH, "vkplan": OURS, "pytorch": PYTORCH}))
@click.option("-s", "--seconds", default=0.3, help="The length of each timing, and of its warm-up.")
@click.option("--deadline", default=600.0, help="Seconds for all to prepare.")
@click.option("-o", "--output", type=click.Path(path_type=Path), default="build/on_device.jsonl", help="Appended to.")
def main(workloads: list[str], engines: list[str], seconds: float, deadline: float, output: Path) -> None:
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # the workers already fill every core
    pairs = [(engine, workload) for workload in workloads for engine in engines]
    run_batch(pairs, Settings(seconds, on_device=True), deadline, TIMING_LIMIT, output)
    click.echo(f"For the tables: python {Path(__file__).with_name('report.py')} {output}")


if __name__ == "__main__":
    main()
