"""Check each kernel family's estimate of its registers against a driver's, on the tests' large layers.

The driver only has to compile, so RADV and Intel's ANV serve without their hardware: see docs/kernels.md.
For each family it prints how many of the offered schedules spill, and the least factor for each named part of the
estimate with which no schedule is underestimated. It fails if one spills.
It needs SciPy, and reaches into the compiler.
"""

import random
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
from scipy.optimize import linprog

from vkplan.compiler.codegen.register_estimates import estimated_registers
from vkplan.compiler.codegen.schedule import Schedule, Variant
from vkplan.compiler.codegen.selector import candidates, usual_sizes
from vkplan.compiler.codegen.signature import signature_of
from vkplan.compiler.frontend.loading import load_model
from vkplan.compiler.ir.nodes import Primitive
from vkplan.compiler.passes.options import Options
from vkplan.compiler.plan.build import build_plan
from vkplan.compiler.plan.program import Control, linearise
from vkplan.request.compilation import Request
from vkplan.runtime.statistics import Statistics, dispatch_statistics

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.large_layers import LAYERS, large_model


class Sample(NamedTuple):
    layer: str
    schedule: Schedule
    parts: dict[str, float]  # of the estimate
    pressure: float
    spills: int


def estimates(node: Primitive, options: Options) -> dict[Schedule, dict[str, float]]:
    """The parts of each schedule's estimate. The one that is chosen comes first, and then the cheapest."""
    sizes = usual_sizes(node, options)
    chosen, ranked = (candidates(node, replace(options, prices_all=each), sizes) for each in (False, True))
    totals = {
        schedule: estimated_registers(schedule, node, options.target, sizes) for _, schedule in chosen[:1] + ranked
    }
    return {schedule: total.parts if total else {} for schedule, total in totals.items()}


def pressure_of(statistics: Statistics, subgroup_size: int) -> float:
    """The most 32-bit registers that an invocation has live, before any is spilled."""
    if "Max live registers" in statistics.raw:  # Intel's, in units of 32 bytes for the whole subgroup
        return statistics.raw["Max live registers"] * 8 / (statistics.raw["Max dispatch width"] or subgroup_size)
    return statistics.raw.get("Pre-Sched VGPRs", statistics.registers)


def measure(layer: str, request: Request, kernels: tuple[str, ...], count: int, seed: int) -> Iterator[Sample]:
    """Of each node: the best guess, some that are nearly as good, and some of those with the most registers."""
    request.compile_imported(imported := request.imported(load_model(large_model(layer))))
    options, draw, drawn = request.options, random.Random(seed), {}
    nodes = {signature_of(node, exact=False): node for node in imported.graph.primitives()}
    for name, node in nodes.items():
        parts = {s: each for s, each in estimates(node, options).items() if not kernels or s.kernel in kernels}
        best, largest = list(parts), sorted(parts, key=lambda schedule: -sum(parts[schedule].values()))
        pools = (ranked[: max(len(parts) // 5, count)] for ranked in (best, largest))
        chosen = best[:1] + [schedule for pool in pools for schedule in draw.sample(pool, min(count // 2, len(pool)))]
        drawn[name] = {schedule: parts[schedule] for schedule in chosen}
    # A loop launches copies of its nodes, so a launch is known by its variants' reason.
    variants = {nodes[name]: tuple(Variant(schedule, name) for schedule in each) for name, each in drawn.items()}
    program = linearise(imported.graph, variants, options)
    launches = {name: launch for launch in program.launches() if (name := launch.kernels[0][0].reason) in drawn}
    binds = [item for item in program.items if isinstance(item, Control) and item.bind]  # of sizes that data decides
    plan = build_plan(replace(program, items=[*binds, *launches.values()], outputs=[]), options)
    kernels_built = [each for name in launches for each in drawn[name].items()]
    for (schedule, parts), found in zip(kernels_built, dispatch_statistics(plan), strict=True):
        if found.spills is None:
            raise click.ClickException("this driver does not report spills")
        yield Sample(layer, schedule, parts, pressure_of(found, options.target.subgroup_size), found.spills)


def fit(samples: list[Sample]) -> dict[str, float]:
    """The factors that give the least estimates in all, with none below the driver's count."""
    names = list(dict.fromkeys(name for sample in samples for name in sample.parts))
    table = np.array([[sample.parts.get(name, 0) for name in names] for sample in samples])
    factors = linprog(table.sum(0), -table, [-sample.pressure for sample in samples]).x
    return dict(zip(names, factors, strict=True))


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("layers", nargs=-1, type=click.Choice(list(LAYERS)))
@click.option("--target", default="auto", help="One whose plans this machine's driver can load.")
@click.option("--precision", "precisions", multiple=True, default=("fp32", "fp16"))
@click.option("--kernel", "kernels", multiple=True, help="Only this family.")
@click.option("--algorithm", "algorithms", multiple=True, help="As for vkplan compile.")
@click.option("-n", "--count", type=click.IntRange(0), default=8, help="Schedules of a node, besides its best guess.")
@click.option("--seed", default=0)
def main(layers, target, precisions, kernels, algorithms, count, seed) -> None:
    families = defaultdict(list)
    for precision in precisions:
        request = Request.checked(target=target, precision=precision, algorithm=algorithms)
        for layer in layers or LAYERS:
            for sample in measure(layer, request, kernels, count, seed):
                families[sample.schedule.kernel].append(sample)
                if sample.spills:
                    counts = f"{sample.pressure:.0f} registers, estimated at {sum(sample.parts.values()):.0f}"
                    click.echo(f"spills: {layer}, {precision}, {sample.schedule}: {counts}")
    for kernel, samples in families.items():
        click.echo(f"{kernel}: {sum(sample.spills > 0 for sample in samples)} of {len(samples)} schedules spill")
        if not samples[0].parts:
            continue
        margins = [sum(sample.parts.values()) - sample.pressure for sample in samples]
        low, middle, high = np.percentile(margins, [0, 50, 100])
        click.echo(f"  estimate less count: from {low:.0f} to {high:.0f}, median {middle:.0f}")
        click.echo("  factors: " + ", ".join(f"{name} {factor:.2f}" for name, factor in fit(samples).items()))
    sys.exit(any(sample.spills for samples in families.values() for sample in samples))


if __name__ == "__main__":
    main()
