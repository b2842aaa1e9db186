"""Fit the cost model's weights to this device, by timing many schedules of the workloads' contractions.

It prints a table to replace WEIGHTS in compiler/codegen/kernels/cost_weights.py.
It needs SciPy, and reaches into the compiler.
"""

import json
import random
import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from unittest.mock import patch

import click
import numpy as np
from scipy.optimize import nnls

import vkplan
from vkplan.compiler.codegen.kernels import cost_model
from vkplan.compiler.codegen.selector import candidates, usual_sizes
from vkplan.compiler.codegen.signature import signature_of
from vkplan.compiler.frontend.loading import load_model
from vkplan.compiler.ir.nodes import Contract
from vkplan.compiler.passes.options import Options
from vkplan.compiler.tuning import tuner
from vkplan.compiler.tuning.trials import Trial, run_trials
from vkplan.request.compilation import Request

sys.path.insert(0, str(Path(__file__).parent))

from harness import SUITE, WIDE, export_all, model_path

KERNELS = list(cost_model.WEIGHTS)
Sample = tuple[str, dict[str, float], float]  # kernel, features, microseconds
SHARED_ERROR = 0.8  # an error that all of a node's schedules share does not change their order, so it counts little
# Large tiles hide their reads, so fast schedules say little of them. A target with few registers has no such tiles.
LEAST_WEIGHTS = {"shared reads": 1e-6}


class Described(float):
    """An estimate that remembers what it was made from."""

    kernel: str
    features: dict[str, float]


def described(kernel: str, *problem: object, estimate=cost_model.estimate) -> Described:
    cost = Described(estimate(kernel, *problem))
    cost.kernel, cost.features = kernel, cost_model.features(*problem)
    return cost


def contractions(model: Path, precision: str, target: vkplan.Target) -> Iterator[tuple[Contract, Options]]:
    request = Request.checked(precision=precision, target=target)
    request.compile_imported(imported := request.imported(load_model(model)))
    nodes = {
        signature_of(node, exact=False): node for node in imported.graph.primitives() if isinstance(node, Contract)
    }
    return ((node, request.options) for node in nodes.values())


def measure(node: Contract, options: Options, count: int) -> list[Sample]:
    """Half are the present best guesses, and half are drawn from those not far behind."""
    with patch.object(cost_model, "estimate", described):
        ranked = [each for each in candidates(node, options, usual_sizes(node, options)) if type(each[0]) is Described]
    if not ranked:
        return []
    costs, chosen = {schedule: cost for cost, schedule in ranked}, tuner.shortlist(ranked, count // 2)
    rest = [schedule for cost, schedule in ranked if cost < 1.7 * ranked[0][0] and schedule not in chosen]
    chosen += random.Random(0).sample(rest, min(count // 2, len(rest)))
    times = run_trials([Trial(node, schedule, chosen[0]) for schedule in chosen], options)
    timed = ((costs[schedule], time) for schedule, time in zip(chosen, times, strict=True) if np.isfinite(time))
    return [(cost.kernel, cost.features, 1e6 * time) for cost, time in timed]


def fit(nodes: list[list[Sample]]) -> dict[str, dict[str, float]]:
    """Weights by kernel and feature, none negative. Errors are relative, and count most among the fast schedules."""
    rows, targets = [], []
    for samples in filter(None, nodes):
        amounts = [np.outer([k == kernel for k in KERNELS], [*f.values()]) for kernel, f, _ in samples]
        table = np.array([[*each.ravel(), time] for each, (_, _, time) in zip(amounts, samples, strict=True)])
        weight = table[:, -1].min() / table[:, -1] ** 2
        table = (table - SHARED_ERROR * np.average(table, 0, weight**2)) * weight[:, None]
        rows.append(table[:, :-1])
        targets.append(table[:, -1])
    matrix = np.vstack(rows)
    scale = np.linalg.norm(matrix, axis=0) + 1e-9
    names = next(features for samples in nodes for _, features, _ in samples)
    least = np.tile([LEAST_WEIGHTS.get(name, 0) for name in names], len(KERNELS))
    weights = least + nnls(matrix / scale, np.concatenate(targets) - matrix @ least)[0] / scale
    return {
        kernel: {name: float(f"{weight:.3g}") for name, weight in zip(names, row, strict=True) if weight}
        for kernel, row in zip(KERNELS, weights.reshape(len(KERNELS), -1), strict=True)
    }


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("models", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("-n", "--count", type=click.IntRange(2), default=32, help="Schedules to time for each contraction.")
def main(models: tuple[Path, ...], count: int) -> None:
    if not models:
        export_all((name, {}) for name in SUITE + WIDE)
    device = vkplan.devices()[0]
    click.echo(f"Timing on {device.name}", err=True)
    paths = models or [model_path(name) for name in SUITE + WIDE]
    ways = list(product(["fp16", "fp32"], [device, replace(device, fragments=())]))
    work = (each for path in paths for way in ways for each in contractions(path, *way))
    weights = fit([measure(node, options, count) for node, options in work])
    click.echo(json.dumps(weights, indent=4))


if __name__ == "__main__":
    main()
