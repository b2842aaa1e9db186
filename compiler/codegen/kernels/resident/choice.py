"""Which convolutions go to resident.comp, and the schedules that are worth trying."""

import itertools
from collections.abc import Iterator

from vkplan.compiler.codegen.kernels.contraction import held_words
from vkplan.compiler.codegen.kernels.fragment_registers import Shares, operand_words
from vkplan.compiler.codegen.kernels.quads import FRAGMENT
from vkplan.compiler.codegen.kernels.resident.blocks import QUAD, Blocks
from vkplan.compiler.codegen.kernels.resident.schedule import THREADS, Resident
from vkplan.compiler.codegen.kernels.tensor_cores import HALVES
from vkplan.compiler.codegen.kernels.windows import moves
from vkplan.compiler.codegen.registers import Registers, words_read
from vkplan.compiler.codegen.schedule import Candidate, Sizes
from vkplan.compiler.ir.indexing import capacity, extents
from vkplan.compiler.ir.nodes import Contract
from vkplan.compiler.ir.rewriting import find
from vkplan.compiler.ir.values import Load
from vkplan.compiler.passes.options import Options
from vkplan.runtime.format.target import Target
from vkplan.runtime.rounding import ceil_div

NEEDS = "it needs fp16 operands, a 2-D window, and matrices whose rows lie in quads"
ADDRESS_REGISTERS = 24
MAX_LINES = 8
MAX_TAPS = 9
PIXELS_PER_CORE = 300  # of all the groups. With fewer, only groups that are joined gain on the tiled kernels
IN_FLIGHT = 0.75  # of the pixels, at once
TAP, LATENCY = 0.3, 3  # in the time of a line: to read a tap's weights, and to wait for a round's reads


def is_preferred(node: Contract, target: Target) -> bool:
    """For a small window over one fragment of channels. This can be asked before tensors have layouts."""
    if (blocks := Blocks.of(node, target)) is None or blocks.deep > 1 or blocks.window.taps > MAX_TAPS:
        return False
    sums_taps = moves(node.k[-1], node)
    # A first layer's channels are a row of taps, from `fold_taps`. So are a depthwise one's, which strips.comp suits.
    if sums_taps == bool(node.batch):
        return False
    return blocks.joined > 1 or capacity(*extents(node.batch + node.m)) >= PIXELS_PER_CORE * target.cores


def registers_of(schedule: Resident, blocks: Blocks, target: Target) -> Registers:
    """32-bit registers that one invocation keeps live. Sums take the place of the pixels that they are made from."""
    (y, x), node, shares = blocks.window.slides, blocks.node, Shares.of(target)
    vectors = (y.stride * (schedule.lines - 1) + y.taps) * (x.stride + x.taps) * blocks.deep
    pixels = IN_FLIGHT * vectors * operand_words(node.left, node.k) * QUAD / HALVES
    weights = shares.right * blocks.window.taps * blocks.deep * schedule.fragments_n
    sums = shares.sums * schedule.lines * schedule.fragments_n
    varying = [load for load in find(Load, [store.body for store in node.stores]) if y.axis in load.variables]
    run = QUAD * schedule.fragments_n
    held = held_words(node, run, target) + (2 * schedule.lines - 1) * words_read(varying, node.n[0], run)
    return max(
        Registers(addresses=ADDRESS_REGISTERS, weights=weights, pixels=max(pixels + sums / schedule.lines, sums)),
        Registers(addresses=ADDRESS_REGISTERS, sums=sums, held=held),
    )


def candidates(node: Contract, options: Options, sizes: Sizes) -> Iterator[Candidate]:
    target, blocks = options.target, Blocks.of(node, options.target)
    assert blocks
    y = blocks.window.y
    most_lines = min(max(ceil_div(capacity(y.length), y.dilation), 1), MAX_LINES)
    for each in itertools.product(range(1, most_lines + 1), (1, 2) if blocks.fan_out > FRAGMENT.n else (1,)):
        schedule = Resident(*each)
        if (registers := registers_of(schedule, blocks, target)) <= target.registers_each(THREADS):
            per_core = ceil_div(sizes(schedule.workgroups(blocks)), target.cores)
            rounds = ceil_div(per_core, int(target.core_registers / registers) // THREADS)
            work = (schedule.lines + TAP * blocks.window.taps) * (1 + schedule.fragments_n) / 2
            yield per_core * work + rounds * (work + LATENCY), schedule
