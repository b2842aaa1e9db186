"""How a template's few integer coordinates run over a node's axes, a vector at a time."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from vkplan.compiler.ir.algebra import divisor_of
from vkplan.compiler.ir.conditionals import minimum
from vkplan.compiler.ir.expr import TRUE, Dim, Expr, Var, lift
from vkplan.compiler.ir.indexing import (
    Index,
    Shape,
    capacity,
    ceil_div,
    extent,
    extents,
    flatten,
    round_up,
    size_of,
    unflatten,
)
from vkplan.compiler.ir.nodes import Attention, Contract, Prefix, Primitive, Reduce, Sieve, Store
from vkplan.compiler.ir.rewriting import find, substitution, walk
from vkplan.compiler.ir.values import Load, Value

MIN_PADDED = 8  # padding a shorter axis to a whole vector wastes more than it gains
TEXEL = 4


@dataclass(frozen=True)
class Lane:
    """One point of some axes, as a function of a template's coordinates."""

    places: dict[Expr, Expr] = field(default_factory=dict)
    present: Expr = TRUE  # the vector is within the traversal
    padded_axis: Expr | None = None  # along which the lane may be beyond the extent

    def __and__(self, other: "Lane") -> "Lane":
        padded = other.padded_axis if self.padded_axis is None else self.padded_axis
        return Lane(self.places | other.places, self.present & other.present, padded)

    def within(self, multiple: int) -> Expr:
        axis = self.padded_axis
        return self.present if axis is None else self.present & (self.places[axis] < round_up(extent(axis), multiple))

    @property
    def valid(self) -> Expr:
        return self.within(1)


@dataclass(frozen=True)
class Traversal:
    """Axes in row-major order, the last padded to a multiple, cut into vectors."""

    axes: Index
    width: int = 1
    multiple: int = 1

    @property
    def shape(self) -> Shape:
        return (*extents(self.axes[:-1]), *(round_up(size, self.multiple) for size in extents(self.axes[-1:])))

    @property
    def elements(self) -> Dim:
        return size_of(self.shape)

    @property
    def count(self) -> Dim:
        return ceil_div(self.elements, self.width)

    def element_position(self) -> Expr:
        return flatten(self.axes, self.shape)

    def lanes(self, vector: Expr, present: Expr = TRUE) -> list[Lane]:
        """The points of a vector that is known to be one of the `count`."""
        padded = self.axes[-1] if self.axes and self.multiple > 1 else None
        positions = [vector * self.width + lane for lane in range(self.width)]
        ragged = self.elements % self.width != 0
        return [
            Lane(
                dict(zip(self.axes, unflatten(position, self.shape), strict=True)),
                present & (position < self.elements) if ragged else present,
                padded,
            )
            for position in positions
        ]


@dataclass(frozen=True)
class Spaced(Traversal):
    """One axis, in vectors whose lanes are `gap` apart. So many neighbouring vectors interleave."""

    gap: int = 1

    @property
    def count(self) -> Dim:
        return ceil_div(self.elements, self.width * self.gap) * self.gap

    def lanes(self, vector: Expr, present: Expr = TRUE) -> list[Lane]:
        first = vector // self.gap * self.gap * self.width + vector % self.gap
        places = [first + lane * self.gap for lane in range(self.width)]
        return [Lane(dict.fromkeys(self.axes, at), present & (at < self.elements)) for at in places]


@dataclass(frozen=True)
class Coordinate:
    """An argument of an accessor. A template may run on to a whole tile, or by an overhang, and is then clamped."""

    name: str
    traversal: Traversal
    tile: int = 1
    overhang: Dim = 0

    @property
    def raw(self) -> Expr:
        return Var(self.name, round_up(self.traversal.count, self.tile) + self.overhang)

    @property
    def present(self) -> Expr:
        return self.raw < self.traversal.count

    @property
    def clamped(self) -> Expr:
        return self.raw if self.present is TRUE else Var(f"{self.name}_inside", self.traversal.count)

    def by_element(self) -> "Coordinate":
        """The same run of the same axes, an element at a time."""
        return Coordinate(self.name, replace(self.traversal, width=1), self.tile * self.traversal.width)

    def definitions(self) -> dict[Expr, Expr]:
        return {} if self.present is TRUE else {self.clamped: minimum(self.raw, self.traversal.count - 1)}

    def lanes(self) -> list[Lane]:
        return self.traversal.lanes(lift(0) if self.traversal.count == 1 else self.clamped, self.present)


def counter(name: str, count: Dim) -> Coordinate:
    """One that runs along no axis of the node."""
    return Coordinate(name, Traversal((Var(name, count),)))


def lanes_of(coordinates: Iterable[Coordinate]) -> list[Lane]:
    lanes = [Lane()]
    for coordinate in coordinates:
        own = coordinate.lanes()
        lanes = [lane & other for lane in lanes for other in own]
    return lanes


def stride_along(index: Index, value: Value, axis: Expr) -> int | None:
    """How far apart neighbours along an axis lie in memory, at the largest size; None if that varies."""
    address = value.stored.address(index, value.shape)
    if axis not in address.variables:
        return 0
    pair = Var("pair", max(capacity(extent(axis)) // 2, 1)) * 2
    step = substitution({axis: pair + 1})(address) - substitution({axis: pair})(address)
    return max(abs(step.low), abs(step.high)) if step.is_size else None


def inner_axis_of(index: Index, value: Value) -> Expr | None:
    """The axis that runs along a tensor's innermost dimension."""
    at = index[value.stored.inner] if index else lift(0)
    axes = find(Var, [at])
    return min(axes, key=lambda axis: (stride_along(index, value, axis) != 1, -axis.high), default=None)


def in_memory_order(axes: Index, index: Index, value: Value) -> Index:
    """The axes sorted so that the last moves fastest through this access."""

    def slowness(axis: Expr) -> float:
        stride = stride_along(index, value, axis)
        return float("inf") if stride == 0 else stride or value.capacity / 2

    return tuple(sorted(axes, key=slowness, reverse=True))


def with_last(axes: Index, last: Expr | None) -> Index:
    return tuple(sorted(axes, key=lambda axis: axis is last))


def largest_load(bodies: Iterable[Expr], wanted: Callable[[Load], bool] = lambda load: True) -> Load | None:
    loads = filter(wanted, find(Load, bodies))
    return max(loads, key=lambda load: load.tensor.capacity, default=None)


def largest_store(stores: Sequence[Store]) -> Store:
    return max(stores, key=lambda store: store.target.capacity)


def is_contiguous(bodies: Iterable[Expr], axes: Index) -> bool:
    """Whether the main load of these expressions is contiguous along the last of the axes."""
    load = largest_load(bodies)
    return bool(axes) and load is not None and stride_along(load.args, load.tensor, axes[-1]) == 1


def texel_axis(node: Primitive) -> Expr | None:
    """The axis along which the node has to store whole vectors, because it writes an image."""
    for store in node.all_stores:
        layout = store.target.layout
        if layout and layout.storage == "image" and layout.elempack > 1:
            return _sole_axis(store.index[layout.inner])
    return None


def _sole_axis(at: Expr) -> Expr | None:
    """The axis that `at` counts one for one."""
    return next((axis for axis in walk([at]) if isinstance(axis, Var) and axis not in (at - axis).variables), None)


def writes_vectors(node: Primitive, value: Value, inner: int) -> bool:
    """Whether one thread can write every aligned run of four along this dimension of its output."""
    store = next(store for store in node.all_stores if store.target is value)
    at = store.index[inner]
    if isinstance(node, Prefix | Sieve) or (axis := _sole_axis(at)) is None or texel_axis(node) not in (None, axis):
        return False
    if isinstance(node, Reduce):
        if axis in node.row and store not in node.row_stores:
            return False
    elif axis is not _fixed_vector_axis(node, axis):
        return False
    if any(axis in other.variables for number, other in enumerate(store.index) if number != inner):
        return False
    quad = Var("quad", ceil_div(extent(axis), TEXEL)) * TEXEL
    if len({substitution({axis: quad + lane})(store.guard) for lane in range(TEXEL)}) > 1:
        return False
    owns_padding = at is axis and extent(axis) == value.shape[inner]
    return owns_padding or divisor_of(at - axis) % TEXEL == divisor_of(lift(extent(axis))) % TEXEL == 0


def _fixed_vector_axis(node: Primitive, otherwise: Expr) -> Expr:
    if isinstance(node, Contract) and node.n:
        return node.n[-1]
    return node.column if isinstance(node, Attention) else otherwise
