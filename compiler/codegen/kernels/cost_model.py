"""Predicts the time of a tiled contraction, so that a schedule can be chosen without a device."""

import math
import operator
from collections.abc import Iterator
from typing import NamedTuple

from vkplan.compiler.codegen.kernels.contraction import Tile
from vkplan.compiler.codegen.schedule import Candidate, Schedule
from vkplan.runtime.format.target import WORKGROUP_FENCES, Target
from vkplan.runtime.rounding import ceil_div

THREADS_PER_CORE = 2048
SHARED_PER_CORE = 4.5  # times a workgroup's limit
LANES_PER_CORE = 128  # threads that issue together, on all its schedulers
EASY_VECTORS = 8  # that a thread can stage in a step before its registers run short
# A run's first use of a kernel waits 0.007 µs for each instruction, and about half are first uses. Trials hide this.
COLD_CODE_MICROSECONDS = 0.003
MAX_PARTIAL_BYTES = 1 << 26
SPLITS = (2, 3, 4, 6, 8, 12, 16)


class Work(NamedTuple):
    """What a workgroup does. From `products` to `weights`, each is for one step along K, and counts elements."""

    tile: Tile
    steps: int
    registers: float  # of a thread
    products: int
    staged: int  # through shared memory
    gathered: int  # of those, read one at a time
    shared_reads: int
    weights: int  # read straight from memory
    code: int = 0  # instructions of a thread's main loop, where those are many


KERNELS = ("matrix", "halo", "tiled", "halves", "winograd")
# Microseconds for each of the `features`, in their order, by kernel. benchmarks/fit_costs.py fits them.
WEIGHTS: dict[str, tuple[float, ...]] = {
    "launch": (4.35, 4.12, 4.03, 3.99, 3.19),
    "steps in turn": (0.045, 0.306, 0.034, 0.0399, 0.0567),
    "products in turn": (0, 0, 5.97e-07, 1.32e-06, 0),
    "thread's products": (2.17e-05, 4.08e-06, 0, 0, 0.000401),
    "thread's staging": (0.000153, 0.00392, 7.47e-05, 0.000617, 0),
    "thread's gathers": (0.00868, 0, 0.0171, 0, 0),
    "thread's outputs": (0.00253, 0.00236, 0.000537, 0.0134, 0),
    "fences": (0.87, 0.618, 0.514, 0.496, 0.63),
    "thread's partial sums": (0.00315, 0.00617, 0, 0.00475, 0.00479),
    "products": (1.8e-07, 4.1e-07, 4.69e-06, 5.15e-06, 1.23e-06),
    "idle schedulers": (8.33e-07, 3.65e-07, 0, 0, 0),
    "staging": (3.26e-06, 5.17e-06, 0, 1.87e-06, 4.98e-05),
    "staged rows": (0.000669, 0.000192, 0.000539, 0.000472, 0.000331),
    "crowded staging": (0.000316, 0.000706, 0, 0, 0),
    "gathers": (0, 0, 0, 2.37e-05, 5.16e-05),
    "shared reads": (7.33e-06, 2.69e-06, 1e-06, 1e-06, 1e-06),
    "spills": (8.75e-06, 0.000194, 0, 2.6e-05, 6.56e-05),
    "sums": (0.000116, 9.04e-05, 7.81e-05, 0.000108, 0.00012),
    "stored rows": (0, 0.00146, 0.000953, 0, 0.00256),
    "partial sums": (0.000158, 0.000164, 0.000305, 0.000182, 0.000135),
    "cache traffic": (1.15e-05, 4.3e-06, 3.5e-05, 2.25e-05, 1.44e-07),
}
_COLUMNS = dict(zip(KERNELS, zip(*WEIGHTS.values(), strict=True), strict=True))


def with_splits(schedule: Schedule, work: Work, tiles: int, most_tiles: int, target: Target) -> Iterator[Candidate]:
    """The schedule with K cut between each number of workgroups, for outputs with too few tiles to fill the device."""
    tile = work.tile
    if work.registers > target.registers_each(tile.threads):
        return
    room = min(MAX_PARTIAL_BYTES, target.max_binding_bytes) // (4 * tile.m * tile.n * max(most_tiles, 1))
    can_split = WORKGROUP_FENCES in target.features and target.max_storage_buffers >= 16
    most = min(work.steps, 4 * target.cores // tiles, room) if can_split else 1
    yield estimate(schedule.kernel, work, tiles, 1, target), schedule
    for splits in SPLITS:
        if splits <= most:
            cost = estimate(schedule.kernel, work, tiles, splits, target)
            yield cost, type(schedule)(**vars(schedule) | {"splits": splits})


def features(work: Work, tiles: int, splits: int, target: Target) -> dict[str, float]:
    """A core runs its workgroups in rounds. Each round pays one workgroup's latency, and each workgroup its load."""
    tile, steps = work.tile, ceil_div(work.steps, splits)
    per_core = ceil_div(tiles * splits, target.cores)
    by_registers = target.core_registers / (tile.threads * work.registers)
    by_shared = SHARED_PER_CORE * target.max_shared_bytes / tile.shared_bytes
    resident = max(math.floor(min(THREADS_PER_CORE / tile.threads, by_registers, by_shared)), 1)
    rounds = 1 if per_core <= resident else per_core / resident + 0.3
    outputs, is_split, running = tile.m * tile.n, splits > 1, tile.threads * min(per_core, resident)
    thread_steps, core_steps = rounds * steps / tile.threads, per_core * steps
    return {
        "launch": 1,
        "steps in turn": rounds * steps,
        "products in turn": rounds * steps * work.products,
        "thread's products": thread_steps * work.products,
        "thread's staging": thread_steps * work.staged,
        "thread's gathers": thread_steps * work.gathered,
        "thread's outputs": rounds * outputs / tile.threads,
        "fences": rounds * is_split,
        "thread's partial sums": is_split * outputs * splits / tile.threads,
        "products": core_steps * work.products,
        "idle schedulers": core_steps * work.products * (-running % LANES_PER_CORE) / running,
        "staging": core_steps * work.staged,
        "staged rows": core_steps * work.staged / tile.k,
        "crowded staging": core_steps * max(work.staged / 8 - EASY_VECTORS * tile.threads, 0),
        "gathers": core_steps * work.gathered,
        "shared reads": core_steps * work.shared_reads,
        "spills": core_steps * tile.threads * max(work.registers - 0.9 * target.registers_each(tile.threads), 0),
        "sums": per_core * outputs * tile.groups_k,
        "stored rows": per_core * tile.m,
        "partial sums": per_core * outputs * is_split,
        "cache traffic": tiles * splits * steps * (work.staged + work.weights) / target.cores,
    }


def estimate(kernel: str, work: Work, tiles: int, splits: int, target: Target) -> float:
    if target.kind == "software":
        return _software_estimate(work, tiles, splits)
    total: float = sum(map(operator.mul, _COLUMNS[kernel], features(work, tiles, splits, target).values()))
    return total + COLD_CODE_MICROSECONDS * work.code


def _software_estimate(work: Work, tiles: int, splits: int) -> float:
    """A software driver takes far longer to compile an unrolled step than to run it a few times."""
    tile, step = work.tile, work.products / 8 + 4 * work.staged + work.weights
    code = step / tile.threads + 4 * tile.groups_k + 50 * (splits > 1)
    return code * 1e6 + tiles * (work.steps * step + 8 * splits * tile.m * tile.n * tile.groups_k)
