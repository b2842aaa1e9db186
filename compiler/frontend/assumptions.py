"""Assumptions that nothing is left to check."""

from collections.abc import Collection

from vkplan.compiler.ir.expr import Checked
from vkplan.compiler.ir.faults import Assumption
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.rewriting import find


def ranges_for_unchecked(assumptions: Collection[Assumption], graph: Graph) -> dict[str, tuple[int, int]]:
    """The ranges that would replace them. A check goes with a tensor's elements, but its shape may still be read."""
    nodes = graph.primitives() if assumptions else ()
    kept = {check.message for node in nodes for check in find(Checked, node.expressions())}
    lost = {each.dimension for each in assumptions if each not in kept}
    return {name: (0, max(each.high for each in assumptions if each.dimension == name)) for name in lost}
