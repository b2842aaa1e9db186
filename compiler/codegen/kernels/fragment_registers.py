"""What an invocation's part of a fragment takes in 32-bit registers."""

from typing import NamedTuple

from vkplan.compiler.codegen.accessors import KernelBuilder
from vkplan.compiler.codegen.kernels.contraction import MAX_BATCH
from vkplan.compiler.codegen.kernels.tensor_cores import HALVES, fragment_of
from vkplan.compiler.codegen.registers import VECTOR_REGISTERS, Registers, words_read
from vkplan.compiler.codegen.traversal import is_contiguous
from vkplan.compiler.ir.expr import Expr
from vkplan.compiler.ir.indexing import Index
from vkplan.runtime.format.target import Target

HALVES_PER_REGISTER = 2
STAGED_REGISTERS = VECTOR_REGISTERS + 2  # for a vector on its way to shared memory, its address and its guard
EPILOGUE_REGISTERS = 12  # for the vector of sums that is being finished, and its place


class Shares(NamedTuple):
    """Registers for one fragment of each kind."""

    left: int
    right: int
    sums: int

    @staticmethod
    def of(target: Target) -> "Shares":
        (m, n, k), lanes, copies = fragment_of(target), target.subgroup_size, target.factor_copies
        halves = HALVES_PER_REGISTER * lanes
        return Shares(left=m * k * copies // halves, right=k * n * copies // halves, sums=m * n // lanes)

    @property
    def are_wide(self) -> bool:
        """Whether a factor's share is too wide for one load. Its parts and their addresses then take registers."""
        return max(self.left, self.right) > VECTOR_REGISTERS


def operand_words(body: Expr, along: Index, lanes: int = HALVES) -> float:
    """What is read to make one vector of a factor. Lanes that lie apart in memory take a word each."""
    words = words_read([body], along[-1] if along else None, lanes)
    return words if is_contiguous([body], along) else max(words, lanes)


def with_epilogue(addresses: int, sums: int, held: float, target: Target, **loop: float) -> Registers:
    """The registers of a contraction whose shares are wide. Its epilogue takes over those of its `loop`."""
    ahead = min(MAX_BATCH, sums // HALVES) * held + EPILOGUE_REGISTERS
    beyond = max(ahead - sum(loop.values()), 0)
    return Registers(addresses=addresses, sums=target.matrix_copies * sums, **loop, epilogue=beyond)


def define_hidden_zero(builder: KernelBuilder) -> None:
    """For afresh.glsl. A driver would keep the address of every part of a factor in a register, all through a loop."""
    builder.define_afresh(Shares.of(builder.target).are_wide)
