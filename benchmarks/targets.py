"""Time on the device, and error, of plans for other targets than this device's own.

That shows what a target's limits cost here. It does not show the speed of that target's own GPUs.
"""

import sys
from dataclasses import replace
from itertools import product
from pathlib import Path

import click
import numpy as np

import vkplan

sys.path.insert(0, str(Path(__file__).parent))

from harness import SUITE, export_all, model_path, processes, record, relative_error

WITHOUT_TENSOR_CORES = "without tensor cores"  # this device, with its cooperative matrices withheld
WAYS = (("auto", "fp16"), (WITHOUT_TENSOR_CORES, "fp16"), ("auto", "fp32"), ("portable", "fp32"))


def plan_path(name: str, target: str, precision: str) -> Path:
    return model_path(name).with_name(f"{target} {precision}.vkplan")


def prepare(name: str, way: tuple[str, str]) -> None:
    """Loading the plan once fills the cache of pipelines."""
    target, precision = way
    chosen = replace(vkplan.devices()[0], fragments=()) if target == WITHOUT_TENSOR_CORES else target
    plan = vkplan.compile(model_path(name), target=chosen, precision=precision)
    plan.save(plan_path(name, *way))
    vkplan.load(plan).close()


def measure(name: str, way: tuple[str, str], results: Path) -> None:
    x, expected = (np.load(model_path(name).with_name(file)) for file in ("x.npy", "y.npy"))
    with vkplan.load(plan_path(name, *way)) as session:
        (y,) = session.run({"x": x}).values()
        milliseconds = round(1e3 * session.profile({"x": x}, runs=5).device, 3)
    row = {"workload": name, "target": way[0], "precision": way[1], "device_ms": milliseconds}
    record(results, row | {"error": relative_error(y, expected)})


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice(SUITE))
@click.option("--preset", "presets", multiple=True, help="Also this one. The device must be able to load it.")
@click.option("-o", "--results", type=click.Path(path_type=Path), default="build/targets.jsonl")
def main(names: tuple[str, ...], presets: tuple[str, ...], results: Path) -> None:
    export_all((name, {}) for name in names or SUITE)
    jobs = list(product(names or SUITE, [*WAYS, *product(presets, ["fp16", "fp32"])]))
    with processes.Pool() as pool:
        pool.starmap(prepare, jobs, chunksize=1)
    for job in jobs:
        measure(*job, results)


if __name__ == "__main__":
    main()
