"""The schedules of reduce.comp for a node, and their prices."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from vkplan.compiler.codegen.kernels.elementwise import vector_width
from vkplan.compiler.codegen.kernels.reduce import MAX_UNROLL, Rows, as_reduce, traversals, vector_axis
from vkplan.compiler.codegen.kernels.reduce_registers import MAX_HELD_STEPS, RowLoop
from vkplan.compiler.codegen.registers import VECTOR_BITS
from vkplan.compiler.codegen.schedule import Candidate, Sizes, powers_of_two
from vkplan.compiler.codegen.traversal import TEXEL, largest_load, stride_along, texel_axis
from vkplan.compiler.ir.expr import Expr
from vkplan.compiler.ir.indexing import capacity, ceil_div, extent
from vkplan.compiler.ir.nodes import Contract, Reduce
from vkplan.compiler.ir.regridding import digit_pair
from vkplan.compiler.passes.options import Options
from vkplan.runtime.format.target import Target

MAX_STEPS = 1 << 13  # of one thread; a longer loop is slow, and some drivers cut it short
VERY_LONG = 1 << 12  # vectors of a row, beyond which the largest workgroups may pay
ROOMY_STEPS = 8  # a thread that keeps more leaves too few others on its core to hide its waits
RESIDENT_THREADS = 1536  # on one core


class _Work(NamedTuple):
    node: Reduce
    rows: int
    length: int  # vectors of a row
    along_row: bool  # whether a vector lies within one
    pieces: int  # in which a vector is read or written


def candidates(original: Reduce | Contract, options: Options, sizes: Sizes) -> Iterator[Candidate]:
    node, target = as_reduce(original), options.target
    widest = vector_width(node, axis := vector_axis(node))
    narrowest = 1 if texel_axis(node) is None else TEXEL
    while widest > narrowest and RowLoop.of(node, axis, widest, target).registers(0, MAX_HELD_STEPS) > target.registers:
        widest //= 2
    whole = _whole_width(node, axis, widest)
    for width in powers_of_two(max(min(widest // 2, whole), narrowest), widest):
        outer, inner = traversals(node, width)
        loop, longest = RowLoop.of(node, axis, width, target), capacity(inner.count)
        work = _Work(node, sizes(outer.count), sizes(inner.count), axis in node.row, max(width // whole, 1))
        most_threads = min(1024 if longest > VERY_LONG else 512, target.max_invocations)
        for threads in powers_of_two(min(128, target.max_invocations), most_threads):
            for share in powers_of_two(min(longest // MAX_STEPS, threads), min(threads, max(2 * longest - 1, 1))):
                schedule = Rows(width, share, threads)
                if schedule.shared_bytes(node, outer) <= target.max_shared_bytes:
                    keeps = loop.keeps(ceil_div(inner.count, share), target.registers_each(threads))
                    yield _estimate(schedule, work, keeps, target), schedule


def _whole_width(node: Reduce, axis: Expr | None, widest: int) -> int:
    """The widest vector that a normalisation reads and writes in one piece: of 16 bytes, and within a group."""
    if axis is None or not node.row_stores:
        return widest
    accesses = [(load.args, load.tensor) for load in node.loads] + [(x.index, x.target) for x in node.row_stores]
    bits = [value.stored.bits for index, value in accesses if stride_along(index, value, axis) == 1]
    width, load = min(widest, VECTOR_BITS // max(bits, default=8)), largest_load(node.operands())
    if load is not None and load.args and axis in node.row and isinstance(size := extent(axis), int):
        is_grouped = digit_pair(load.args[load.tensor.stored.inner], (*node.axes, axis))
        return math.gcd(width, size) if is_grouped else width
    return width


def _estimate(schedule: Rows, work: _Work, keeps: bool, target: Target) -> float:
    node, rows, length, along_row, pieces = work
    share, threads, lanes = schedule.share, schedule.threads, 1 if along_row else schedule.width
    passes = len(node.stages) + bool(node.row_stores)
    steps = ceil_div(length, share) * passes
    gap = 1 if along_row else threads // share
    levels = [gap << level for level in range(int(math.log2(share)))]
    exchanges = sum(distance >= schedule.subgroup_size(node, target) for distance in levels) * len(node.stages)
    shuffles = len(levels) * len(node.stages) - exchanges
    if schedule.tabulates(node, lanes):
        exchanges, shuffles = 2 * len(node.stages), 0
    # Neighbouring threads that read neighbouring vectors share a memory transaction. Several passes need longer ones.
    neighbours = (threads if share >= length else share) if along_row else threads // share
    transactions = max((16 if passes == 1 else 32) / (neighbours * schedule.width), 1)
    instructions = 40 + steps * (10 * transactions + 4 * schedule.width) + (2 * shuffles + 5 * exchanges) * lanes
    latency = 900 + steps * (40 if steps <= MAX_UNROLL else 120) + 30 * shuffles + 90 * exchanges + instructions * 2
    replays = steps * 10 * transactions * (pieces**2 - 1)  # each piece touches the memory of them all
    per_core = ceil_div(max(ceil_div(rows * share, threads), 1), target.cores) * threads
    crowding = 1.6 if keeps and steps > ROOMY_STEPS * passes and per_core > threads else 1
    cycles = latency * ceil_div(per_core, RESIDENT_THREADS) + per_core / 128 * (instructions + replays) * crowding
    # What is not kept is read again, and the more of it there is, the less is still in the cache.
    return cycles if keeps or passes == 1 else cycles * (1.5 + ceil_div(length, share) / 16)
