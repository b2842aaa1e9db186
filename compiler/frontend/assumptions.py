"""Dropping assumptions that nothing is left to check, or that a later node contradicts."""

from collections.abc import Collection
from dataclasses import replace

from vkplan.compiler.frontend.bindings import Bindings
from vkplan.compiler.ir.expr import Checked, lift
from vkplan.compiler.ir.faults import Assumption
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.indexing import extents
from vkplan.compiler.ir.rewriting import find


def assumptions_in(graph: Graph) -> set[Assumption]:
    """Those that are sure to be checked. A node checks nothing in a run where it has no elements."""
    nodes = (node for node in graph.primitives() if all(lift(n).low > 0 for n in extents(node.axes + node.inner_axes)))
    checks = (check for node in nodes for check in find(Checked, node.expressions()))
    return {check.message for check in checks if isinstance(check.message, Assumption)}


def without_unchecked(assumptions: Collection[Assumption], graph: Graph, bindings: Bindings) -> Bindings | None:
    """Bindings under which those that the graph no longer checks would not be made; None if it checks them all.

    A check goes with a tensor's elements, but its shape may still count.
    """
    lost = {each.dimension for each in set(assumptions) - assumptions_in(graph)} if assumptions else set()
    return without([each for each in assumptions if each.dimension in lost], bindings)


def without(assumptions: Collection[Assumption], bindings: Bindings) -> Bindings | None:
    """Bindings under which none of these would be made; None if there are none."""
    ranges = {each.dimension: (0, each.high) for each in sorted(assumptions, key=lambda each: each.high)}
    return replace(bindings, dims={**bindings.dims, **ranges}) if ranges else None
