"""How a long row is cut into chunks, each of which a few threads read in whole vectors and hold in registers."""

from __future__ import annotations

from dataclasses import dataclass, replace

from vkplan.compiler.codegen.traversal import MIN_PADDED, in_memory_order, inner_axis_of, largest_load
from vkplan.compiler.ir.conditionals import minimum
from vkplan.compiler.ir.dtypes import DType
from vkplan.compiler.ir.expr import Dim, Expr
from vkplan.compiler.ir.indexing import Index, capacity, ceil_div, extent, extents, size_of, unflatten, variables_in
from vkplan.compiler.ir.nodes import Reduce, Stage, Store
from vkplan.compiler.ir.regridding import coordinate, digit_pair, digits_of, with_axes_joined
from vkplan.compiler.ir.rewriting import substitution
from vkplan.compiler.ir.values import Layout, Load, Value, Why
from vkplan.runtime.format.target import Target

SHORT_RUN = 64  # elements; a row that lies in shorter runs is read together with its neighbours
SHORTEST, LONGEST = 1 << 8, 1 << 12  # elements of a chunk
CHUNKS_PER_CORE = 4


def run_length(node: Reduce) -> int | None:
    """How many elements of a row lie together in memory, if other rows' elements lie between such runs."""
    load = largest_load(node.operands())
    if load is None or not load.args or load.args[load.tensor.stored.inner].variables.isdisjoint(node.axes):
        return None
    axis = inner_axis_of(load.args, load.tensor)
    length = capacity(extent(axis)) if axis is not None and axis in node.row else 1
    return length if length < SHORT_RUN else None


@dataclass(frozen=True)
class Chunks:
    """A chunk is `size` places of the axes that are `cut`, each with all of `whole`, at one place of `kept`."""

    node: Reduce  # whose row this is
    kept: Index
    cut: Index
    whole: Index
    size: int
    digits: dict[Expr, Expr]  # the axis of the row, if any, that is partly cut and partly whole

    @staticmethod
    def of(node: Reduce, target: Target) -> Chunks:
        """Where rows interleave, as groups of channels do, each channel has chunks of its own.

        A vector then holds several chunks, however many channels a group has. Otherwise a chunk is a stretch of memory.
        """
        load = largest_load(node.operands())
        row = node.row if load is None else in_memory_order(node.row, load.args, load.tensor)
        axis = None if load is None else inner_axis_of(load.args, load.tensor)
        others = tuple(each for each in row if each is not axis)
        if run_length(node) is not None and others:
            return Chunks(node, tuple(each for each in row if each is axis), others, (), SHORTEST, {})._trimmed()
        share = capacity(*extents(node.axes + node.row)) // (CHUNKS_PER_CORE * target.cores)
        size = min(max(1 << share.bit_length() >> 1, SHORTEST), LONGEST)
        if load is None or axis is None or axis not in row:
            return Chunks(node, (), row, (), size, {})._trimmed()
        width = _vector_length(extent(axis), load)
        high, low = digits_of(axis, width)
        cut, whole = others + variables_in([high]), variables_in([low])
        return Chunks(node, (), cut, whole, size // width, {axis: high * width + low})._trimmed()

    def _trimmed(self) -> Chunks:
        return replace(self, size=min(self.size, capacity(self._places)))

    @property
    def _places(self) -> Dim:
        return size_of(extents(self.cut))

    @property
    def _part(self) -> Expr:
        return coordinate("part", ceil_div(self._places, self.size))

    @property
    def _within(self) -> Expr:
        return coordinate("within", self.size)

    @property
    def axes(self) -> Index:
        """Those that run through the chunks of one row."""
        return variables_in((*self.kept, self._part))

    @property
    def row(self) -> Index:
        """Those that run through one chunk."""
        return variables_in((self._within, *self.whole))

    @property
    def length(self) -> Expr:
        """How many elements of the row a chunk has. The last may have fewer than the others."""
        return minimum(self._places - self._part * self.size, self.size) * size_of(extents(self.whole))

    @property
    def is_present(self) -> Expr:
        return self._part * self.size + self._within < self._places

    def element(self, body: Expr) -> Expr:
        """At a place in a chunk. Beyond the row's end it repeats earlier elements, so that no load needs a guard."""
        position = minimum(self._part * self.size + self._within, self._places - 1)
        places = dict(zip(self.cut, unflatten(position, extents(self.cut)), strict=True))
        return substitution(places)(substitution(self.digits)(body))

    def summarised(self, stages: list[Stage], figures: list[Expr], name: str) -> tuple[Reduce, list[Load]]:
        """A node that stores some figures about each chunk, and their loads."""
        axes = self.node.axes + self.axes
        targets = [between_parts(f"{name}.chunks{n}", axes, figure.dtype) for n, figure in enumerate(figures)]
        stores = tuple(Store(target, axes, figure) for target, figure in zip(targets, figures, strict=True))
        node = Reduce(axes=axes, row=self.row, stages=tuple(stages), stores=stores, origin=self.node.origin)
        load = largest_load(node.operands())
        if self.kept and load is not None and (pair := digit_pair(load.args[load.tensor.stored.inner], axes)):
            node = with_axes_joined(node, *pair)
        return node, [target[axes] for target in targets]


def _vector_length(length: Dim, load: Load) -> int:
    """The longest piece of the innermost axis that no cut need pass through."""
    if length % (elempack := load.tensor.stored.elempack) == 0:
        return elempack
    return length if isinstance(length, int) and length <= SHORTEST else 1


def between_parts(name: str, axes: Index, dtype: DType) -> Value:
    """A tensor that carries numbers, unrounded, from one part of a reduction to the next."""
    shape = extents(axes)
    is_long = shape and capacity(shape[-1]) >= MIN_PADDED
    elempack, why_pack = (4, "vectors of four sums") if is_long else (1, "the inner axis is too short to pad")
    why = Why("between the parts of a split reduction", why_pack, format="partial results are not rounded")
    layout = Layout(dtype, max(dtype.bits, 8), max(len(shape) - 1, 0), elempack, why=why)
    return Value(name, shape, dtype, layout=layout)
