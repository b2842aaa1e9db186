"""Multiply the codes of quantised factors, with their scales and zero points outside the sum.

Over k, the sum of (a - za)(b - zb) is sum(ab) - za sum(b) - zb sum(a - za). Padding is the zero point, so this holds at
a window's edge too. Wrapping integers make it exact.
"""

from dataclasses import replace

import numpy as np

from vkplan.compiler.codegen.kernels import tensor_cores
from vkplan.compiler.codegen.kernels.resident import choice as resident
from vkplan.compiler.codegen.traversal import MIN_PADDED
from vkplan.compiler.ir.byte_codes import ZERO, Dequantised, Quantiser, without_round_trip
from vkplan.compiler.ir.conditionals import within_choices
from vkplan.compiler.ir.dtypes import F32, I8, I32, Array, DType
from vkplan.compiler.ir.evaluate import Evaluator
from vkplan.compiler.ir.expr import Expr, Result, const
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.indexing import Index, capacity, extents
from vkplan.compiler.ir.nodes import Contract, Map, Primitive, Reduce, Stage, Store
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.rewriting import find, rewriting, substitution
from vkplan.compiler.ir.values import Load, Value
from vkplan.compiler.passes.fusion import inline, is_constant
from vkplan.compiler.passes.options import Options
from vkplan.compiler.passes.target.requantising import by_reciprocal, cheapened, pooling_codes, tabulated

MOST_TERMS = (1 << 31) // 255**2  # with more, an int32 may wrap where a float would not
EXACT_IN_FLOAT = 1 << 24
MIN_SHARERS = 8  # rows or columns, that make it pay to sum the other factor in a kernel of its own


def multiply_bytes(graph: Graph, options: Options) -> None:
    sums: dict[tuple[Expr, Index, Index], Expr] = {}
    open_sums: set[Value] = set()  # what follows from sums of floats, whose rounding ONNX leaves open
    for node in graph:
        if isinstance(node, Reduce) and (pool := pooling_codes(node)):
            graph.replace([node], [pool])
        elif isinstance(node, Contract) and (factors := _factors_of(node)):
            product = _Product(node, *factors, sums)
            rewritten = product.in_halves(options) or product.in_integers()
            graph.replace([node], [*product.before, rewritten])
            open_sums.update(node.outputs if node.left.dtype.is_float else ())
    for node in graph if options.precision == "fp16" and open_sums else ():
        if isinstance(node, Map):
            _stage_quantiser(graph, node, open_sums, options)


def _factors_of(node: Contract) -> tuple[Dequantised, Dequantised] | None:
    left, right = map(Dequantised.of, node.operands())
    terms = capacity(*extents(node.k))
    if not left or not right or not node.k or terms == 0 or (node.left.dtype.is_float and terms > MOST_TERMS):
        return None
    if not all(part.variables.isdisjoint(node.k) for each in (left, right) for part in (each.zero, each.scale)):
        return None
    return left.signed, right.signed


class _Product:
    def __init__(
        self, node: Contract, left: Dequantised, right: Dequantised, sums: dict[tuple[Expr, Index, Index], Expr]
    ) -> None:
        self.node, self.left, self.right, self._sums = node, left, right, sums
        self.before: list[Primitive] = []  # the nodes that sum its factors
        self._axes = node.batch + node.n + node.k
        is_fixed = all(isinstance(size, int) for size in extents(self._axes))
        self._has_weights = is_fixed and bool(find(Load, [right.codes])) and is_constant(right.codes - right.zero)

    def in_halves(self, options: Options) -> Contract | None:
        """Few channels suit the kernels for halves. Those hold every code, and fp32 every sum that is small enough."""
        node = self.node
        if not (node.is_convolution and self._has_weights and tensor_cores.has_tensor_cores(options.target)):
            return None
        trial = replace(node, left=_centred(self.left, F32), right=_centred(self.right, F32), half=True)
        is_first = len(node.k) > 1 and capacity(*extents(node.k[-1:])) < MIN_PADDED and not node.batch
        if not (is_first or resident.is_preferred(trial, options.target)):
            return None
        weights = Evaluator().tabulate_as(trial.right, self._axes, F32)
        if 255 * np.abs(weights).sum(axis=tuple(range(-len(node.k), 0))).max(initial=0) >= EXACT_IN_FLOAT:
            return None
        return self._finished(replace(trial, right=self._constant(weights)), Result(0, F32))

    def in_integers(self) -> Contract:
        node, left, right = self.node, self.left, self._symmetric_right()
        rows, columns = (capacity(*extents(axes)) for axes in (node.m, node.n))
        total: Expr = Result(0, I32)
        if (right.zero is not ZERO and columns < MIN_SHARERS) or (
            left.zero is not ZERO and rows < MIN_SHARERS and not self._has_weights
        ):
            return self._finished(
                replace(node, left=_centred(left, I32), right=_centred(right, I32), half=False), total
            )
        if left.zero is not ZERO:
            total -= left.zero * self._sum_of(right.codes, node.n)
        if right.zero is not ZERO:
            total -= right.zero * self._sum_of(_centred(left, I32), node.m)
        return self._finished(replace(node, left=left.codes, right=right.codes, half=False, in_bytes=True), total)

    def _symmetric_right(self) -> Dequantised:
        """Weights as signed bytes, and with no zero point if a byte holds them without one."""
        right = self.right
        if not self._has_weights or (right.zero is ZERO and isinstance(right.codes.args[0], Load)):
            return right
        codes = Evaluator().tabulate_as(right.codes, self._axes, I8)
        zeros = Evaluator().tabulate(right.zero, self._axes[: -len(self.node.k)])
        summed = tuple(range(-len(self.node.k), 0))
        if (codes.min(summed) - zeros >= -128).all() and (codes.max(summed) - zeros <= 127).all():
            codes, right = codes - np.expand_dims(zeros, summed).astype(np.int8), right._replace(zero=ZERO)
        return right._replace(codes=self._constant(codes).cast(I32))

    def _constant(self, data: Array) -> Expr:
        name = find(Load, [self.right.codes])[0].tensor.name
        return Value.constant(f"{name}.codes", data)[self._axes]

    def _sum_of(self, factor: Expr, own: Index) -> Expr:
        """Over K, at each place along the batch and the factor's own axes."""
        node, axes = self.node, self.node.batch + own
        if (factor, axes, node.k) not in self._sums:
            sums = Value(f"{find(Load, [factor, self.right.codes])[0].tensor.name}.sums", extents(axes), I32)
            if own is node.n and self._has_weights and is_constant(factor):
                codes = Evaluator().tabulate_as(factor, self._axes, I8)
                sums.data = np.asarray(codes.sum(tuple(range(-len(node.k), 0)), np.int32))
            else:
                stages, stores = (Stage(Op.ADD, factor),), (Store(sums, axes, Result(0, I32)),)
                self.before.append(Reduce(axes=axes, row=node.k, stages=stages, stores=stores, origin=node.origin))
            self._sums[factor, axes, node.k] = sums[axes]
        return self._sums[factor, axes, node.k]

    def _finished(self, product: Contract, total: Expr) -> Contract:
        """With an epilogue that makes the original sum from this total."""
        dtype = self.node.left.dtype
        if dtype.is_float:
            total = (total.cast(F32) * tabulated(self.left.scale * self.right.scale, product)).cast(dtype)
        restate = substitution({Result(0, dtype): total.cast(dtype)})
        return cheapened(product.with_stores(lambda store: store.rewritten(restate)), is_exact=not dtype.is_float)


def _centred(factor: Dequantised, dtype: DType) -> Expr:
    """Less its zero point. Padding is then plainly zero."""

    def centred(codes: Expr) -> Expr:
        return const(0, dtype) if codes is factor.zero else (codes - factor.zero).cast(dtype)

    return within_choices(factor.codes, centred)


def _stage_quantiser(graph: Graph, source: Map, open_sums: set[Value], options: Options) -> None:
    """A first layer quantises a float input as it reads it, where under fp16 it would have rounded it to a half."""
    (store, *others), readers = source.stores, graph.readers(source.outputs[0])
    quantiser = Quantiser.of(store.body)
    if others or not quantiser or len(source.loads) != 1 or graph.is_output(store.target):
        return
    products = [each for each in readers if isinstance(each, Contract) and each.outputs[0] in open_sums]
    factor_of = [each for each in products if any(load.tensor is store.target for load in find(Load, each.operands()))]
    if len(products) == len(readers) and factor_of and all(each.half and not each.batch for each in factor_of):
        for reader in products:
            fused = inline(source.rewritten(rewriting(by_reciprocal)), reader, graph, options.target)
            graph.replace([fused], [fused.rewritten(rewriting(without_round_trip))])
