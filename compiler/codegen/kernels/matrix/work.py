"""What a schedule of matrix.comp asks of the device."""

from typing import NamedTuple

from vkplan.compiler.codegen.kernels.contraction import Tile
from vkplan.compiler.codegen.kernels.cost_model import Work
from vkplan.compiler.codegen.kernels.matrix.schedule import Matrix

ADDRESS_REGISTERS = 36  # for coordinates, addresses and the loop
HALVES_PER_REGISTER = 2


class MainLoop(NamedTuple):
    """A workgroup's loop along K. Counts are of elements, for one step, unless they say otherwise."""

    schedule: Matrix
    tile: Tile
    steps: int
    is_packed: bool  # the right factor
    gathers_left: bool  # the left factor's neighbours along K lie apart in memory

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
    def registers(self) -> float:
        """32-bit registers that one invocation keeps live."""
        in_flight = self.schedule.ahead * self.load_registers
        return ADDRESS_REGISTERS + self.sum_registers + in_flight + self.weight_registers

    def work(self) -> Work:
        return Work(
            tile=self.tile,
            steps=self.steps,
            registers=self.registers,
            products=self.tile.m * self.tile.n * self.tile.k,
            staged=self.staged_left + self.staged_right,
            gathered=self.staged_left if self.gathers_left else 0,
            shared_reads=self.shared_reads,
            weights=self.weights,
        )
