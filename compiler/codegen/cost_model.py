"""Predicts the time of a tiled contraction, so that a schedule can be chosen without a device."""

import math
import operator
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from vkplan.compiler.codegen.kernels.contraction import Tile
from vkplan.compiler.codegen.schedule import Candidate, Schedule
from vkplan.runtime.target import Target

REGISTERS_PER_CORE = 1 << 16
THREADS_PER_CORE = 2048
SHARED_PER_CORE = 4.5  # times a workgroup's limit


MAX_REGISTERS = 250
MAX_PARTIAL_BYTES = 1 << 26
SPLITS = (1, 2, 3, 4, 6, 8, 12, 16)


class Work(NamedTuple):
    """What a workgroup does. The last six are for each step along K, and count elements."""

    tile: Tile
    steps: int
    registers: float  # of a thread
    products: int
    staged: int  # through shared memory
    gathered: int  # of those, read one at a time
    shared_reads: int
    weights: int  # read straight from memory
    waits: int  # for a barrier or for memory


# Microseconds for each of the `features`.
WEIGHTS = {
    "matrix": (
        4.76, 0, 0.114, 0, 0, 0.00458, 0.0129, 0, 0.00524, 0, 0.00109, 0.0252, 2.62, 0.0132, 6.92e-07, 2.65e-05,
        1.12e-05, 2.68e-06, 2.14e-05, 9.71e-05, 5.17e-05, 0,
    ),
    "halo": (
        5.46, 0, 0.013, 0, 0, 0.0072, 0, 0, 0.00699, 0, 0, 0.0341, 2.43, 0.0126, 5.87e-07, 0.000112, 0,
        4.16e-06, 6.52e-06, 4.41e-05, 9.3e-05, 0,
    ),
    "tiled": (
        5.91, 0, 0.033, 0, 0.000198, 0.00535, 0, 0, 0, 0, 0, 0.0514, 1.38, 0.00892, 4.15e-06, 6.79e-05,
        1.51e-05, 4.13e-06, 0, 6.19e-05, 0.000389, 0,
    ),
}  # fmt: skip


def with_splits(schedule: Schedule, work: Work, tiles: int, most_tiles: int, target: Target) -> Iterator[Candidate]:
    """The schedule with K cut between each number of workgroups, for outputs with too few tiles to fill the device."""
    tile = work.tile
    if work.registers > min(MAX_REGISTERS, 1.1 * REGISTERS_PER_CORE / tile.threads):  # it would spill
        return
    room = min(MAX_PARTIAL_BYTES, target.max_binding_bytes) // (4 * tile.m * tile.n * max(most_tiles, 1))
    most = min(work.steps, 4 * target.cores // tiles, room) if target.max_storage_buffers >= 16 else 1
    for splits in SPLITS:
        if splits <= max(most, 1):
            cost = estimate(schedule.kernel, work, tiles, splits, target)
            yield cost, schedule if splits == 1 else replace(schedule, splits=splits)  # type: ignore[call-arg]


def features(work: Work, tiles: int, splits: int, target: Target) -> tuple[float, ...]:
    """A core runs its workgroups in rounds. Each round pays one workgroup's latency, and each workgroup its load."""
    tile, steps = work.tile, -(-work.steps // splits)
    per_core = -(-tiles * splits // target.cores)
    by_registers = REGISTERS_PER_CORE / (tile.threads * work.registers)
    by_shared = SHARED_PER_CORE * target.max_shared_bytes / tile.shared_bytes
    resident = max(math.floor(min(THREADS_PER_CORE / tile.threads, by_registers, by_shared)), 1)
    rounds = 1 if per_core <= resident else per_core / resident + 0.3
    outputs, is_split, each = tile.m * tile.n, splits > 1, rounds * steps / tile.threads
    return (
        1,
        rounds,
        rounds * steps,
        rounds * steps * work.waits,
        each * work.products,
        each * work.staged,
        each * work.gathered,
        each * work.shared_reads,
        each * work.weights,
        rounds * tile.m / tile.pass_rows,
        rounds * outputs * tile.groups_k / tile.threads,
        rounds * outputs / tile.threads,
        rounds * is_split,
        is_split * outputs * splits / tile.threads,
        per_core * steps * work.products,
        per_core * steps * work.staged,
        per_core * steps * work.gathered,
        per_core * steps * work.shared_reads,
        per_core * steps * work.weights,
        per_core * outputs * tile.groups_k,
        per_core * outputs * is_split,
        per_core * tile.threads,
    )


def estimate(kernel: str, work: Work, tiles: int, splits: int, target: Target) -> float:
    if target.kind == "software":
        return _software_estimate(work, tiles, splits)
    total: float = sum(map(operator.mul, WEIGHTS[kernel], features(work, tiles, splits, target)))
    return total


def _software_estimate(work: Work, tiles: int, splits: int) -> float:
    """A software driver takes far longer to compile an unrolled step than to run it a few times."""
    tile, step = work.tile, work.products / 8 + 4 * work.staged + work.weights
    code = step / tile.threads + 4 * tile.groups_k + 50 * (splits > 1)
    return code * 1e6 + tiles * (work.steps * step + 8 * splits * tile.m * tile.n * tile.groups_k)
