"""Predicts the time of a tiled contraction, so that a schedule can be chosen without a device."""

import math
import operator
from typing import NamedTuple

from vkplan.compiler.codegen.kernels.contraction import Tile
from vkplan.runtime.target import Target

REGISTERS_PER_CORE = 1 << 16
THREADS_PER_CORE = 2048
SHARED_PER_CORE = 4.5  # times a workgroup's limit


class Work(NamedTuple):
    """What a workgroup does. The last five are for each step along K, and count elements."""

    tile: Tile
    tiles: int
    splits: int
    steps: int
    registers: float  # of a thread
    products: int
    staged: int  # through shared memory
    shared_reads: int
    weights: int  # read straight from memory
    waits: int  # for a barrier or for memory


WEIGHTS = {
    "matrix": (1500, 350, 60, 4, 10, 6, 6, 200, 2, 1500, 5, 1 / 1500, 1 / 20, 1 / 64, 1 / 30, 1 / 8, 1 / 8, 20),
    "halo": (1500, 350, 150, 4, 10, 6, 6, 200, 2, 1500, 5, 1 / 1500, 1 / 20, 1 / 64, 1 / 30, 1 / 8, 1 / 8, 20),
    "tiled": (1500, 350, 60, 48, 10, 1, 0, 200, 2, 1500, 5, 1 / 110, 1 / 10, 1 / 300, 0, 1 / 8, 1 / 8, 20),
}


def features(work: Work, target: Target) -> tuple[float, ...]:
    """A core runs its workgroups in rounds. Each round pays one workgroup's latency, and each workgroup its load."""
    tile, steps = work.tile, work.steps
    per_core = -(-work.tiles * work.splits // target.cores)
    by_registers = REGISTERS_PER_CORE / (tile.threads * work.registers)
    by_shared = SHARED_PER_CORE * target.max_shared_bytes / tile.shared_bytes
    resident = max(math.floor(min(THREADS_PER_CORE / tile.threads, by_registers, by_shared)), 1)
    rounds = 1 if per_core <= resident else per_core / resident + 0.3
    outputs, is_split = tile.m * tile.n, work.splits > 1
    each = rounds * steps / tile.threads
    return (
        rounds,
        rounds * steps,
        rounds * steps * work.waits,
        each * work.products / 32,
        each * work.staged,
        each * work.shared_reads / 4,
        each * work.weights / 4,
        rounds * tile.m / tile.pass_rows,
        rounds * outputs * tile.groups_k / tile.threads,
        rounds * is_split,
        is_split * outputs * work.splits / tile.threads,
        per_core * steps * work.products,
        per_core * steps * work.staged,
        per_core * steps * work.shared_reads,
        per_core * steps * work.weights,
        per_core * outputs * tile.groups_k,
        per_core * outputs * is_split,
        per_core * tile.threads / 32,
    )


def estimate(kernel: str, work: Work, target: Target) -> float:
    return sum(map(operator.mul, WEIGHTS[kernel], features(work, target)))
