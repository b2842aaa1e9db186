"""What a schedule of matrix.comp asks of the device."""

from typing import NamedTuple

from vkplan.compiler.codegen.concatenations import waiting_words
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
from vkplan.compiler.codegen.kernels.tensor_cores import HALVES, elements_per_half, pieces_of, products_of
from vkplan.compiler.codegen.registers import VECTOR_REGISTERS, Registers
from vkplan.compiler.codegen.traversal import is_contiguous
from vkplan.compiler.ir.nodes import Contract
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.rewriting import walk
from vkplan.compiler.passes.fusion import cost_of
from vkplan.runtime.format.target import Target
from vkplan.runtime.rounding import ceil_div

ADDRESS_REGISTERS = 36  # for coordinates, addresses and the loop
MOST_PRODUCT_REGISTERS = 24  # for the products of pieces that are under way
CUTTING_INSTRUCTIONS = 8  # to make an element's pieces
UNPACKING_INSTRUCTIONS, QUANTISING_INSTRUCTIONS = 2.5, 14  # for a pair of bytes
SHARED_PER_CORE = 1  # times a workgroup's limit, as measured on an H200


class Operands(NamedTuple):
    """How a contraction reads, whatever its schedule. Words are counted for one vector."""

    right: RightFactor
    pieces: int
    gathers_left: bool  # the left factor's neighbours along K lie apart in memory
    pads_left: bool  # with zeros, behind a guard
    left_words: float
    waiting_words: float  # of those, the ones that stay in registers while a step's loads are in flight
    right_words: float
    held_words: float  # that the epilogue reads ahead
    finishing: int  # the epilogue's arithmetic for an element
    unpacking: float  # instructions for two bytes of weights, on their way into a fragment
    quantising: int  # and for two of the left factor, if that is read as floats

    @staticmethod
    def of(node: Contract, target: Target) -> "Operands":
        right, lanes = RightFactor.of(node), HALVES * elements_per_half(node)
        left_words = operand_words(node.left, node.k, lanes)
        is_quantised = node.in_bytes and any(part.op is Op.SATURATE for part in walk([node.left]))
        return Operands(
            right=right,
            pieces=pieces_of(node),
            gathers_left=not is_contiguous([node.left], node.k),
            pads_left=node.left.op is Op.WHERE,
            left_words=left_words,
            waiting_words=waiting_words(node.left, left_words),
            right_words=operand_words(node.right, node.n if right is RightFactor.ALONG_N else node.k, lanes),
            held_words=held_words(node, HALVES, target),
            finishing=cost_of(*(store.body for store in node.stores)),
            unpacking=UNPACKING_INSTRUCTIONS * node.in_bytes,
            quantising=QUANTISING_INSTRUCTIONS * is_quantised,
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
        others = (self.staged_right + self.weights) / HALVES_PER_REGISTER
        left_words = self.operands.waiting_words if self.operands.pieces == 1 else VECTOR_REGISTERS
        return (self.staged_left / HALVES * left_words + others) / self.tile.threads

    @property
    def weight_registers(self) -> float:
        """The weights of this step, held while those of the next arrive."""
        return self.weights / HALVES_PER_REGISTER / self.tile.threads if self.steps > 1 else 0

    @property
    def registers(self) -> Registers:
        """32-bit registers that one invocation keeps live."""
        if (shares := Shares.of(self.target)).are_wide:
            return self._registers_for_wide_shares(shares)
        if self.operands.pieces > 1:
            return self._registers_for_fp32(shares)
        in_flight = self.schedule.ahead * self.load_registers
        return Registers(
            addresses=ADDRESS_REGISTERS, sums=self.sum_registers, in_flight=in_flight, weights=self.weight_registers
        )

    def _registers_for_fp32(self, shares: Shares) -> Registers:
        pieces, threads = self.operands.pieces, self.tile.threads
        return Registers(
            addresses=ADDRESS_REGISTERS,
            sums=self.sum_registers,
            in_flight=(self.staged_left + self.staged_right + self.weights) / threads,
            factors=pieces * (shares.left + shares.right * self.schedule.fragments_n),
            products=min(self.sum_registers * self.schedule.fragments_k, MOST_PRODUCT_REGISTERS),
        )

    def _registers_for_wide_shares(self, shares: Shares) -> Registers:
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

    @property
    def instructions(self) -> int:
        """Of an invocation's loop. A fragment's product takes two, and so does each word that is loaded."""
        schedule, pieces = self.schedule, self.operands.pieces
        products = schedule.fragments_m * schedule.fragments_n * schedule.fragments_k
        step = 2 * products_of(pieces) * products + 2 * pieces * self.load_registers
        if pieces > 1:
            cut = (self.staged_left + self.staged_right + self.weights) / self.tile.threads
            step += Shares.of(self.target).sums * products + CUTTING_INSTRUCTIONS * cut
        return round(schedule.ahead * step)

    def work(self) -> Work:
        pieces = self.operands.pieces
        return Work(
            tile=self.tile,
            steps=self.steps,
            registers=self.registers,
            products=products_of(pieces) * self.tile.m * self.tile.n * self.tile.k,
            staged=pieces * (self.staged_left + self.staged_right),
            gathered=self.staged_left if self.operands.gathers_left else 0,
            shared_reads=pieces * self.shared_reads,
            weights=pieces * self.weights,
            code=self.instructions,
            manner="in pieces" if pieces > 1 else "" if self.schedule.carries else "within steps",
            shared_per_core=SHARED_PER_CORE,
            finishing=self.operands.finishing,
            held=self.operands.held_words,
            is_ragged=(self.staged_left + self.staged_right) % (HALVES * self.tile.threads) != 0,
            repeated=pieces * (self.weights - self.weights // self.schedule.groups_m),
            ahead=self.schedule.ahead,
            carries=self.schedule.carries,
            converting=self.staged_left * self.operands.quantising + self.weights * self.operands.unpacking,
        )
