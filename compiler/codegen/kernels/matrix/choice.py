"""The schedules of matrix.comp that are worth trying for a contraction."""

from collections.abc import Iterator
from dataclasses import replace

from vkplan.compiler.codegen.kernels.contraction import Problem, Tile, columns_of
from vkplan.compiler.codegen.kernels.cost_model import with_splits
from vkplan.compiler.codegen.kernels.fragment_registers import Shares
from vkplan.compiler.codegen.kernels.fragments import Arrangement, arrangements
from vkplan.compiler.codegen.kernels.matrix.schedule import Matrix, RightFactor
from vkplan.compiler.codegen.kernels.matrix.work import MainLoop, Operands
from vkplan.compiler.codegen.kernels.tensor_cores import depth_of, fragment_of
from vkplan.compiler.codegen.schedule import Candidate, Sizes
from vkplan.compiler.ir.nodes import Contract
from vkplan.compiler.passes.options import Options
from vkplan.runtime.format.target import Target
from vkplan.runtime.rounding import ceil_div

FEW_STEPS = 4
TALL = 4  # fragments that a subgroup has along M
# Up to these, an invocation has registers to spare for a second step's loads.
ROOMY_THREADS, ROOMY_SUM_REGISTERS, ROOMY_LOAD_REGISTERS = 256, 64, 48


def candidates(node: Contract, options: Options, sizes: Sizes) -> Iterator[Candidate]:
    target, fragment = options.target, fragment_of(options.target)
    problem = Problem.of(node, columns_of(node), depth_of(node, target), sizes)
    operands = Operands.of(node, target)
    height, width, depth = map(ceil_div, (problem.m, problem.n, problem.k), fragment)
    for arrangement in arrangements(height, width, depth, target):
        steps = arrangement.steps(depth)
        if _mostly_waits(arrangement, steps) or not (fitting := _buffered(arrangement, steps, operands.right, target)):
            continue
        schedule, tile = fitting
        loop = MainLoop(schedule, tile, steps, operands, target)
        if _can_load_further_ahead(loop, target):
            loop = loop._replace(schedule=replace(schedule, ahead=2))
        yield from with_splits(loop.schedule, loop.work(), *problem.tiles(tile), target)


def _mostly_waits(arrangement: Arrangement, steps: int) -> bool:
    """Whether a long loop has too little work between its barriers."""
    return steps > FEW_STEPS and arrangement.fragments_k == 1 and arrangement.fragments_m < TALL


def _buffered(arrangement: Arrangement, steps: int, right: RightFactor, target: Target) -> tuple[Matrix, Tile] | None:
    """With two buffers if they fit and there is a second step, and else with one; None if that does not fit."""
    for buffers in (2, 1) if steps > 1 else (1,):
        schedule = Matrix(*arrangement, splits=1, buffers=buffers, ahead=1)
        if (tile := schedule.tile(right, target)).fits(target):
            return schedule, tile
    return None


def _can_load_further_ahead(loop: MainLoop, target: Target) -> bool:
    return (
        loop.steps > 2
        and target.kind != "software"
        and not Shares.of(target).in_pieces  # its driver would keep the sums once for each step in the loop
        and loop.tile.threads <= ROOMY_THREADS
        and loop.sum_registers <= ROOMY_SUM_REGISTERS
        and loop.load_registers <= ROOMY_LOAD_REGISTERS
    )
