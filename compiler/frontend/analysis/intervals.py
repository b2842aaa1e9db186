"""The least and greatest value that an expression can take, which gives a data-dependent size its capacity."""

import math
from itertools import product
from typing import TypeAlias

from vkplan.compiler.frontend.builder import builder
from vkplan.compiler.frontend.limits import MAX_ELEMENTS
from vkplan.compiler.frontend.size_range import Range
from vkplan.compiler.ir.dtypes import BOOL, INDEX
from vkplan.compiler.ir.expr import Checked, Const, Expr, Result, lift
from vkplan.compiler.ir.indexing import extents, size_of
from vkplan.compiler.ir.nodes import Map, Prefix, Reduce, Stage
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.rewriting import walk
from vkplan.compiler.ir.values import Load, Value

Interval: TypeAlias = tuple[float, float]

_ANY: Interval = (-math.inf, math.inf)
_DEPTH = 24  # nodes to look back through


def label_of(value: Value) -> str:
    """The ONNX tensor under whose name the user bounds this value."""
    return builder().stems.get(value, value.name)


def users_range(label: str) -> Range | None:
    given = builder().bindings.dims.get(label)
    return None if given is None else Range.of(given, f"'{label}'", -MAX_ELEMENTS)


def interval(expr: Expr) -> Interval:
    return _Intervals().of(expr, {}, _DEPTH)


class _Intervals:
    def __init__(self) -> None:
        self._values: dict[Value, Interval] = {}

    def of(self, expr: Expr, results: dict[Expr, Interval], depth: int) -> Interval:
        done = dict(results)
        for part in walk([expr]):
            if part not in done:
                found = self._of_value(part.tensor, depth) if isinstance(part, Load) else _of_part(part, done)
                done[part] = _within_type(part, found)
        return done[expr]

    def _of_value(self, value: Value, depth: int) -> Interval:
        if value not in self._values:
            self._values[value] = self._look_back(value, depth - 1) if depth else _ANY
        return self._values[value]

    def _look_back(self, value: Value, depth: int) -> Interval:
        if value.data is not None:
            return (float(value.data.min()), float(value.data.max())) if value.data.size else (0, 0)
        if value.size == 1 and not value.dtype.is_float and (given := users_range(value.name)):
            return given.low, given.high
        node = builder().producers.get(value)
        if not isinstance(node, Map | Reduce | Prefix) or len(node.all_stores) != 1:
            return _ANY
        stages: tuple[Stage, ...] = ()
        count = lift(1)
        if isinstance(node, Reduce | Prefix):
            stages, axes = (node.stages, node.row) if isinstance(node, Reduce) else ((node.stage,), (node.along,))
            count = lift(size_of(extents(axes)))
        results: dict[Expr, Interval] = {}
        for number, stage in enumerate(stages):
            total, each = Result(number, stage.body.dtype), self.of(stage.body, results, depth)
            if stage.combiner is Op.ADD:
                each = _times(each, (min(count.low, 1) if isinstance(node, Prefix) else count.low, count.high))
            results[total] = _within_type(total, _ANY if stage.combiner is Op.MUL else each)
        return self.of(node.all_stores[0].body, results, depth)


def _within_type(part: Expr, found: Interval) -> Interval:
    """Wide integers are taken not to wrap. If one does, it falls outside its capacity and the run says so."""
    low, high = (-math.inf, math.inf) if part.dtype.bits >= 32 else part.dtype.limits
    return found if low <= found[0] <= found[1] <= high else (low, high)


def _times(a: Interval, b: Interval) -> Interval:
    corners = [x * y if x and y else 0 for x, y in product(a, b)]
    return min(corners), max(corners)


def _of_part(part: Expr, done: dict[Expr, Interval]) -> Interval:
    if isinstance(part, Const):
        return part.value, part.value
    if part.dtype is BOOL:
        return 0, 1
    if isinstance(part, Checked):
        return done[part.args[1]]
    if part.dtype is INDEX and part.op not in (Op.CAST, Op.WHERE):
        return part.low, part.high
    match part.op, [done[arg] for arg in part.args]:
        case Op.CAST, [x] if part.dtype.is_float:
            return x
        case Op.CAST | Op.FLOOR | Op.CEIL | Op.ROUND | Op.TRUNC, [(low, high)]:
            return (math.floor(low) if math.isfinite(low) else low, math.ceil(high) if math.isfinite(high) else high)
        case Op.WHERE, [_, a, b]:
            return min(a[0], b[0]), max(a[1], b[1])
        case Op.ADD, [a, b]:
            return a[0] + b[0], a[1] + b[1]
        case Op.SUB, [a, b]:
            return a[0] - b[1], a[1] - b[0]
        case Op.NEG, [x]:
            return -x[1], -x[0]
        case Op.ABS, [x]:
            return 0, max(-x[0], x[1])
        case Op.MUL, [a, b]:
            return _times(a, b)
        case Op.DIV | Op.EXACT_DIV, [a, b] if b[0] > 0:
            return _times(a, (1 / b[1], 1 / b[0]))
        case Op.FLOOR_MOD | Op.FMOD, [a, b] if b[0] > 0:
            return (0 if part.op is Op.FLOOR_MOD or a[0] >= 0 else -b[1]), b[1]
        case Op.MIN, [a, b]:
            return min(a[0], b[0]), min(a[1], b[1])
        case Op.MAX, [a, b]:
            return max(a[0], b[0]), max(a[1], b[1])
        case Op.SQRT, [(_, high)] if high >= 0:
            return 0, math.sqrt(high)
        case Op.SIGMOID, _:
            return 0, 1
        case Op.TANH | Op.SIN | Op.COS | Op.SIGN | Op.ERF, _:
            return -1, 1
    return _ANY
