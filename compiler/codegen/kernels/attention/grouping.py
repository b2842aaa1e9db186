"""Which of an attention's queries read the same keys and values."""

import math
from typing import NamedTuple

from vkplan.compiler.ir.expr import Expr, IndexConst, Var
from vkplan.compiler.ir.indexing import Index, extent
from vkplan.compiler.ir.nodes import Attention
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.rewriting import substitution, walk


class Grouping(NamedTuple):
    node: Attention  # its expressions are over these axes
    heads: Index  # along which keys or values differ
    rows: Index  # along which only the queries do

    @staticmethod
    def of(node: Attention) -> "Grouping":
        heads, rows, factors = [], [node.query], (node.keys, node.values)
        for axis in node.batch:
            size = math.gcd(*(group_size(factor, axis) for factor in factors if axis in factor.variables))
            if size == 0:
                rows.append(axis)
            elif size == 1 or extent(axis) % size != 0:
                heads.append(axis)
            else:
                heads.append(Var(f"group{len(heads)}", extent(axis) // size))
                rows.append(Var(f"member{len(rows)}", size))
                node = node.rewritten(substitution({axis: heads[-1] * size + rows[-1]}))
        return Grouping(node, tuple(heads), tuple(rows))


def group_size(factor: Expr, axis: Expr) -> int:
    """How many neighbours along the axis share the factor, as grouped heads do."""
    for part in walk([factor]):
        if part.op is Op.FLOORDIV and part.args[0] is axis and isinstance(size := part.args[1], IndexConst):
            member = Var("member", size.value)
            if member not in substitution({axis: axis * size + member})(factor).variables:
                return size.value
    return 1
