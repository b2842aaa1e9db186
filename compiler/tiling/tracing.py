"""A first, quick look at where an input's axis goes. It serves fixed sizes too, and proves nothing to be local."""

from collections.abc import Iterable

from vkplan.compiler.ir.expr import Expr, Var, lift
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.nodes import Composite, Node, Primitive
from vkplan.compiler.ir.rewriting import substitution
from vkplan.compiler.ir.values import Value
from vkplan.runtime.format.tilings import MIN_FIXED_LENGTH


class Trace:
    def __init__(self, graph: Graph, starts: Iterable[tuple[Value, int]]) -> None:
        self.axes = {value: {axis} for value, axis in starts}  # of each tensor that depends on it: those along it
        self.first_to_see_all: Node | None = None
        for node in graph:
            if any(value in self.axes for value in node.inputs):
                self._visit(node)

    def meets(self, other: "Trace") -> bool:
        """Whether some axis of a tensor lies along both."""
        return any(axes and not axes.isdisjoint(other.axes.get(value, ())) for value, axes in self.axes.items())

    def _visit(self, node: Node) -> None:
        if isinstance(node, Primitive) and not any(self.axes.get(value) for value in node.inputs):
            self.axes.update((value, set()) for value in node.outputs)  # the axis has gone, and its effect remains
            return
        if isinstance(node, Composite):
            along = self.axes.get(node.source, set())
            kept = along - {1} if node.groups == 1 else along
            self.axes[node.output], is_local = kept, bool(kept or not along) and node.weights not in self.axes
        elif isinstance(node, Primitive):
            reads = [[load.args[axis] for axis in self.axes.get(load.tensor, ())] for load in node.loads]
            followed = [_moving(node.axes, coordinates) for coordinates in reads if coordinates]
            moving = {axis for axes in followed for axis in axes}
            for store in node.all_stores:
                self.axes[store.target] = {axis for axis, at in enumerate(store.index) if at in moving}
            is_local = all(followed)
        else:  # a loop or a branch. An axis that keeps its place and its size has most likely gone through
            marks = {(axis, value.shape[axis]) for value in node.inputs for axis in self.axes.get(value, ())}
            for value in node.outputs:
                self.axes[value] = {axis for axis, size in enumerate(value.shape) if (axis, size) in marks}
            is_local = False
        if not is_local and self.first_to_see_all is None:
            self.first_to_see_all = node


def _moving(axes: Iterable[Expr], coordinates: list[Expr]) -> list[Expr]:
    """The axes that carry these coordinates along. One that only picks within a block, as SpaceToDepth's, does not."""
    found = [axis for axis in axes if any(axis in at.variables for at in coordinates)]
    if len(found) < 2:
        return found
    travel = {axis: max(_travel(at, axis) for at in coordinates) for axis in found}
    return [axis for axis in found if travel[axis] >= min(MIN_FIXED_LENGTH, max(travel.values()))]


def _travel(coordinate: Expr, axis: Expr) -> int:
    others = (each for each in coordinate.variables if isinstance(each, Var) and each is not axis)
    alone = substitution(dict.fromkeys(others, lift(0)))(coordinate)
    return alone.high - alone.low if axis in alone.variables else 0
