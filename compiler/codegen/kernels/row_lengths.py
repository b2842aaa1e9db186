"""How much of a row a reduction needs, where the data masks the rest."""

from collections.abc import Iterator

from vkplan.compiler.ir.conditionals import minimum
from vkplan.compiler.ir.dtypes import INDEX
from vkplan.compiler.ir.expr import FALSE, Checked, Expr, conjuncts, lift
from vkplan.compiler.ir.indexing import extent
from vkplan.compiler.ir.nodes import Reduce, identity_of
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.rewriting import find
from vkplan.compiler.ir.values import Load


def needed_length(node: Reduce) -> Expr | None:
    """In terms of the node's axes: from here on, every term is the identity. None if the data has no say in that."""
    if len(node.row) != 1 or len(node.stages) != 1 or find(Checked, node.operands()):
        return None
    (axis,), (stage,) = node.row, node.stages
    length = lift(extent(axis))
    for condition in _conditions(stage.body, identity_of(stage.combiner, stage.body.dtype)):
        if condition.op is Op.LT and condition.args[0].dtype is INDEX:
            bound = condition.args[1] - condition.args[0] + axis
            if axis not in bound.variables:
                length = minimum(length, bound)
    return length if find(Load, [length]) else None


def _conditions(term: Expr, identity: Expr) -> Iterator[Expr]:
    """Unless they all hold, the term is the identity."""
    if term.op is Op.WHERE and term.args[2] is identity:
        yield from _conditions(term.args[0], FALSE)
        yield from _conditions(term.args[1], identity)
    elif identity is FALSE:
        yield from conjuncts(term)
