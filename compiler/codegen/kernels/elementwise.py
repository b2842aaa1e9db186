"""Map: a vector for each thread, or a few that have work in common."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from vkplan.compiler.codegen.accessors import KernelBuilder, stores_at
from vkplan.compiler.codegen.kernel import Kernel
from vkplan.compiler.codegen.kernels.contraction import FEW_REGISTERS, is_lean
from vkplan.compiler.codegen.registers import VECTOR_BITS, Registers, words_read
from vkplan.compiler.codegen.schedule import Candidate, Schedule, Sizes
from vkplan.compiler.codegen.traversal import (
    TEXEL,
    Coordinate,
    Traversal,
    in_memory_order,
    inner_axis_of,
    largest_load,
    largest_store,
    stride_along,
    texel_axis,
    with_last,
)
from vkplan.compiler.ir.expr import Expr
from vkplan.compiler.ir.indexing import Index, capacity, ceil_div, extent, variables_in
from vkplan.compiler.ir.nodes import Map, Primitive, Store
from vkplan.compiler.ir.regridding import coordinate
from vkplan.compiler.ir.rewriting import find, substitution, walk
from vkplan.compiler.ir.values import Load
from vkplan.compiler.passes.options import Options
from vkplan.runtime.format.target import Target

THREADS = 128
ADDRESS_REGISTERS = 16
BUSY_CORE = 1024  # threads
MAX_CODE = 1200  # parts of an expression times lanes


def ordered_axes(node: Primitive) -> Index:
    store = largest_store(node.all_stores)
    return with_last(in_memory_order(node.axes, store.index, store.target), texel_axis(node))


def vector_width(node: Primitive, axis: Expr | None) -> int:
    """The widest vector that any access along this axis can use."""
    if axis is None:
        return 1
    accesses = [(load.args, load.tensor) for load in node.loads] + [
        (each.index, each.target) for each in node.all_stores
    ]
    width = max(
        (value.stored.elempack for index, value in accesses if stride_along(index, value, axis) == 1), default=1
    )
    size = len(list(walk(node.expressions())))
    while width > 1 and (width * size > MAX_CODE or width >= 2 * capacity(extent(axis))):
        width //= 2
    return max(width, TEXEL) if texel_axis(node) is axis else width


def _shared_along(node: Primitive, axis: Expr) -> float:
    """The share of the work that is the same for neighbours along this axis."""
    parts = [part for part in walk(node.expressions()) if part.args]
    return sum(axis not in part.variables for part in parts) / max(len(parts), 1)


def _turned_load(node: Primitive, axes: Index) -> tuple[Expr, int] | None:
    """The axis along which the input's vectors run, and their width, if the output's run along another."""
    load = largest_load(node.expressions())
    if load is None or (inner := inner_axis_of(load.args, load.tensor)) is None or inner not in axes[:-1]:
        return None
    return (inner, load.tensor.stored.elempack) if stride_along(load.args, load.tensor, inner) == 1 else None


def _repeated_axis(node: Primitive, axes: Index) -> Expr:
    """The one along which vectors have most in common: their reads, or else their arithmetic."""
    if turned := _turned_load(node, axes):
        return turned[0]
    return max(reversed(axes[:-1]), key=lambda axis: round(_shared_along(node, axis), 1))


def _repeated(node: Primitive, repeats: int) -> tuple[Index, Sequence[Store]]:
    """Axes with one point for every few neighbouring vectors, and the stores of all those vectors."""
    axes = ordered_axes(node)
    if repeats == 1:
        return axes, node.stores
    axis = _repeated_axis(node, axes)
    group = coordinate("group", ceil_div(extent(axis), repeats))
    stores = []
    for place in (group * repeats + number for number in range(repeats)):
        moved = (store.rewritten(substitution({axis: place})) for store in node.stores)
        stores += [replace(store, guard=store.guard & (place < extent(axis))) for store in moved]
    return variables_in((*(each for each in axes[:-1] if each is not axis), group, axes[-1])), stores


@dataclass(frozen=True)
class Elementwise(Schedule):
    kernel = "elementwise"
    width: int
    repeats: int = 1  # vectors of one thread

    def registers(self, node: Primitive, target: Target) -> Registers:
        """The first lane waits for every load, and the stores for the last lane."""
        axes = ordered_axes(node)
        loads = words_read(node.expressions(), axes[-1] if axes else None, self.width)
        results = self.width * len(node.stores)
        return Registers(addresses=ADDRESS_REGISTERS, loads=loads * self.repeats, results=results * self.repeats)

    def generate(self, node: Primitive, target: Target) -> Kernel:
        builder = KernelBuilder(node, target)
        axes, stores = _repeated(node, self.repeats)
        position = Coordinate("position", Traversal(axes, self.width, self.width))
        builder.storer("compute", [position], stores_at(position.lanes(), stores))
        builder.define(POSITIONS=position.traversal.count)
        return builder.finish("elementwise", ceil_div(position.traversal.count, THREADS), THREADS)


def candidates(node: Map, options: Options, sizes: Sizes) -> Iterator[Candidate]:
    axes = ordered_axes(node)
    widest = vector_width(node, axes[-1] if axes else None)
    narrowest, target = 1 if texel_axis(node) is None else TEXEL, options.target
    while widest > narrowest and Elementwise(widest).registers(node, target) > target.registers_each(THREADS):
        widest //= 2
    # Neighbouring threads' gathers share cache lines if each takes one element, and crowd the cache if it takes more.
    gathers = bool(axes) and _mostly_gathers(node, axes[-1])
    costs = {widest: 2.0}
    if widest > 1 and texel_axis(node) is None:
        costs[1] = 1.9 if gathers else 3.0
    for width, cost in costs.items():
        yield cost, Elementwise(width)
        if not gathers and (repeats := _repeats(node, width, target, sizes)) > 1:
            layout = largest_store(node.stores).target.stored
            is_coalesced = width == layout.elempack == 1 and layout.bits >= 32  # as wider vectors' stores cannot be
            yield 1.9 if is_coalesced else cost - 0.05, Elementwise(width, repeats)


def _repeats(node: Map, width: int, target: Target, sizes: Sizes) -> int:
    """How many vectors a thread should take. One element alone keeps too little memory in flight."""
    axes = ordered_axes(node)
    spare = sizes(Traversal(axes, width, width).count) // (BUSY_CORE * target.cores)
    if spare < 2 or len(axes) < 2 or is_lean(target) or target.kind == "software":
        return 1
    if any(width * value.stored.bits > VECTOR_BITS for value in node.outputs):  # its stores leave gaps in cache lines
        return 1
    axis, turned = _repeated_axis(node, axes), _turned_load(node, axes)
    shared = _shared_along(node, axis)
    wanted = max(turned[1], 4) if turned else 4 if width == 1 else 2 if shared > 0.1 else 1
    repeats = min(wanted, 1 << spare.bit_length() - 1, sizes(extent(axis)))
    code = width * len(list(walk(node.expressions()))) * (1 - shared)
    while repeats > 1 and (
        repeats * code > MAX_CODE or Elementwise(width, repeats).registers(node, target) > FEW_REGISTERS
    ):
        repeats //= 2
    return repeats


def _mostly_gathers(node: Map, axis: Expr) -> bool:
    """Whether most loads find their place along this axis from the data, as a sampler's do."""
    places = [find(Load, load.args) for load in node.loads]
    return 2 * sum(any(axis in part.variables for part in parts) for parts in places) > len(places)
