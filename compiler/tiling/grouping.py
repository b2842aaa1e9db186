"""Which axes of the inputs can be cut, and which of them must be cut together, as a picture's are with its mask's."""

from dataclasses import dataclass

from vkplan.compiler.ir.expr import Dim, lift
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.indexing import symbolic, symbols_among
from vkplan.compiler.ir.values import Value
from vkplan.compiler.tiling.tracing import Trace
from vkplan.runtime.format.tilings import MIN_FIXED_LENGTH


@dataclass(eq=False)
class Cut:
    """Axes of one range, at most one of each input."""

    places: list[tuple[Value, int]]

    @property
    def size(self) -> Dim:
        value, axis = self.places[0]
        return value.shape[axis]

    @property
    def ports(self) -> tuple[tuple[str, int], ...]:
        return tuple((value.name, axis) for value, axis in self.places)

    @property
    def named_sizes(self) -> set[Dim]:
        return {value.shape[axis] for value, axis in self.places if not isinstance(value.shape[axis], int)}


def traced_cuts(graph: Graph) -> dict[Cut, Trace]:
    """Axes go together if they have one name, or else one range and a tensor that has both along one of its own."""
    firsts: dict[Cut, Trace] = {}  # of each one's first place
    for value in graph.inputs:
        free = list(firsts)
        for axis, size in enumerate(value.shape):
            if not _is_cuttable(size):
                continue
            if not (cut := next((each for each in free if size in each.named_sizes), None)):
                trace = Trace(graph, [(value, axis)])
                alike = (each for each in free if _span(each.size) == _span(size))
                unnamed = (each for each in alike if each.named_sizes.isdisjoint(value.shape))
                if not (cut := next((each for each in unnamed if trace.meets(firsts[each])), None)):
                    firsts[Cut([(value, axis)])] = trace
                    continue
            cut.places.append((value, axis))
            free.remove(cut)
    return {cut: trace if len(cut.places) == 1 else Trace(graph, cut.places) for cut, trace in firsts.items()}


def _is_cuttable(size: Dim) -> bool:
    """Not a size that follows from others, as a cache's total length does."""
    return size >= MIN_FIXED_LENGTH if isinstance(size, int) else size is symbolic(symbols_among([size])[0].symbol)


def _span(size: Dim) -> tuple[int, int]:
    return lift(size).low, lift(size).high
