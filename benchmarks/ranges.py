"""What a range of shapes costs: a ranged plan's time against a static plan's, and its first run at a new size."""

import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import numpy as np

import vkplan

sys.path.insert(0, str(Path(__file__).parent))

from harness import Row, export_all, median_ms, model_path, processes, record, relative_error


@dataclass(frozen=True)
class Ranged:
    """The dynamic axes of a workload's input. They share one range, and take each new size together."""

    axes: dict[int, str]
    bounds: tuple[int, ...]
    usual: int
    new_sizes: tuple[int, ...]


IMAGE_AXES = {2: "height", 3: "width"}
CASES = {
    "resnet50": Ranged(IMAGE_AXES, (32, 512, 32), 224, (96, 192, 320)),
    "unet": Ranged(IMAGE_AXES, (64, 1024, 16), 512, (208, 400, 640)),
    "bert-base": Ranged({1: "length"}, (1, 512), 128, (7, 77, 384)),
}


def compile_plan(name: str, ranged: bool, options: dict[str, Any]) -> Path:
    case = CASES[name]
    model = model_path(name, case.axes if ranged else None)
    if ranged:
        names = case.axes.values()
        options = options | {"dims": dict.fromkeys(names, case.bounds), "tune_for": dict.fromkeys(names, case.usual)}
    plan = model.with_suffix(".vkplan")
    vkplan.compile(model, **options).save(plan)
    with vkplan.load(plan):  # fills the pipeline cache
        return plan


def measure(name: str, static_plan: Path, ranged_plan: Path, seconds: float) -> Row:
    case = CASES[name]
    x, expected = (np.load(model_path(name).with_name(file)) for file in ("x.npy", "y.npy"))
    row: Row = {"workload": name}
    with vkplan.load(static_plan) as static, vkplan.load(ranged_plan) as ranged:

        def steady_ms(session: Any, value: np.ndarray, seconds: float) -> float:
            return median_ms(lambda: session.run({"x": value}), seconds)

        for kind, session in {"static": static, "ranged": ranged}.items():
            (output,) = session.run({"x": x}).values()
            row |= {f"{kind}_ms": steady_ms(session, x, seconds), f"{kind}_error": relative_error(output, expected)}
        row |= {"ratio": round(row["ranged_ms"] / row["static_ms"], 3), "first_run_extra_ms": {}}
        for size in case.new_sizes:
            resized = np.resize(x, [size if axis in case.axes else extent for axis, extent in enumerate(x.shape)])
            steady_ms(ranged, x, seconds / 4)  # a warm GPU, last used at another size
            start = time.perf_counter()
            ranged.run({"x": resized})
            first_ms = 1e3 * (time.perf_counter() - start)
            row["first_run_extra_ms"][size] = round(first_ms - steady_ms(ranged, resized, seconds / 4), 3)
    return row


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("workloads", nargs=-1, type=click.Choice(list(CASES)))
@click.option("--precision", type=click.Choice(["fp16", "fp32"]), default="fp16")
@click.option("--tune", is_flag=True, help="Tune both plans, one at a time.")
@click.option("-s", "--seconds", default=1.0, help="The length of each timing, and of its warm-up.")
@click.option("-o", "--output", type=click.Path(path_type=Path), default="build/ranges.jsonl", help="Appended to.")
def main(workloads: tuple[str, ...], precision: str, tune: bool, seconds: float, output: Path) -> None:
    names, options = list(workloads or CASES), {"precision": precision, "tune": tune}
    export_all((name, axes) for name in names for axes in ({}, CASES[name].axes))
    with ProcessPoolExecutor(1 if tune else None, processes) as pool:
        plans = {name: [pool.submit(compile_plan, name, ranged, options) for ranged in (False, True)] for name in names}
    for name, (static, ranged) in plans.items():
        try:
            result = measure(name, static.result(), ranged.result(), seconds)
        except Exception as error:  # the other workloads are still worth measuring
            result = {"workload": name, "failed": f"{type(error).__name__}: {error}"}
        record(output, result | options)


if __name__ == "__main__":
    main()
