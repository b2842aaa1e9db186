"""A plan's records of how its inputs can be cut.

The graph that is compiled says nothing of larger inputs: its fixed sizes are plain numbers, and what its ranges decide
has been simplified away. So the axes that look local are imported once more, with their lengths open.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

from vkplan.compiler.frontend.bindings import Bindings
from vkplan.compiler.frontend.importer import import_model
from vkplan.compiler.frontend.model import Model
from vkplan.compiler.ir.expr import Dim, SymbolRef, lift
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.indexing import symbols_among
from vkplan.compiler.ir.nodes import Node
from vkplan.compiler.ir.values import Value
from vkplan.compiler.tiling.grouping import Cut, traced_cuts
from vkplan.compiler.tiling.margins import ROOM, Margin, Margins, rate_of
from vkplan.compiler.tiling.tracing import Trace
from vkplan.compiler.tiling.trends import SEES_ALL
from vkplan.runtime.format.errors import ModelError
from vkplan.runtime.format.records import Symbol
from vkplan.runtime.format.tilings import Field, Tiling

OPEN_LENGTH = 1 << 20  # room to enlarge it 512 times, within the indices that stand for "to the end" in a Slice
_SIMPLE_RATE = 8  # between fixed sizes, a ratio with larger terms than this comes of cropping, not of a stride


def survey(graph: Graph, model: Model, bindings: Bindings) -> tuple[Tiling, ...]:
    """`graph` is the model's at these bindings, before any pass."""
    if graph.states:
        return ()
    traces = traced_cuts(graph)
    fields = {cut: _likely_fields(graph, cut, trace) for cut, trace in traces.items()}
    claims = Counter((field.output, field.axis) for found in fields.values() for field in found.values() if field)
    tilings: dict[Cut, Tiling] = {}
    local = []
    for cut, trace in traces.items():
        joined = tuple(field for field in fields[cut].values() if field and claims[field.output, field.axis] == 1)
        lost = [name for name in fields[cut] if name not in (field.output for field in joined)]
        tilings[cut] = tiling = Tiling(cut.ports, () if lost else joined)
        if node := trace.first_to_see_all:
            tilings[cut] = _barred(tiling, node, SEES_ALL)
        elif any(field and claims[field.output, field.axis] > 1 for field in fields[cut].values()):
            tilings[cut] = replace(tiling, reason=f"output '{lost[0]}' runs it together with another axis")
        else:
            local.append(cut)
    proved = _proved(local, tilings, model, bindings)
    # A fixed length that the model spells out spoils the other axes while it is open.
    others = [cut for cut in local if not (isinstance(cut.size, int) and proved[cut].reason)]
    if others != local and any(proved[cut].reason for cut in others):
        proved |= _proved(others, tilings, model, bindings)
    return tuple((tilings | proved).values())


def _likely_fields(graph: Graph, cut: Cut, trace: Trace) -> dict[str, Field | None]:
    """Where each output that depends on the axis has it, which is enough for blending. None if that is unclear."""
    from_data = graph.bound_symbols()

    def field(output: Value) -> Field | None:
        if output.shown_rank is not None or not from_data.isdisjoint(symbols_among(map(lift, output.shape))):
            return None
        source, along = cut.places[0]
        symbols, axes = lift(cut.size).variables, trace.axes[output]
        axes = {axis for axis in axes if symbols <= lift(output.shape[axis]).variables}
        axis = min(axes) if len(axes) == 1 else along - len(source.shape) + len(output.shape)
        if axis not in axes:
            return None
        twins = [each for each in axes if symbols or output.shape[each] == output.shape[axis]]
        if len(twins) > source.shape.count(cut.size):  # as in a table of every pair, which no tile holds
            return None
        rate = _rate(output.shape[axis], cut.size)
        return Field(output.name, axis, *rate.as_integer_ratio()) if rate else None

    return {output.name: field(output) for output in graph.outputs if output in trace.axes}


def _rate(size: Dim, source: Dim) -> Fraction | None:
    if isinstance(source, int):
        ratio = Fraction(size, source) if isinstance(size, int) else None
        return ratio if ratio and min(ratio.as_integer_ratio()) <= _SIMPLE_RATE else None
    rate = rate_of(size, symbols_among([source])[0])
    return rate if rate and rate > 0 else None


def _proved(cuts: Sequence[Cut], likely: Mapping[Cut, Tiling], model: Model, bindings: Bindings) -> dict[Cut, Tiling]:
    """A model may be local only at lengths that its strides divide, as when it resizes to another tensor's shape."""
    multiples = dict.fromkeys(cuts, 1)
    while multiples:
        symbols = {cut: _open_length(cut, multiple) for cut, multiple in multiples.items()}
        opened = {port: symbol for cut, symbol in symbols.items() for port in cut.ports}
        try:
            graph = import_model(model, replace(bindings, opened=opened))
        except ModelError as error:
            return {cut: replace(likely[cut], reason=f"the model takes no other length: {error}") for cut in cuts}
        found = {cut: Margins(graph, SymbolRef(symbol)) for cut, symbol in symbols.items()}
        stricter = {
            cut: margins.alignment
            for cut, margins in found.items()
            if margins.obstacle and multiples[cut] < margins.alignment and _holds_multiple(cut.size, margins.alignment)
        }
        if not stricter:
            return {cut: _tiling(replace(likely[cut], multiple=multiples[cut]), found[cut], graph) for cut in cuts}
        multiples |= stricter
    return {}


def _holds_multiple(size: Dim, step: int) -> bool:
    return lift(size).high // step * step >= max(lift(size).low, 1)


def _open_length(cut: Cut, multiple: int) -> Symbol:
    size, (name, axis) = lift(cut.size), cut.ports[0]
    return Symbol(f"the length of {name}.{axis}", size.low, max(OPEN_LENGTH, ROOM * size.high), multiple)


def _tiling(likely: Tiling, margins: Margins, graph: Graph) -> Tiling:
    if margins.obstacle:
        return _barred(likely, *margins.obstacle)
    fields = tuple(_field(output.name, margins.of[output]) for output in graph.outputs if output in margins.of)
    return replace(likely, fields=fields, alignment=margins.alignment, least=math.ceil(margins.least_length))


def _field(output: str, margin: Margin) -> Field:
    # The last element before a place lies a step short of it.
    before, after = margin.before, margin.after - Fraction(1, margin.rate.numerator)
    return Field(output, margin.axis, *margin.rate.as_integer_ratio(), math.ceil(before), max(math.ceil(after), 0))


def _barred(tiling: Tiling, node: Node, reason: str) -> Tiling:
    return replace(tiling, obstacle=node.origin[0] if node.origin else "", reason=reason)
