"""Decide what fp16 may touch: only stored tensors, and products. All other arithmetic is fp32."""

import math
from dataclasses import replace
from enum import IntEnum

import numpy as np

from vkplan.compiler.ir.byte_codes import BYTES
from vkplan.compiler.ir.control import If, Loop
from vkplan.compiler.ir.dtypes import BOOL, F16, F32, HALF_MAX, I32, INDEX
from vkplan.compiler.ir.expr import Checked, Const, Expr, Result
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.indexing import capacity, extents
from vkplan.compiler.ir.nodes import Contract, Prefix, Primitive, Reduce, Scatter, Sieve
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.rewriting import find, walk
from vkplan.compiler.ir.values import Load, Value
from vkplan.compiler.passes.options import Options

LONG_SUM = 128
FEW_TERMS = 8  # so short a product is likelier to be geometry than a layer, and gains nothing from fp16
TINY = 2.0**-12  # weights that are all below this would lose digits as subnormal halves
LARGE_TABLE = 1 << 16


class Risk(IntEnum):
    """Why a number may not survive fp16."""

    NONE = 0
    TINY = 1  # a constant; what is computed from it is judged afresh
    COUNT = 2  # made from integers, such as positions, which fp16 holds only up to 2048
    SUM = 3  # large until it is divided
    HUGE = 4


_REASONS = {Risk.COUNT: "holds counts or positions", Risk.SUM: "holds sums", Risk.HUGE: "may exceed half's range"}
_COORDINATES = "feeds coordinates or integers"
_CARRY_RISK = {Op.ADD, Op.SUB, Op.NEG, Op.ABS, Op.MIN, Op.MAX, Op.WHERE, Op.FLOOR, Op.CEIL, Op.ROUND, Op.TRUNC, Op.CAST}


def choose_precision(graph: Graph, options: Options) -> None:
    analysis = _Analysis(graph, options) if options.precision == "fp16" else None
    for region in graph.nested():
        for node in region:
            if isinstance(node, Contract) and (node.left.dtype is F16 or (analysis and node in analysis.half_products)):
                region.replace([node], [replace(node, half=True)])
    for value, reason in analysis.reasons.items() if analysis else ():
        value.fp32_reason = reason


class _Analysis:
    def __init__(self, graph: Graph, options: Options) -> None:
        self.risks: dict[Value, Risk] = {}
        self.reasons: dict[Value, str] = {}
        self.half_products: set[Contract] = set()
        self._extremes: set[Value] = set()  # each element is a row's greatest or least
        self._compared: set[Value] = set()
        nodes = list(graph.primitives())
        kept = {node for node in nodes if not options.keep_fp32.isdisjoint(node.origin)}
        self._keep_state(graph)
        for node in nodes:
            self._trace_range(node, node in kept)
            self._extremes.update(store.target for store in node.all_stores if self._is_extreme(node, store.body))
        for node in reversed(nodes):
            self._trace_comparisons(node)
            self._trace_sensitivity(node, node in kept)
        factors = {part.tensor for node in self.half_products for part in find(Load, node.operands())}
        for value in {value for node in nodes for value in node.inputs if value.data is not None}:
            if self._risk_of_tensor(value):
                self.reasons[value] = "lies outside half's range"
            elif value not in factors and value.capacity < LARGE_TABLE:
                self.reasons.setdefault(value, "too small to gain from fp16")

    def _keep_state(self, graph: Graph) -> None:
        """What crosses a region's edge may be anything, and may be summed over many iterations."""
        for node in (node for region in graph.nested() for node in region if isinstance(node, If | Loop)):
            edges = [value for region in node.regions for value in region.inputs + region.outputs]
            crossing = [value for value in (*edges, *node.results) if not value.extends]  # a cache is only added to
            self.reasons.update(dict.fromkeys(crossing, "crosses the edge of a loop or branch"))

    def _risk_of_tensor(self, value: Value) -> Risk:
        if value not in self.risks and value.data is not None and value.data.size and value.dtype is F32:
            peak = max(-float(value.data.min()), float(value.data.max()))
            if not math.isfinite(peak):
                peak = float(np.abs(value.data[np.isfinite(value.data)]).max(initial=0))
            self.risks[value] = Risk.HUGE if peak > HALF_MAX else Risk.TINY if 0 < peak < TINY else Risk.NONE
        return self.risks.get(value, Risk.NONE)

    def _trace_range(self, node: Primitive, kept: bool) -> None:
        """Forwards: which tensors may hold numbers that fp16 cannot."""
        risks: dict[Expr, Risk] = {}
        for part in walk(node.expressions()):
            if isinstance(part, Load):
                risks[part] = self._risk_of_tensor(part.tensor)
            else:
                risks[part] = _risk_of_result(node, part, risks) if isinstance(part, Result) else _risk_of(part, risks)
        may_round = not kept and all(risks[factor] is Risk.NONE for factor in node.operands())
        if isinstance(node, Contract) and node.left.dtype is F32 and may_round:
            self.half_products.add(node)
        for store in node.all_stores:
            risk = max(risks[store.body], risks[node.initial]) if isinstance(node, Scatter) else risks[store.body]
            risk = Risk.NONE if risk is Risk.TINY else risk
            self.risks[store.target] = max(risk, Risk.SUM) if kept else risk
            if kept or risk:
                self.reasons[store.target] = "kept by request" if kept else _REASONS[risk]

    def _is_extreme(self, node: Primitive, x: Expr) -> bool:
        if isinstance(x, Result):
            return isinstance(node, Reduce) and node.stages[x.stage].combiner in (Op.MIN, Op.MAX)
        return isinstance(x, Load) and x.tensor in self._extremes

    def _trace_comparisons(self, node: Primitive) -> None:
        """Backwards: an element must still equal its row's maximum when the two meet again in another kernel."""
        roots = [
            part
            for part in walk(node.expressions())
            if part.op in (Op.EQ, Op.LT, Op.LE)
            and all(not isinstance(side, Const) for side in part.args)
            and any(isinstance(side, Load) and side.tensor in self._extremes for side in part.args)
        ]
        for store in node.all_stores:
            if store.target in self._compared and store.target in self._extremes:
                roots += [store.body, *node.operands()]
        self._compared.update(part.tensor for part in find(Load, roots))
        self._keep(roots, "is compared with a row's extreme")

    def _trace_sensitivity(self, node: Primitive, kept: bool) -> None:
        """Backwards: which tensors become coordinates or exponents, where a rounding error is magnified."""
        parts = list(walk(node.expressions()))
        roots = list(filter(_becomes_an_integer, parts))
        roots += [store.body for store in node.all_stores if self.reasons.get(store.target) == _COORDINATES]
        is_layer = isinstance(node, Contract) and capacity(*extents(node.k)) > FEW_TERMS
        if isinstance(node, Sieve) or (not is_layer and find(Result, roots)):
            roots += node.operands()
            self.half_products -= {node}
        self._keep(roots, _COORDINATES)
        if isinstance(node, Reduce):
            stages = (stage.body for stage in node.stages if stage.body.op is Op.EXP)
            self._keep(list(stages), "feeds a softmax")
        self._keep([part.args[1] for part in parts if _applies_a_scale(part)], "is the scale of a quantised tensor")
        if kept:
            self._keep(parts, "kept by request")

    def _keep(self, roots: list[Expr], reason: str) -> None:
        for part in walk(roots):
            if (
                isinstance(part, Load) and self.reasons.get(part.tensor) != _COORDINATES
            ):  # that reason is traced further
                self.reasons[part.tensor] = reason


def _becomes_an_integer(x: Expr) -> bool:
    """A byte that is widened is a quantised number, which has been rounded far more coarsely than fp16 would."""
    return x.op is Op.CAST and x.dtype.bits >= 32 and not x.dtype.is_float and x.args[0].dtype not in BYTES


def _applies_a_scale(x: Expr) -> bool:
    """To quantise, or to an integer sum. Scales, and the more their products, are often subnormal as halves."""
    scaled = x.args[0] if x.op is Op.MUL else x
    return x.op is Op.EXACT_DIV or (x.op is Op.MUL and scaled.op is Op.CAST and Result(0, I32) in scaled.variables)


def _risk_of_result(node: Primitive, part: Result, risks: dict[Expr, Risk]) -> Risk:
    if isinstance(node, Contract):
        worst = max(risks[node.left], risks[node.right])
        scales_positions = worst is Risk.COUNT and capacity(*extents(node.k)) <= FEW_TERMS  # as for a rotation's angles
        return worst if worst is Risk.HUGE or scales_positions else Risk.NONE
    if isinstance(node, Sieve):
        return Risk.NONE
    assert isinstance(node, Reduce | Prefix)
    stage = node.stages[part.stage] if isinstance(node, Reduce) else node.stage
    is_long = isinstance(node, Prefix) or capacity(*extents(node.inner_axes)) > LONG_SUM
    own = {Op.MUL: Risk.HUGE, Op.ADD: Risk.SUM if is_long else Risk.NONE}.get(stage.combiner, Risk.NONE)
    return max(own, risks[stage.body])


def _risk_of(part: Expr, risks: dict[Expr, Risk]) -> Risk:
    """A guess that takes ordinary activations to be of modest size."""
    if not part.dtype.is_float:
        return Risk.NONE
    if isinstance(part, Const):
        return Risk.HUGE if HALF_MAX < abs(part.value) < math.inf else Risk.NONE
    if part.op is Op.CAST and not part.args[0].dtype.is_float:
        source = part.args[0].dtype
        return Risk.COUNT if source is INDEX or source.bits > 8 else Risk.NONE
    if part.op is Op.EXP:  # a softmax has subtracted the row's maximum
        return Risk.NONE if part.args[0].op is Op.SUB and isinstance(part.args[0].args[1], Result) else Risk.HUGE
    if part.op is Op.POW or (part.op is Op.MUL and part.args[0] is part.args[1] and not _is_fraction(part.args[0])):
        return Risk.HUGE
    operands = [arg for arg in part.args if arg.dtype is not BOOL]
    worst = max((risks[arg] for arg in operands), default=Risk.NONE)
    if worst is Risk.COUNT:  # it stays a position for as long as it is only scaled and shifted by constants
        fixed = all(
            risks[arg] or isinstance(arg, Const) or (isinstance(arg, Load) and arg.tensor.data is not None)
            for arg in operands
        )
        return worst if fixed and (_carries_risk(part) or part.op in (Op.MUL, Op.DIV)) else Risk.NONE
    if part.op in (Op.MUL, Op.DIV) and any(_is_spread(arg) for arg in operands):
        return Risk.NONE
    if part.op is Op.DIV:
        return Risk.HUGE if risks[operands[0]] is Risk.HUGE and risks[operands[1]] is not Risk.HUGE else Risk.NONE
    if part.op is Op.MUL:
        return worst if worst is Risk.HUGE else Risk.NONE
    return worst if _carries_risk(part) else Risk.NONE


def _carries_risk(x: Expr) -> bool:
    return x.op in _CARRY_RISK or isinstance(x, Checked)


def _is_spread(x: Expr) -> bool:
    """Whether it is the root of a row's statistic, by which a normalisation brings any data to a modest size."""
    return x.op in (Op.SQRT, Op.RSQRT) and any(isinstance(part, Result) for part in x.variables)


def _is_fraction(x: Expr) -> bool:
    """Whether it is made from a number less its floor, as an interpolation's weights are."""
    return any(part.op is Op.FLOOR for part in walk([x]))
