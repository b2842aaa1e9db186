"""Make the way from a sum of codes to the next codes short."""

from dataclasses import replace

import numpy as np

from vkplan.compiler.ir.byte_codes import (
    ONE,
    ZERO,
    Dequantised,
    Quantiser,
    dividend_of,
    is_unchanged,
    without_round_trip,
)
from vkplan.compiler.ir.conditionals import where
from vkplan.compiler.ir.dtypes import F32, I32
from vkplan.compiler.ir.evaluate import Evaluator
from vkplan.compiler.ir.expr import Const, Expr, Result, apply, const
from vkplan.compiler.ir.indexing import extents
from vkplan.compiler.ir.nodes import Contract, Reduce, Stage, identity_of
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.rewriting import find, rewriting
from vkplan.compiler.ir.values import Load, Value
from vkplan.compiler.passes.fusion import is_constant

Terms = dict[Expr, Expr]  # a sum: each term's weight, which is a constant of its column. The constant term is ONE


def cheapened(node: Contract, is_exact: bool) -> Contract:
    """Unless its sum is exact, ONNX leaves its rounding open, and each quantiser after it is one multiply-add."""

    def rule(x: Expr) -> Expr | None:
        if x.op is Op.SATURATE and not is_exact and find(Result, x.args[:1]):
            return _folded(x, node)
        if x.op in (Op.ADD, Op.SUB) and x.dtype is I32 and _is_tabular(x.args[1], node):
            return _with_one_offset(x, node)
        return without_round_trip(x)

    rewrite = rewriting(rule)
    return node.with_stores(lambda store: replace(store, body=rewrite(store.body)))


def _is_tabular(x: Expr, node: Contract) -> bool:
    columns = node.batch + node.n
    is_fixed = all(isinstance(size, int) for size in extents(tuple(x.variables & set(columns))))
    return x.variables <= set(columns) and is_fixed and is_constant(x)


def tabulated(x: Expr, node: Contract) -> Expr:
    """As one number or one load, if it is a constant of the product's column."""
    if isinstance(x, Const) or not _is_tabular(x, node):
        return x
    axes = tuple(axis for axis in node.batch + node.n if axis in x.variables)
    with np.errstate(all="ignore"):
        data = Evaluator().tabulate_as(x, axes, x.dtype)
    if data.size and (data == data.flat[0]).all():
        return const(data.flat[0].item(), x.dtype)
    table = Value.constant(f"{node.outputs[0].name}.{'factors' if x.dtype.is_float else 'offsets'}", data)
    table.fp32_reason = "requantises"
    return table[axes]


def _with_one_offset(x: Expr, node: Contract) -> Expr:
    """A zero point's share of a sum and an integer bias, as one table."""
    rest, offset = x, ZERO
    while (op := rest.op) is not None and op in (Op.ADD, Op.SUB) and _is_tabular(rest.args[1], node):
        rest, offset = rest.args[0], apply(op, offset, rest.args[1])
    return rest + tabulated(offset, node) if isinstance(rest, Result) else x


def _folded(saturate: Expr, node: Contract) -> Expr | None:
    steps, low, high = saturate.args
    terms = _terms_of(steps, node)
    # Rounding keeps order, so a Relu or a Clip only narrows the range.
    while len(terms) == 1 and (bound := next(iter(terms))).op in (Op.MIN, Op.MAX) and isinstance(bound.args[1], Const):
        weight = terms[bound]
        if not isinstance(weight, Const) or not weight.value > 0 or np.isnan(bound.args[1].value):
            break
        end = apply(Op.SATURATE, bound.args[1] * weight, low, high).cast(F32)
        low, high = (end, high) if bound.op is Op.MAX else (low, end)
        terms = _scaled(_terms_of(bound.args[0], node), weight)
    weights = {term: tabulated(weight, node) for term, weight in terms.items()}
    if not all(map(_is_finite, weights.values())):
        return None
    total = weights.pop(ONE, None)
    for term, weight in weights.items():
        total = term * weight if total is None else apply(Op.MULTIPLY_ADD, term, weight, total)
    return None if total is None else apply(Op.SATURATE, total, low, high)


def _is_finite(x: Expr) -> bool:
    return bool(np.isfinite(x.tensor.data if isinstance(x, Load) and x.tensor.data is not None else x.array()).all())


def _terms_of(x: Expr, node: Contract) -> Terms:
    """Of a float32, or of an int32 that is about to become one."""
    if _is_tabular(x, node):
        return {ONE: x.cast(F32)}
    if x.op is Op.CAST and x.dtype is F32 and (x.args[0].dtype is I32 or x.args[0].dtype.is_float):
        is_rounded = x.args[0].dtype.is_float and x.args[0].op is Op.CAST  # to a type that the model asks for
        return {x: ONE} if is_rounded or x.args[0].dtype.bits > 32 else _terms_of(x.args[0], node)
    if x.op in (Op.ADD, Op.SUB) and (x.dtype.is_float or _is_tabular(x.args[1], node)):
        terms = _terms_of(x.args[0], node)
        for term, weight in _terms_of(x.args[1], node).items():
            terms[term] = apply(x.op, terms.get(term, const(0, F32)), weight)
        return terms
    if x.op in (Op.MUL, Op.DIV, Op.EXACT_DIV) and x.dtype.is_float:
        varying, factor = x.args[::-1] if x.op is Op.MUL and _is_tabular(x.args[0], node) else x.args
        if _is_tabular(factor, node):
            return _scaled(_terms_of(varying, node), apply(x.op, ONE, factor.cast(F32)))
    return {x.cast(F32): ONE}


def _scaled(terms: Terms, factor: Expr) -> Terms:
    return {term: weight * factor for term, weight in terms.items()}


def by_reciprocal(x: Expr) -> Expr | None:
    """A rule for `rewriting`, where a dividend may be rounded anyway."""
    return x.args[0] * (1 / x.args[1]) if x.op is Op.EXACT_DIV else None


def pooling_codes(node: Reduce) -> Reduce | None:
    """The greatest code stands for the greatest number, so a pool that keeps its scale needs no floats."""
    if len(node.stages) != 1 or node.stages[0].combiner is not Op.MAX or len(node.all_stores) != 1 or node.row_stores:
        return None
    (store,), body = node.stores, node.stages[0].body
    is_padded = body.op is Op.WHERE and body.args[2] is identity_of(Op.MAX, body.dtype)
    quantiser, source = Quantiser.of(store.body), Dequantised.of(body.args[1] if is_padded else body)
    if not quantiser or not source or not is_unchanged(quantiser, source):
        return None
    if dividend_of(quantiser) is not Result(0, body.dtype).cast(F32):
        return None
    dtype = quantiser.dtype
    codes = source.codes.args[0] if source.codes.op is Op.CAST else source.codes.cast(dtype)
    stage = Stage(Op.MAX, where(body.args[0], codes, identity_of(Op.MAX, dtype)) if is_padded else codes)
    return replace(node, stages=(stage,), stores=(replace(store, body=Result(0, dtype)),))
