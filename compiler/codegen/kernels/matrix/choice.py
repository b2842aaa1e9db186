"""The schedules of matrix.comp that are worth trying for a contraction."""

from collections.abc import Iterator

from vkplan.compiler.codegen.kernels.contraction import Problem, columns_of
from vkplan.compiler.codegen.kernels.cost_model import with_splits
from vkplan.compiler.codegen.kernels.fragment_registers import Shares
from vkplan.compiler.codegen.kernels.fragments import Arrangement, arrangements
from vkplan.compiler.codegen.kernels.matrix.schedule import Matrix
from vkplan.compiler.codegen.kernels.matrix.work import SHARED_PER_CORE, MainLoop, Operands
from vkplan.compiler.codegen.kernels.swizzle import can_swizzle
from vkplan.compiler.codegen.kernels.tensor_cores import as_seen_by, depth_of, elements_per_half, fragment_of
from vkplan.compiler.codegen.registers import Registers
from vkplan.compiler.codegen.schedule import Candidate, Sizes
from vkplan.compiler.codegen.search import search
from vkplan.compiler.ir.nodes import Contract
from vkplan.compiler.passes.options import Options
from vkplan.runtime.format.target import Target
from vkplan.runtime.rounding import ceil_div

FEW_STEPS = 4
MOST_PRODUCTS_IN_PIECES = 16  # of fragments, in a step
TALL = 4  # fragments that a subgroup has along M
# Up to these, an invocation has registers to spare for a second step's loads.
ROOMY_THREADS, ROOMY_SUM_REGISTERS, ROOMY_LOAD_REGISTERS = 256, 64, 48


def candidates(node: Contract, options: Options, sizes: Sizes) -> Iterator[Candidate]:
    target = as_seen_by(node, options.target)
    problem = Problem.of(node, columns_of(node), depth_of(node, target), sizes)
    operands = Operands.of(node, target)
    halves = ceil_div(problem.k, elements_per_half(node))
    height, width, depth = map(ceil_div, (problem.m, problem.n, halves), fragment_of(target))

    def price(arrangement: Arrangement) -> Iterator[Candidate]:
        steps = arrangement.steps(depth)
        if _mostly_waits(arrangement, steps) if operands.pieces == 1 else _is_too_long_in_pieces(arrangement):
            return
        for loop in _loops(arrangement, steps, operands, target):
            yield from with_splits(loop.schedule, loop.work(), *problem.tiles(loop.tile), target)

    return search(arrangements(height, width, depth, target), price, options)


def registers_of(schedule: Matrix, node: Contract, target: Target, sizes: Sizes) -> Registers:
    target = as_seen_by(node, target)
    operands = Operands.of(node, target)
    tile = schedule.tile(operands.right, operands.pieces, target)
    steps = ceil_div(sizes(depth_of(node, target).elements), tile.k * elements_per_half(node))
    return MainLoop(schedule, tile, steps, operands, target).registers


def _mostly_waits(arrangement: Arrangement, steps: int) -> bool:
    """Whether a long loop has too little work between its barriers."""
    return steps > FEW_STEPS and arrangement.fragments_k == 1 and arrangement.fragments_m < TALL


def _is_too_long_in_pieces(arrangement: Arrangement) -> bool:
    """A driver starts all of a step's products at once, each with sums of its own, and then spills."""
    products = arrangement.fragments_m * arrangement.fragments_n * arrangement.fragments_k
    return arrangement.fragments_k > 2 or products > MOST_PRODUCTS_IN_PIECES


def _loops(arrangement: Arrangement, steps: int, operands: Operands, target: Target) -> Iterator[MainLoop]:
    """With two buffers if there is a second step, and with one if two do not fit or would leave a core idle."""
    for buffers in (2, 1) if steps > 1 else (1,):
        schedule = Matrix(*arrangement, splits=1, buffers=buffers, ahead=1)
        if not (tile := schedule.tile(operands.right, operands.pieces, target)).fits(target):
            continue
        loop = MainLoop(schedule, tile, steps, operands, target)
        yield loop._replace(schedule=schedule.changed(ahead=2)) if _can_load_further_ahead(loop, target) else loop
        if _can_wait_within_steps(loop, target):
            yield loop._replace(schedule=schedule.changed(carries=False))
        if tile.threads >= ROOMY_THREADS or 2 * tile.shared_bytes < SHARED_PER_CORE * target.max_shared_bytes:
            return


def _can_wait_within_steps(loop: MainLoop, target: Target) -> bool:
    schedule = loop.schedule
    return (
        loop.steps > 1
        and can_swizzle(target)
        and loop.operands.pieces == 1  # a driver has miscompiled loops that carry matrices of pieces
        and not loop.operands.pads_left  # a guard's branch would part the loads from the products
        and (schedule.fragments_n > 1 or schedule.fragments_m <= TALL)  # or it reads a whole column of lefts early
    )


def _can_load_further_ahead(loop: MainLoop, target: Target) -> bool:
    return (
        loop.steps > 2
        and loop.operands.pieces == 1
        and target.kind != "software"
        and not Shares.of(target).are_wide  # its driver would keep the sums once for each step in the loop
        and loop.tile.threads <= ROOMY_THREADS
        and loop.sum_registers <= ROOMY_SUM_REGISTERS
        and loop.load_registers <= ROOMY_LOAD_REGISTERS
    )
