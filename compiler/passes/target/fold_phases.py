"""Take a few neighbouring outputs of a convolution, its phases, as more columns of one wider window.

Over a nearest-neighbour enlargement, several taps read one pixel, so their weights are summed beforehand: 3×3 over
twice the size is 2×2 for each of four phases, at 4/9 of the products. Where a layer has few output channels, its phases
fill the columns of a fragment that would be padding.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vkplan.compiler.codegen.kernels.contraction import columns_of
from vkplan.compiler.codegen.kernels.tensor_cores import fragment_of, has_tensor_cores
from vkplan.compiler.codegen.kernels.windows import Slide, find_window, slides_of
from vkplan.compiler.codegen.selector import usual_sizes
from vkplan.compiler.ir.conditionals import clamp
from vkplan.compiler.ir.dtypes import F32, Array
from vkplan.compiler.ir.evaluate import Evaluator
from vkplan.compiler.ir.expr import Expr, IndexConst, Var, all_of
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.indexing import capacity, ceil_div, extent, extents, inside, size_of
from vkplan.compiler.ir.nodes import Contract, PlainSum
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.rewriting import find, outermost, substitution, walk
from vkplan.compiler.ir.values import Load, Value
from vkplan.compiler.passes.options import Options
from vkplan.compiler.passes.target.pack_weights import should_pack

MAX_PRODUCTS = 0.7  # as a share of those before
ROWS_PER_GROWTH = 256  # the weights grow too, and only a product with many rows is not bound by reading them
MAX_GROWTH = 8
MOST_PHASES, MANY_TAPS = 4, 25  # for few columns


class Fold(NamedTuple):
    """A slide in cells of `scale` outputs, whose factor depends only on `(axis + tap + shift) // repeats`."""

    slide: Slide
    scale: int
    repeats: int = 1
    shift: int = 0
    is_clamped: bool = False  # since beyond the source's ends, the factor would break that rule

    @property
    def cell(self) -> Expr:
        return Var(f"cell_{self.slide.axis}", ceil_div(self.slide.length + self.shift, self.scale))

    @property
    def phase(self) -> Expr:
        return Var(f"phase_{self.slide.axis}", self.scale)

    @property
    def steps(self) -> int:
        return ceil_div(self.slide.taps + self.scale - 1, self.repeats)

    @property
    def step(self) -> Expr:
        return Var(f"step_{self.slide.axis}", self.steps)

    @property
    def output(self) -> Expr:
        """It is out of range in the first and last cells."""
        return self.scale * self.cell + self.phase - self.shift

    def applied(self, left: Expr, within: Expr | int = 0) -> Expr:
        source = self.scale * self.cell + self.repeats * self.step + within - self.shift
        if self.is_clamped:
            source = clamp(source, 0, extent(self.slide.source) - 1)
        return substitution({self.slide.source: source})(self.slide.applied(left))

    def summed(self, weights: Array, axis: int) -> Array:
        """With the steps in the taps' place, and the phases along a new last axis."""
        taps, steps, phases = np.ix_(range(self.slide.taps), range(self.steps), range(self.scale))
        reads = ((phases + taps) // self.repeats == steps).astype(weights.dtype)
        return np.moveaxis(np.tensordot(weights, reads, (axis, 0)), -2, axis)


def fold_phases(graph: Graph, options: Options) -> None:
    for node in graph:
        if isinstance(node, Contract) and node.is_convolution and not node.in_bytes:  # no byte holds summed weights
            folds = _over_repeats(node, options) or _for_few_columns(node, options)
            if folds and should_pack(node, options) and (folded := _folded(node, folds)):
                graph.replace([node], [folded])


def _over_repeats(node: Contract, options: Options) -> list[Fold]:
    slides = slides_of(node) if _scales(node.left) else []
    folds = [fold for slide in slides if (fold := _fold_of(node.left, slide))]
    return folds if folds and _pays(node, folds, options) else []


def _for_few_columns(node: Contract, options: Options) -> list[Fold]:
    """Down the window, where `halo` uses a line of pixels for several taps. Small windows wait for memory anyway."""
    if not (node.half and has_tensor_cores(options.target) and len(node.n) <= 1) or node.batch:
        return []
    scale = min(fragment_of(options.target).n // int(capacity(columns_of(node).elements)), MOST_PHASES)
    if scale < 2 or (window := find_window(node)) is None or window.taps < MANY_TAPS or not window.y.is_plain:
        return []
    folds = [Fold(window.y, scale)]
    return folds if _pays(node, folds, options) else []


def _scales(left: Expr) -> list[int]:
    divisors = (part.args[1] for part in walk([left]) if part.op is Op.FLOORDIV)
    return sorted({each.value for each in divisors if isinstance(each, IndexConst) and each.value <= MAX_GROWTH})


def _fold_of(left: Expr, slide: Slide) -> Fold | None:
    for scale in _scales(left) if slide.is_plain else ():
        within = Var("within", scale)
        for fold in (Fold(slide, scale, scale, shift) for shift in range(scale)):
            if within not in fold.applied(left, within).variables:
                return fold
            if _repeats_within_source(left, fold):
                return fold._replace(is_clamped=True)
    return None


def _repeats_within_source(left: Expr, fold: Fold) -> bool:
    """Found by trying each place, for a padding that mirrors the edge or repeats it."""
    source = fold.slide.source
    if not isinstance(length := extent(source), int):
        return False
    places = outermost([fold.slide.applied(left)], lambda part: part.variables == {source})
    firsts = np.maximum((np.arange(length) + fold.shift) // fold.repeats * fold.repeats - fold.shift, 0)
    tables = (Evaluator().tabulate(place, (source,)) for place in places)
    return not find(Load, places) and all((table == table[firsts]).all() for table in tables)


def _pays(node: Contract, folds: list[Fold], options: Options) -> bool:
    sizes, cells = usual_sizes(node, options), {fold.slide.axis: fold.cell for fold in folds}
    before, after = (sizes(size_of(extents(axes))) for axes in (node.m, [cells.get(axis, axis) for axis in node.m]))
    growth = math.prod(fold.scale * fold.steps / fold.slide.taps for fold in folds)
    work = growth / math.prod(fold.scale / fold.repeats for fold in folds)  # columns that were padding come free
    return growth <= MAX_GROWTH and ROWS_PER_GROWTH * growth <= after <= MAX_PRODUCTS * before / work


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
