"""What a schedule of matrix.comp asks of the device."""

from typing import NamedTuple

from vkplan.compiler.codegen.kernels.contraction import Tile, held_words
from vkplan.compiler.codegen.kernels.cost_model import Work
from vkplan.compiler.codegen.kernels.fragment_registers import (
    HALVES_PER_REGISTER,
    STAGED_REGISTERS,
    Shares,
    operand_words,
    with_epilogue,
)
from vkplan.compiler.codegen.kernels.matrix.schedule import Matrix, RightFactor
from vkplan.compiler.codegen.kernels.tensor_cores import HALVES
from vkplan.compiler.codegen.registers import Registers
from vkplan.compiler.codegen.traversal import is_contiguous
from vkplan.compiler.ir.nodes import Contract
from vkplan.runtime.format.target import Target
from vkplan.runtime.rounding import ceil_div

ADDRESS_REGISTERS = 36  # for coordinates, addresses and the loop


class Operands(NamedTuple):
    """How a contraction reads, whatever its schedule. Words are counted for one vector."""

    right: RightFactor
    gathers_left: bool  # the left factor's neighbours along K lie apart in memory
    left_words: float
    right_words: float
    held_words: float  # that the epilogue reads ahead

    @staticmethod
    def of(node: Contract, target: Target) -> "Operands":
        right = RightFactor.of(node)
        return Operands(
            right=right,
            gathers_left=not is_contiguous([node.left], node.k),
            left_words=operand_words(node.left, node.k),
            right_words=operand_words(node.right, node.n if right is RightFactor.ALONG_N else node.k),
            held_words=held_words(node, HALVES, target),
        )


class MainLoop(NamedTuple):
    """A workgroup's loop along K. Counts are of elements, for one step, unless they say otherwise."""

    schedule: Matrix
    tile: Tile
    steps: int
    operands: Operands
    target: Target

    @property
    def is_packed(self) -> bool:
        return self.operands.right is RightFactor.PACKED

    @property
    def staged_left(self) -> int:
        return self.tile.m * self.tile.k

    @property
    def staged_right(self) -> int:
        return 0 if self.is_packed else self.tile.n * self.tile.k

    @property
    def weights(self) -> int:
        """Read straight from memory. Each row of subgroups reads them anew."""
        return self.tile.n * self.tile.k * self.schedule.groups_m if self.is_packed else 0

    @property
    def shared_reads(self) -> int:
        """Every column of subgroups reads the left factor, and every row the right."""
        return self.staged_left * self.schedule.groups_n + self.staged_right * self.schedule.groups_m

    @property
    def sum_registers(self) -> float:
        """An invocation's part of the tile, which each group along K holds whole."""
        return self.tile.m * self.tile.n * self.tile.groups_k / self.tile.threads

    @property
    def load_registers(self) -> float:
        """An invocation's part of one step's loads."""
        return (self.staged_left + self.staged_right + self.weights) / HALVES_PER_REGISTER / self.tile.threads

    @property
    def weight_registers(self) -> float:
        """The weights of this step, held while those of the next arrive."""
        return self.weights / HALVES_PER_REGISTER / self.tile.threads if self.steps > 1 else 0

    @property
    def registers(self) -> Registers:
        """32-bit registers that one invocation keeps live."""
        if (shares := Shares.of(self.target)).in_pieces:
            return self._registers_in_pieces(shares)
        in_flight = self.schedule.ahead * self.load_registers
        return Registers(
            addresses=ADDRESS_REGISTERS, sums=self.sum_registers, in_flight=in_flight, weights=self.weight_registers
        )

    def _registers_in_pieces(self, shares: Shares) -> Registers:
        schedule, copies = self.schedule, self.target.matrix_copies
        left, right = (ceil_div(staged, HALVES * self.tile.threads) for staged in (self.staged_left, self.staged_right))
        return with_epilogue(
            ADDRESS_REGISTERS,
            schedule.fragments_m * schedule.fragments_n * shares.sums,
            self.operands.held_words,
            self.target,
            staged=STAGED_REGISTERS * (left + right),
            arriving=left * self.operands.left_words + right * self.operands.right_words,
            weights=self.is_packed * copies * shares.right * schedule.fragments_n * schedule.fragments_k,
            rights=(not self.is_packed) * copies * shares.right * schedule.fragments_n,
            turned=(self.operands.right is RightFactor.ALONG_N) * copies * shares.right,
        )

    def work(self) -> Work:
        return Work(
            tile=self.tile,
            steps=self.steps,
            registers=self.registers,
            products=self.tile.m * self.tile.n * self.tile.k,
            staged=self.staged_left + self.staged_right,
            gathered=self.staged_left if self.operands.gathers_left else 0,
            shared_reads=self.shared_reads,
            weights=self.weights,
        )
