"""For a device without 64-bit integers, find those that 32 bits can hold.

A kernel sees only the ranges within it. This follows them through constants, tensors and sums.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import starmap

from vkplan.compiler.ir.dtypes import I32, I64, U64
from vkplan.compiler.ir.expr import Dim, Expr, Result, lift
from vkplan.compiler.ir.graph import Graph, regions_of
from vkplan.compiler.ir.indexing import extents, size_of
from vkplan.compiler.ir.magnitudes import Span
from vkplan.compiler.ir.nodes import Contract, Prefix, Primitive, Reduce, Scatter, Stage, identity_of
from vkplan.compiler.ir.opcodes import Combiner, Op
from vkplan.compiler.ir.ranges import Ranges, holds, hull, unless_wrapped
from vkplan.compiler.ir.rewriting import rewriting
from vkplan.compiler.ir.values import Load, Value
from vkplan.compiler.passes.options import Options
from vkplan.runtime.format.target import INT64

_WIDE = (I64, U64)


def narrow_integers(graph: Graph, options: Options) -> None:
    if INT64 in options.target.features:
        return
    spans: dict[Value, Span] = {}
    _narrow_region(graph, spans)
    for value in spans.keys() - {*graph.inputs, *graph.outputs}:
        if value.dtype in _WIDE and holds(I32, spans[value]):
            why = value.stored.why._replace(format="its values fit, and the target has no 64-bit integers")
            value.layout = replace(value.stored, format=I32, bits=32, why=why)


def _narrow_region(graph: Graph, spans: dict[Value, Span]) -> None:
    for node in graph:
        for region in regions_of(node):
            _narrow_region(region, spans)
        if isinstance(node, Primitive):
            ranges = _note_ranges(node, spans)
            graph.replace([node], [_narrowed(node, ranges)])


def _note_ranges(node: Primitive, spans: dict[Value, Span]) -> Ranges:
    """Add the node's constants and outputs to `spans`."""
    for value in node.inputs:
        if value.dtype in _WIDE and value.data is not None and value.data.size and value not in spans:
            spans[value] = int(value.data.min()), int(value.data.max())

    def given(x: Expr) -> Span | None:
        if isinstance(x, Result) and (stages := _stages(node)):
            combiner, body = stages[x.stage].combiner, stages[x.stage].body
            count = size_of(extents([node.along] if isinstance(node, Prefix) else node.inner_axes))
            start = ranges(identity_of(combiner, x.dtype)) if lift(count).low == 0 else ranges(body)
            return _combined(combiner, start, ranges(body), count)
        return spans.get(x.tensor) if isinstance(x, Load) else None

    ranges = Ranges(given)
    for store in node.all_stores:
        if store.target.dtype.kind in ("int", "uint"):
            span: Span | None = ranges(store.body)
            if isinstance(node, Scatter):
                span = _combined(node.combiner, ranges(node.initial), ranges(store.body), size_of(extents(node.axes)))
            spans[store.target] = hull(*spans.get(store.target, ()), *unless_wrapped(span, store.target.dtype))
    return ranges


def _stages(node: Primitive) -> Sequence[Stage]:
    if isinstance(node, Contract):
        return node.as_reduce().stages
    return node.stages if isinstance(node, Reduce) else [node.stage] if isinstance(node, Prefix) else []


def _combined(combiner: Combiner | None, start: Span, term: Span, count: Dim) -> Span | None:
    """The range of a number into which as many as `count` terms have gone."""
    if combiner is Op.ADD:
        return start[0] + min(term[0], 0) * lift(count).high, start[1] + max(term[1], 0) * lift(count).high
    return None if combiner is Op.MUL else hull(*start, *term)


def _narrowed(node: Primitive, ranges: Ranges) -> Primitive:
    """What fits goes through a cast to int32, which the emitter moves on towards the leaves."""

    def fits(x: Expr) -> bool:
        return x.dtype in _WIDE and ranges.fit(x)

    def marked(x: Expr) -> Expr | None:
        return x.cast(I32).cast(x.dtype) if x.op not in (None, Op.CAST) and fits(x) else None

    def narrow_result(x: Expr) -> Expr | None:
        return Result(x.stage, I32).cast(x.dtype) if isinstance(x, Result) and fits(x) else None

    def narrow_stage(number: int, stage: Stage) -> Stage:
        return replace(stage, body=stage.body.cast(I32)) if fits(Result(number, stage.body.dtype)) else stage

    node = node.rewritten(rewriting(marked)).rewritten(rewriting(narrow_result))
    if isinstance(node, Contract) and fits(Result(0, node.left.dtype)):
        return replace(node, left=node.left.cast(I32), right=node.right.cast(I32))
    if isinstance(node, Reduce):
        return replace(node, stages=tuple(starmap(narrow_stage, enumerate(node.stages))))
    return replace(node, stage=narrow_stage(0, node.stage)) if isinstance(node, Prefix) else node
