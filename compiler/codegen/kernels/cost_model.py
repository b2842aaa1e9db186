"""Predicts the time of a tiled contraction, so that a schedule can be chosen without a device."""

import math
import operator
from collections.abc import Iterator
from typing import NamedTuple

from vkplan.compiler.codegen.kernels.contraction import Tile
from vkplan.compiler.codegen.kernels.cost_weights import WEIGHTS
from vkplan.compiler.codegen.schedule import Candidate, Schedule
from vkplan.runtime.format.target import WORKGROUP_FENCES, Target
from vkplan.runtime.rounding import ceil_div

THREADS_PER_CORE = 2048
SHARED_PER_CORE = 4.5  # times a workgroup's limit, as the kernels without tensor cores are fitted
LANES_PER_CORE = 128  # threads that issue together, on all its schedulers
EASY_VECTORS = 8  # that a thread can stage in a step before its registers run short
# A run's first use of a kernel waits 0.007 µs for each instruction, and about half are first uses. Trials hide this.
COLD_CODE_MICROSECONDS = 0.003
INSTRUCTION_MICROSECONDS = 6e-6  # of a core, for one instruction of one thread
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
    manner: str = ""  # of the kernel's loop, if that has weights of its own
    shared_per_core: float = SHARED_PER_CORE
    finishing: int = 0  # the epilogue's arithmetic for an element
    held: float = 0  # words that it reads for a vector
    is_ragged: bool = False  # some threads stage one vector fewer than others
    repeated: int = 0  # of the weights, those that another subgroup has just read
    ahead: int = 1  # steps whose loads are in flight
    carries: bool = True  # loads from step to step. If not, the last step loads its operands again
    converting: float = 0  # instructions of all its threads in a step, to make factors of bytes from what they read


def with_splits(schedule: Schedule, work: Work, tiles: int, most_tiles: int, target: Target) -> Iterator[Candidate]:
    """The schedule with K cut between each number of workgroups, for outputs with too few tiles to fill the device."""
    tile = work.tile
    if work.registers > target.registers_each(tile.threads):
        return
    room = min(MAX_PARTIAL_BYTES, target.max_binding_bytes) // (4 * tile.m * tile.n * max(most_tiles, 1))
    can_split = WORKGROUP_FENCES in target.features and target.max_storage_buffers >= 16
    most = min(work.steps, 4 * target.cores // tiles, room) if can_split else 1
    kernel = f"{schedule.kernel} {work.manner}".rstrip()
    yield estimate(kernel, work, tiles, 1, target), schedule
    for splits in SPLITS:
        if splits <= most:
            cost = estimate(kernel, work, tiles, splits, target)
            yield cost, schedule.changed(splits=splits)


def features(work: Work, tiles: int, splits: int, target: Target) -> dict[str, float]:
    """A core runs its workgroups in rounds. Each round pays one workgroup's latency, and each workgroup its load."""
    tile, steps = work.tile, ceil_div(work.steps, splits)
    per_core = ceil_div(tiles * splits, target.cores)
    by_registers = target.core_registers / (tile.threads * work.registers)
    by_shared = work.shared_per_core * target.max_shared_bytes / tile.shared_bytes
    resident = max(math.floor(min(THREADS_PER_CORE / tile.threads, by_registers, by_shared)), 1)
    rounds = 1 if per_core <= resident else per_core / resident + 0.3
    whole_rounds = ceil_div(per_core, resident)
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
        "own traffic": core_steps * (work.staged + work.weights - work.repeated),
        "traffic again": per_core * (work.staged + work.weights) * (not work.carries),
        "thread's carried weights": thread_steps * work.weights * (work.carries and work.ahead == 1),
        "passes": rounds * tile.m / tile.pass_rows,
        "thread's finishing": rounds * outputs / tile.threads * work.finishing,
        "finishing": per_core * outputs * work.finishing,
        "epilogue's reads": per_core * outputs * work.held,
        "steps of whole rounds": whole_rounds * steps,
        "products of whole rounds": whole_rounds * min(per_core, resident) * steps * work.products,
        "ragged staging": core_steps * tile.threads * work.is_ragged,
    }


def estimate(kernel: str, work: Work, tiles: int, splits: int, target: Target) -> float:
    if target.kind == "software":
        return _software_estimate(work, tiles, splits)
    amounts, weights = features(work, tiles, splits, target), WEIGHTS[kernel]
    total: float = sum(map(operator.mul, weights.values(), map(amounts.__getitem__, weights)))
    converting = work.converting * ceil_div(work.steps, splits) * ceil_div(tiles * splits, target.cores)
    return total + COLD_CODE_MICROSECONDS * work.code + INSTRUCTION_MICROSECONDS * converting


def _software_estimate(work: Work, tiles: int, splits: int) -> float:
    """A software driver takes far longer to compile an unrolled step than to run it a few times."""
    tile, step = work.tile, work.products / 8 + 4 * work.staged + work.weights
    code = step / tile.threads + 4 * tile.groups_k + 50 * (splits > 1)
    return code * 1e6 + tiles * (work.steps * step + 8 * splits * tile.m * tile.n * tile.groups_k)
