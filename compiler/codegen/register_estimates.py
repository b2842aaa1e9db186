"""The registers of any schedule, as its family counted them in choosing it."""

from vkplan.compiler.codegen.kernels.halo import choice as halo
from vkplan.compiler.codegen.kernels.halo.schedule import Halo
from vkplan.compiler.codegen.kernels.matrix import choice as matrix
from vkplan.compiler.codegen.kernels.matrix.schedule import Matrix
from vkplan.compiler.codegen.kernels.matvec import choice as matvec
from vkplan.compiler.codegen.kernels.matvec.cells import Cell
from vkplan.compiler.codegen.kernels.matvec.schedule import Matvec
from vkplan.compiler.codegen.kernels.resident import choice as resident
from vkplan.compiler.codegen.kernels.resident.blocks import Blocks
from vkplan.compiler.codegen.kernels.resident.schedule import Resident
from vkplan.compiler.codegen.kernels.strips.schedule import Strips
from vkplan.compiler.codegen.kernels.strips.stencil import stencil_of
from vkplan.compiler.codegen.kernels.strips.work import Work
from vkplan.compiler.codegen.registers import Registers
from vkplan.compiler.codegen.schedule import Schedule, Sizes
from vkplan.compiler.ir.nodes import Contract, Primitive
from vkplan.runtime.format.target import Target


def estimated_registers(schedule: Schedule, node: Primitive, target: Target, sizes: Sizes) -> Registers | None:
    """A family that prices its work apart from its schedules counts them there."""
    match schedule, node:
        case Matrix() as tiling, Contract() as product:
            return matrix.registers_of(tiling, product, target, sizes)
        case Halo() as halos, Contract() as product:
            return halo.registers_of(halos, product, target)
        case Matvec() as rows, Contract() as product:
            return matvec.registers_of(rows, product, Cell.of(product, target), target)
        case Resident() as lines, Contract() as product if blocks := Blocks.of(product, target):
            return resident.registers_of(lines, blocks, target)
        case Strips() as strips, _:
            return Work.of(strips, stencil_of(node), sizes).registers(target)
    return schedule.registers(node, target)
