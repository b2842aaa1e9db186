"""What a schedule of strips.comp asks of the device."""

from typing import NamedTuple

from vkplan.compiler.codegen.kernels.contraction import is_lean
from vkplan.compiler.codegen.kernels.cost_model import THREADS_PER_CORE
from vkplan.compiler.codegen.kernels.strips.schedule import THREADS, Strips
from vkplan.compiler.codegen.kernels.strips.stencil import Stencil
from vkplan.compiler.codegen.registers import VECTOR_REGISTERS, Registers, words_read
from vkplan.compiler.codegen.schedule import Sizes
from vkplan.compiler.ir.indexing import capacity, size_of
from vkplan.compiler.ir.rewriting import find
from vkplan.compiler.ir.values import Load
from vkplan.compiler.passes.fusion import cost_of
from vkplan.runtime.format.target import Target
from vkplan.runtime.rounding import ceil_div

ADDRESS_REGISTERS = 20
IN_FLIGHT = 0.7  # of a step's reads, at once
PLACE_INSTRUCTIONS = 60  # to find a thread's strip
LOAD_INSTRUCTIONS = 4  # with its address, its guard and its zeros
# Microseconds, fitted to an H200: for an instruction and a word of each workgroup that a core runs; for an instruction
# and a step of each round of them; and for an instruction's first use.
ISSUE, TRAFFIC, LATENCY, WAIT, COLD_CODE = 0.00017, 0.0018, 0.00039, 0.066, 0.001


class Work(NamedTuple):
    """What a thread does."""

    threads: int  # in all, at the usual sizes
    steps: int
    sums: int
    words: float  # that a step reads
    tap_values: int  # the pixels' elements that one tap takes
    last_words: float  # that the epilogue reads
    step_instructions: float
    other_instructions: float

    @staticmethod
    def of(schedule: Strips, stencil: Stencil, sizes: Sizes) -> "Work":
        place, step, (stage,) = schedule.place(stencil), schedule.step(stencil), stencil.node.stages
        groups, depth = place.group.traversal.width, step.depth.traversal.width
        channels, span, taps = groups * place.column.traversal.width, schedule.span, schedule.taps
        pixels = min((span - 1) * stencil.stride + taps, span * taps)
        words, loads, decoded = 0.0, 0.0, 0
        for load in find(Load, [stage.body]):
            is_pixel, bits = stencil.x in load.variables, load.tensor.stored.bits
            vectors, lanes = (pixels, groups * depth) if is_pixel else (taps * depth, channels)
            if stencil.is_along_memory and is_pixel:
                vectors, lanes = vectors * lanes, 1
            each = max(lanes * bits / 32, 1)
            words, loads = words + vectors * each, loads + vectors * max(each / VECTOR_REGISTERS, 1)
            decoded += vectors * lanes * (bits < 32)
        sums, bodies = span * channels, [store.body for store in stencil.node.stores]
        along = (stencil.groups + stencil.columns or (None,))[-1]
        varying = [load for load in find(Load, bodies) if stencil.x in load.variables]
        return Work(
            threads=sizes(size_of(each.traversal.count for each in place)) * schedule.share,
            steps=capacity(*(each.traversal.count for each in step)) // schedule.share,
            sums=sums,
            words=words,
            tap_values=span * groups * depth,
            last_words=words_read(bodies, along, channels) + (span - 1) * words_read(varying, along, channels),
            step_instructions=sums * taps * depth + decoded + LOAD_INSTRUCTIONS * loads,
            other_instructions=PLACE_INSTRUCTIONS + sums * (cost_of(*bodies) + 2 * schedule.share.bit_length()),
        )

    def registers(self, target: Target) -> Registers:
        """32-bit registers that one invocation keeps live."""
        usual = Registers(
            addresses=ADDRESS_REGISTERS, sums=self.sums, loads=max(IN_FLIGHT * self.words, self.last_words)
        )
        if not is_lean(target):
            return usual
        # A driver with few registers has been seen to keep both the old sums and the new all through a tap.
        return max(usual, Registers(addresses=ADDRESS_REGISTERS, sums=2 * self.sums, pixels=self.tap_values))

    @property
    def code(self) -> float:
        return self.step_instructions + self.other_instructions

    def microseconds(self, target: Target) -> float:
        """Less what no schedule changes."""
        per_core = ceil_div(ceil_div(self.threads, THREADS), target.cores)
        running = min(int(target.core_registers / self.registers(target)), THREADS_PER_CORE)
        rounds = ceil_div(per_core, max(running // THREADS, 1))
        instructions = self.steps * self.step_instructions + self.other_instructions
        return (
            per_core * (ISSUE * instructions + TRAFFIC * self.steps * self.words)
            + rounds * (LATENCY * instructions + WAIT * self.steps)
            + COLD_CODE * self.code
        )
