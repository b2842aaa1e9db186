"""What a schedule of halo.comp asks of the device."""

from vkplan.compiler.codegen.kernels.contraction import Tile
from vkplan.compiler.codegen.kernels.cost_model import Work
from vkplan.compiler.codegen.kernels.fragment_registers import (
    HALVES_PER_REGISTER,
    STAGED_REGISTERS,
    Shares,
    with_epilogue,
)
from vkplan.compiler.codegen.kernels.halo.patches import Patch
from vkplan.compiler.codegen.kernels.halo.schedule import Halo, Runs, fetches_ahead
from vkplan.compiler.codegen.kernels.matrix.work import SHARED_PER_CORE, Operands
from vkplan.compiler.codegen.kernels.tensor_cores import HALVES, products_of
from vkplan.compiler.codegen.registers import VECTOR_REGISTERS, Registers
from vkplan.runtime.format.target import Target
from vkplan.runtime.rounding import ceil_div

ADDRESS_REGISTERS = 26


def work_of(schedule: Halo, patch: Patch, tile: Tile, steps: int, operands: Operands, target: Target) -> Work:
    pieces, taps = operands.pieces, patch.window.taps
    lines = (schedule.fragments_m - 1) * Runs.of(patch.window, pieces).total + taps
    weights = pieces * tile.k * tile.n * taps
    return Work(
        tile=tile,
        steps=steps,
        registers=loop_registers(schedule, patch, tile, operands, target),
        products=products_of(pieces) * tile.m * tile.n * tile.k * taps,
        staged=pieces * patch.pixels * tile.k,
        gathered=0,
        shared_reads=pieces * lines * schedule.groups_m * schedule.groups_n * patch.width * tile.k,
        weights=schedule.groups_m * weights,
        code=_instructions(schedule, patch, tile, pieces),
        manner="in pieces" if pieces > 1 else "",
        shared_per_core=SHARED_PER_CORE,
        finishing=operands.finishing,
        held=operands.held_words,
        repeated=(schedule.groups_m - 1) * weights,
        converting=schedule.groups_m * weights * operands.unpacking,
    )


def _instructions(schedule: Halo, patch: Patch, tile: Tile, pieces: int) -> int:
    """Of an invocation's loop, which in pieces is one turn. A product takes two, and so does each word loaded."""
    weights = schedule.fragments_n * (schedule.fragments_k * patch.window.taps if pieces == 1 else 1)
    words = pieces * (VECTOR_REGISTERS * weights + patch.pixels * tile.k // (HALVES_PER_REGISTER * tile.threads))
    return 2 * (products_of(pieces) * schedule.fragments_m * weights + words)


def loop_registers(schedule: Halo, patch: Patch, tile: Tile, operands: Operands, target: Target) -> Registers:
    """32-bit registers that one invocation keeps live."""
    shares, staged, pieces = Shares.of(target), patch.pixels * tile.k, operands.pieces
    sums = schedule.fragments_m * schedule.fragments_n * shares.sums
    run = Runs.of(patch.window, pieces).length * schedule.fragments_n * shares.right
    if pieces > 1:
        return Registers(
            addresses=ADDRESS_REGISTERS,
            sums=sums,
            patch=schedule.prefetch * staged / tile.threads,
            weights=(HALVES_PER_REGISTER + pieces) * run,
            lines=2 * (pieces * shares.left + shares.sums * schedule.fragments_n),  # and their products: two overlap
        )
    weights = (1 + fetches_ahead(target)) * run
    if not shares.are_wide:
        waiting = staged / HALVES_PER_REGISTER / tile.threads / (1 if schedule.prefetch else 2)
        return Registers(addresses=ADDRESS_REGISTERS, sums=sums, patch=waiting, weights=weights)
    vectors = ceil_div(staged, HALVES * tile.threads)
    weights = max(weights, (schedule.fragments_n + 1) * shares.right)  # after a run of one, the next is read early
    return with_epilogue(
        ADDRESS_REGISTERS + shares.left + shares.right,
        sums,
        operands.held_words,
        target,
        weights=target.matrix_copies * weights,
        patch=schedule.prefetch * STAGED_REGISTERS * vectors,
        arriving=operands.left_words * vectors,
    )
