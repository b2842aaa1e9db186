"""Map: a vector for each thread."""

from collections.abc import Iterator
from dataclasses import dataclass

from vkplan.compiler.codegen.accessors import KernelBuilder, stores_at
from vkplan.compiler.codegen.kernel import Kernel
from vkplan.compiler.codegen.registers import Registers, words_read
from vkplan.compiler.codegen.schedule import Candidate, Schedule, Sizes
from vkplan.compiler.codegen.traversal import (
    TEXEL,
    Coordinate,
    Traversal,
    in_memory_order,
    largest_store,
    stride_along,
    texel_axis,
    with_last,
)
from vkplan.compiler.ir.expr import Expr
from vkplan.compiler.ir.indexing import Index, capacity, ceil_div, extent
from vkplan.compiler.ir.nodes import Map, Primitive
from vkplan.compiler.ir.rewriting import find, walk
from vkplan.compiler.ir.values import Load
from vkplan.compiler.passes.options import Options
from vkplan.runtime.format.target import Target

THREADS = 128
ADDRESS_REGISTERS = 16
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


@dataclass(frozen=True)
class Elementwise(Schedule):
    kernel = "elementwise"
    width: int

    def registers(self, node: Primitive, target: Target) -> Registers:
        """The first lane waits for every load, and the stores for the last lane."""
        axes = ordered_axes(node)
        loads = words_read(node.expressions(), axes[-1] if axes else None, self.width)
        return Registers(addresses=ADDRESS_REGISTERS, loads=loads, results=self.width * len(node.stores))

    def generate(self, node: Primitive, target: Target) -> Kernel:
        builder = KernelBuilder(node, target)
        position = Coordinate("position", Traversal(ordered_axes(node), self.width, self.width))
        builder.storer("compute", [position], stores_at(position.lanes(), node.stores))
        builder.define(POSITIONS=position.traversal.count)
        return builder.finish("elementwise", ceil_div(position.traversal.count, THREADS), THREADS)


def candidates(node: Map, options: Options, sizes: Sizes) -> Iterator[Candidate]:
    axes = ordered_axes(node)
    widest = vector_width(node, axes[-1] if axes else None)
    narrowest, target = 1 if texel_axis(node) is None else TEXEL, options.target
    while widest > narrowest and Elementwise(widest).registers(node, target) > target.registers_each(THREADS):
        widest //= 2
    yield 2.0, Elementwise(widest)
    if widest > 1 and texel_axis(node) is None:  # neighbouring threads' gathers then share cache lines
        yield 1.9 if _mostly_gathers(node, axes[-1]) else 3.0, Elementwise(1)


def _mostly_gathers(node: Map, axis: Expr) -> bool:
    """Whether most loads find their place along this axis from the data, as a sampler's do."""
    places = [find(Load, load.args) for load in node.loads]
    return 2 * sum(any(axis in part.variables for part in parts) for parts in places) > len(places)
