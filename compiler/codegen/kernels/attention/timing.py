"""Predicts the time of an attention in a core's cycles, fused or not. The weights were fitted to an H200."""

import math
from typing import NamedTuple

from vkplan.compiler.codegen.kernels.attention.problem import Head, Lengths
from vkplan.runtime.format.target import Target
from vkplan.runtime.rounding import ceil_div

CORE_SHARED_BYTES, RESERVED_BYTES = 49 << 10, 1 << 10  # for all the workgroups on a core, and with each
SCHEDULERS, SCHEDULED_THREADS = 4, 32
INTERFERENCE = 0.57  # the share of other workgroups' work that fills no wait
DISPATCH_CYCLES = 5000  # with those that a small kernel takes to fill and to drain
# A core's share of the memory's bytes in a cycle: on a server's card, and about the most that other GPUs are sold with.
SERVER_BYTES, OTHER_BYTES = 15, 8
SCORE_BYTES = 16  # that a score moves without fusion: it is written, read, written as a share, and read again
MEASURING_SLOWNESS = 1.5  # of a short reduction, against a copy


class Work(NamedTuple):
    """Of a workgroup. Times are those of a subgroup that has a scheduler to itself."""

    workgroups: int
    threads: int
    registers: float
    shared_bytes: int
    steps: int
    busy: float  # in a step, issuing its instructions
    waiting: float  # in a step, for its own results and for barriers
    ends: float  # before the first step and after the last


def cycles_of(work: Work, target: Target) -> float:
    by_registers = int(target.core_registers / (work.threads * work.registers))
    resident = max(min(by_registers, CORE_SHARED_BYTES // (work.shared_bytes + RESERVED_BYTES)), 1)
    rounds, rest = divmod(ceil_div(work.workgroups, target.cores), resident)
    return rounds * _together(work, resident) + (_together(work, rest) if rest else 0)


def turns_of(threads: int) -> int:
    """How many subgroups the busiest scheduler has."""
    return ceil_div(threads, SCHEDULED_THREADS * SCHEDULERS)


def _together(work: Work, count: int) -> float:
    """A workgroup's own subgroups keep in step, so only other workgroups can fill its waits."""
    own = turns_of(work.threads)
    alone = work.ends + work.steps * (own * work.busy + work.waiting)
    others = (turns_of(count * work.threads) - own) * work.steps * work.busy
    return math.hypot(alone, others) + INTERFERENCE * others


def unfused_cycles(lengths: Lengths, head: Head, products_per_cycle: float, target: Target) -> float:
    """Of two products and a softmax."""
    each = (head.depth + head.columns) / products_per_cycle + SCORE_BYTES / _bytes_per_cycle(target)
    return 3 * DISPATCH_CYCLES + math.prod(lengths) * each / target.cores


def measuring_cycles(lengths: Lengths, head: Head, target: Target) -> float:
    """Of the dispatches that find the largest key and the largest value."""
    nbytes = lengths.heads * lengths.keys * (head.depth + head.columns) * (2 if head.is_half else 4)
    return 3 * DISPATCH_CYCLES + MEASURING_SLOWNESS * streaming_cycles(nbytes, target)


def streaming_cycles(nbytes: float, target: Target) -> float:
    return nbytes / _bytes_per_cycle(target) / target.cores


def _bytes_per_cycle(target: Target) -> int:
    return SERVER_BYTES if target.matrix_speed > Target.matrix_speed else OTHER_BYTES
