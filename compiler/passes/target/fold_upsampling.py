"""Convolve the small image instead of its nearest-neighbour enlargement.

Several taps of a window then read one pixel, so their weights are summed beforehand: 3×3 over twice the size is 2×2
for each of four phases, at 4/9 of the products. The phases become more columns, as in a transposed convolution.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vkplan.compiler.codegen.kernels.windows import Slide, slides_of
from vkplan.compiler.codegen.selector import usual_sizes
from vkplan.compiler.ir.dtypes import F32, Array
from vkplan.compiler.ir.evaluate import Evaluator
from vkplan.compiler.ir.expr import Expr, IndexConst, Var, all_of
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.indexing import ceil_div, extents, inside, size_of
from vkplan.compiler.ir.nodes import Contract, PlainSum
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.rewriting import find, substitution, walk
from vkplan.compiler.ir.values import Load, Value
from vkplan.compiler.passes.options import Options
from vkplan.compiler.passes.target.pack_weights import should_pack

MAX_PRODUCTS = 0.7  # as a share of those before
ROWS_PER_GROWTH = 256  # the weights grow too, and only a product with many rows is not bound by reading them
MAX_GROWTH = 8


class Fold(NamedTuple):
    """A slide whose factor depends only on `(axis + tap + shift) // scale`, which becomes `cell + step`."""

    slide: Slide
    scale: int
    shift: int

    @property
    def cell(self) -> Expr:
        return Var(f"cell_{self.slide.axis}", ceil_div(self.slide.length + self.shift, self.scale))

    @property
    def phase(self) -> Expr:
        return Var(f"phase_{self.slide.axis}", self.scale)

    @property
    def steps(self) -> int:
        return ceil_div(self.slide.taps - 1, self.scale) + 1

    @property
    def step(self) -> Expr:
        return Var(f"step_{self.slide.axis}", self.steps)

    @property
    def output(self) -> Expr:
        """It is out of range in the first and last cells."""
        return self.scale * self.cell + self.phase - self.shift

    def applied(self, left: Expr, within: Expr | int = 0) -> Expr:
        source = self.scale * (self.cell + self.step) + within - self.shift
        return substitution({self.slide.source: source})(self.slide.applied(left))

    def summed(self, weights: Array, axis: int) -> Array:
        """With the steps in the taps' place, and the phases along a new last axis."""
        taps, steps, phases = np.ix_(range(self.slide.taps), range(self.steps), range(self.scale))
        reads = ((phases + taps) // self.scale == steps).astype(weights.dtype)
        return np.moveaxis(np.tensordot(weights, reads, (axis, 0)), -2, axis)


def fold_upsampling(graph: Graph, options: Options) -> None:
    for node in graph:
        if isinstance(node, Contract) and node.is_convolution and _scales(node.left) and should_pack(node, options):
            folds = [fold for slide in slides_of(node) if (fold := _fold_of(node.left, slide))]
            if folds and _pays(node, folds, options) and (folded := _folded(node, folds)):
                graph.replace([node], [folded])


def _scales(left: Expr) -> list[int]:
    divisors = (part.args[1] for part in walk([left]) if part.op is Op.FLOORDIV)
    return sorted({each.value for each in divisors if isinstance(each, IndexConst) and each.value <= MAX_GROWTH})


def _fold_of(left: Expr, slide: Slide) -> Fold | None:
    for scale in _scales(left) if slide.is_plain else ():
        within = Var("within", scale)
        for fold in (Fold(slide, scale, shift) for shift in range(scale)):
            if within not in fold.applied(left, within).variables:
                return fold
    return None


def _pays(node: Contract, folds: list[Fold], options: Options) -> bool:
    sizes, cells = usual_sizes(node, options), {fold.slide.axis: fold.cell for fold in folds}
    before, after = (sizes(size_of(extents(axes))) for axes in (node.m, [cells.get(axis, axis) for axis in node.m]))
    growth = math.prod(fold.scale * fold.steps / fold.slide.taps for fold in folds)
    return growth <= MAX_GROWTH and ROWS_PER_GROWTH * growth <= after <= MAX_PRODUCTS * before / growth


def _folded(node: Contract, folds: list[Fold]) -> Contract | None:
    axes = node.batch + node.n + node.k
    data, left = Evaluator().tabulate_as(node.right, axes, F32), node.left
    if not np.isfinite(data).all():
        return None
    for fold in folds:
        data, left = fold.summed(data, axes.index(fold.slide.tap)), fold.applied(left)
    name = find(Load, [node.right])[0].tensor.name
    weights = Value.constant(f"{name}.phases", data.astype(node.right.dtype.numpy))
    renamed = {fold.slide.axis: fold.cell for fold in folds} | {fold.slide.tap: fold.step for fold in folds}
    m, k = (tuple(renamed.get(axis, axis) for axis in each) for each in (node.m, node.k))
    phases = tuple(fold.phase for fold in folds)
    move = substitution({fold.slide.axis: fold.output for fold in folds})
    exists = all_of(inside([fold.output], [fold.slide.length]) for fold in folds)
    return replace(
        node,
        axes=node.batch + m + phases + node.n,
        m=m,
        n=phases + node.n,
        k=k,
        left=left,
        right=weights[*node.batch, *node.n, *k, *phases],
        stores=tuple(replace(store.rewritten(move), guard=move(store.guard) & exists) for store in node.stores),
        # An infinity times weights of either sign is NaN, but not times their sum.
        original=PlainSum(node.k, move(node.left) * node.right),
    )
