"""Receptive fields: for each tensor, how near to a cut its elements may lie and still be those of the whole."""

import math
from collections.abc import Mapping
from contextlib import suppress
from fractions import Fraction
from typing import NamedTuple

from vkplan.compiler.ir.convolution import define
from vkplan.compiler.ir.expr import Dim, Expr, SymbolRef, lift
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.indexing import extent
from vkplan.compiler.ir.nodes import Composite, Contract, Map, Node, Prefix, Primitive, Reduce, Require
from vkplan.compiler.ir.rewriting import walk
from vkplan.compiler.ir.values import Load, Value
from vkplan.compiler.tiling.trends import PLACE_OR_LENGTH, SEES_ALL, UNKNOWN, Bound, NotLocal, Trend, Zone

ROOM = 8  # the symbol's range is at least this many times as wide as any tile
_FIXES = "fixes or limits its length"
_READS_AFAR = "reads it from afar, or at places that the data decides"
_OF_ANY_ELEMENT, _NEAR_START, _NEAR_END = (
    Trend(Fraction(start), Fraction(end), 0, 0) for start, end in ((1, 1), (0, 1), (1, 0))
)  # the length, as the sum of the distances that can be large


class Margin(NamedTuple):
    """Element `i` of the axis lies at `i / rate` of the input. It is right if that is so far from each cut."""

    axis: int
    rate: Fraction
    before: Bound
    after: Bound


def rate_of(size: Dim, symbol: SymbolRef) -> Fraction | None:
    """How many elements a size gains for each that the symbol does; None if that is no fixed number."""
    with suppress(NotLocal):
        return Zone(symbol, _NEAR_END, {}).trend(lift(size)).per_start
    return None


class Margins:
    """Those of a graph's tensors along the axis that a symbol is the length of, up to the first node that has none."""

    def __init__(self, graph: Graph, symbol: SymbolRef) -> None:
        self._symbol, self._sizes = symbol, Zone(symbol, _NEAR_END, {})
        self.of: dict[Value, Margin] = {}
        self.alignment = 1  # of the cuts, at the start and at the end
        self.least_length: Bound = 0  # of a tile
        self.obstacle: tuple[Node, str] | None = None
        for value in graph.inputs:
            for axis, size in enumerate(value.shape):
                if symbol in lift(size).variables:
                    self.of[value] = Margin(axis, Fraction(1), 0, 1)
        for node in (node for node in graph if symbol in node.symbols):
            try:
                self._visit(define(node) if isinstance(node, Composite) else node)
            except NotLocal as reason:
                self.obstacle = node, str(reason)
                for size in (part for part in walk(node.expressions()) if part.is_size):
                    with suppress(NotLocal):  # for the alignment alone, which may be the way past the obstacle
                        self._sizes.trend(size)
                break
        self._adopt(self._sizes)

    def _adopt(self, edge: Zone) -> None:
        """What a zone at an edge needs, where the one distance that can be large is the length."""
        self.alignment = math.lcm(self.alignment, edge.alignment)
        self.least_length = max(self.least_length, edge.from_start, edge.from_end)

    def _visit(self, node: Node) -> None:
        if isinstance(node, Require):
            if not self._sizes.trend(node.condition).high:
                raise NotLocal(_FIXES)
            return
        if not isinstance(node, Map | Reduce | Contract | Prefix):
            raise NotLocal(SEES_ALL)
        place, size = self._place_in(node)
        if (rate := size.per_start) < 0 or any(place not in store.index for store in node.all_stores):
            raise NotLocal(PLACE_OR_LENGTH)
        inner = self._zone(node, _OF_ANY_ELEMENT, place, Trend(rate, Fraction(0), 0, 0))
        self.alignment = math.lcm(self.alignment, inner.alignment, rate.denominator)
        self.least_length = max(self.least_length, inner.least_length)
        # A tile's true edges must be treated as the whole's are, which a wrapping Pad's would not be.
        if inner.from_start > 0:
            self._check_start(node, place, 0, math.ceil(inner.from_start * rate) - 1)
        if -inner.from_end * rate < size.high - 1:
            self._check_edge(node, _NEAR_END, place, Trend(rate, Fraction(0), -inner.from_end * rate, size.high - 1))
        before = max(inner.from_start, inner.reach_before)
        step = Fraction(1, rate.numerator)  # every distance from the end is a multiple of it
        after = max(inner.from_end, inner.reach_after, -size.low / rate // step * step + step)  # or the tile lacks it
        if max(before, after, self.alignment) > self._symbol.symbol.high // ROOM:  # it follows another open length
            raise NotLocal(PLACE_OR_LENGTH)
        before, after = math.ceil(before * rate) / rate, math.ceil(after / step) * step
        for store in node.all_stores:
            self.of[store.target] = Margin(store.index.index(place), rate, before, after)

    def _place_in(self, node: Primitive) -> tuple[Expr, Trend]:
        """The one of its axes that grows with the length, and that one's size."""
        try:
            sizes = {axis: self._sizes.trend(lift(extent(axis))) for axis in node.axes + node.inner_axes}
        except NotLocal:
            raise NotLocal("runs it together with another axis") from None
        along = [axis for axis, size in sizes.items() if not size.is_steady]
        if not along:
            raise NotLocal(_FIXES if any(value in self.of for value in node.inputs) else PLACE_OR_LENGTH)
        if len(along) > 1 or along[0] not in node.axes or (isinstance(node, Prefix) and along[0] is node.along):
            raise NotLocal(SEES_ALL)
        return along[0], sizes[along[0]]

    def _check_start(self, node: Primitive, place: Expr, first: int, last: int) -> None:
        try:
            self._check_edge(node, _NEAR_START, place, Trend.within(first, last))
        except NotLocal:  # a reflection takes one way for its padding and another for the rest
            if first == last:
                raise
            self._check_start(node, place, first, middle := (first + last) // 2)
            self._check_start(node, place, middle + 1, last)

    def _check_edge(self, node: Primitive, length: Trend, place: Expr, at: Trend) -> None:
        self._adopt(zone := self._zone(node, length, place, at))
        self.least_length = max(self.least_length, zone.reach_after if length is _NEAR_START else zone.reach_before)

    def _zone(self, node: Primitive, length: Trend, place: Expr, at: Trend) -> "_Reads":
        zone = _Reads(self._symbol, length, {place: at}, self.of)
        for expr in (*node.operands(), *(part for store in node.all_stores for part in (store.body, store.guard))):
            zone.steady(expr)
        return zone


class _Reads(Zone):
    """Also notes how far from each cut an element must be for all that it reads to be right."""

    def __init__(
        self, symbol: SymbolRef, length: Trend, places: Mapping[Expr, Trend], margins: Mapping[Value, Margin]
    ) -> None:
        super().__init__(symbol, length, places)
        self._margins = margins
        self.reach_before: Bound = -math.inf
        self.reach_after: Bound = -math.inf

    def derive(self, expr: Expr) -> Trend:
        if not isinstance(expr, Load):
            return super().derive(expr)
        margin = self._margins.get(expr.tensor)
        for axis, coordinate in enumerate(expr.args):
            if margin is None or axis != margin.axis:
                self.steady(coordinate)
                continue
            at = self.trend(coordinate).times(1 / margin.rate)
            if at.per_start != self.length.per_start or at.per_end or not math.isfinite(at.high - at.low):
                raise NotLocal(_READS_AFAR)
            self.reach_before = max(self.reach_before, margin.before - at.low)
            self.reach_after = max(self.reach_after, margin.after + at.high)
        return Trend.within(0, 1) if expr.dtype.kind == "bool" else UNKNOWN
