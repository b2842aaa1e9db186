"""Give a reduction back the axes that a Reshape ran together, so that it can follow its input's layout."""

from vkplan.compiler.ir.expr import Dim, Expr, dim
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.indexing import extent
from vkplan.compiler.ir.nodes import Reduce
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.regridding import with_row_axis_split
from vkplan.compiler.ir.rewriting import find, walk
from vkplan.compiler.ir.values import Load
from vkplan.compiler.passes.options import Options


def refine_rows(graph: Graph, options: Options) -> None:
    for first in graph:
        if isinstance(node := first, Reduce):
            while seam := _seam(node):
                node = with_row_axis_split(node, *seam)
            if node is not first:
                graph.replace([first], [node])


def _seam(node: Reduce) -> tuple[Expr, Dim] | None:
    """An axis of the row that runs through several dimensions of a tensor, and the size of the faster ones."""
    for load in find(Load, node.operands()):
        for part in walk(load.args) if load.tensor.data is None else ():
            if part.op is Op.MOD and (axis := part.args[0]) in node.row and (base := part.args[1]).is_size:
                is_proper = extent(axis) % base == 0 and extent(axis) != dim(base)
                if is_proper and sum(axis in at.variables for at in load.args) > 1:
                    return axis, dim(base)
    return None
