"""Map whose input and output are contiguous along different axes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile

from vkplan.compiler.codegen.accessors import KernelBuilder, at_lane, stores_at
from vkplan.compiler.codegen.kernel import Kernel
from vkplan.compiler.codegen.kernels.elementwise import ordered_axes
from vkplan.compiler.codegen.registers import Registers, words_read
from vkplan.compiler.codegen.schedule import Candidate, Schedule, Sizes
from vkplan.compiler.codegen.traversal import (
    Coordinate,
    Traversal,
    in_memory_order,
    lanes_of,
    largest_load,
    stride_along,
    texel_axis,
)
from vkplan.compiler.ir.expr import TRUE, Result
from vkplan.compiler.ir.indexing import Index, capacity, ceil_div, extents, size_of
from vkplan.compiler.ir.nodes import Map, Primitive
from vkplan.compiler.passes.options import Options
from vkplan.runtime.format.target import Target

TILE = 32
MIN_SIDE = 8
ADDRESS_REGISTERS = 20  # on both sides of the tile


def _sides(node: Primitive) -> tuple[Index, Index] | None:
    """The axes that are contiguous in the input, and those that are in the output."""
    store, *others = node.stores
    load = largest_load([store.body])
    if others or load is None or not node.axes or store.guard is not TRUE or texel_axis(node) is not None:
        return None
    writing, reading = ordered_axes(node), in_memory_order(node.axes, load.args, load.tensor)
    if stride_along(load.args, load.tensor, reading[-1]) != 1 or stride_along(load.args, load.tensor, writing[-1]) in (
        0,
        None,
    ):
        return None
    rows = _tail(reading, writing[-1:])
    return (rows, _tail(writing, rows)) if rows else None


def _tail(axes: Index, stop: Index) -> Index:
    """The last axes, up to a tile's worth."""
    tail = tuple(takewhile(lambda axis: axis not in stop, axes[::-1]))[::-1]
    while len(tail) > 1 and capacity(*extents(tail[1:])) >= 8 * TILE:
        tail = tail[1:]
    return tail


@dataclass(frozen=True)
class Transpose(Schedule):
    kernel = "transpose"

    def registers(self, node: Primitive, target: Target) -> Registers:
        """A thread reads for one element at a time."""
        return Registers(addresses=ADDRESS_REGISTERS, loads=words_read(node.expressions(), None, 1))

    def generate(self, node: Primitive, target: Target) -> Kernel:
        builder, (store,), sides = KernelBuilder(node, target), node.stores, _sides(node)
        assert sides
        rows, columns = map(Traversal, sides)
        planes = Traversal(tuple(axis for axis in node.axes if axis not in rows.axes + columns.axes))
        place = [Coordinate("plane", planes), Coordinate("row", rows, TILE), Coordinate("column", columns, TILE)]
        (lane,), value = lanes_of(place), builder.glsl.type_of(store.body.dtype)
        builder.scalar_loader("load", place, *at_lane(lane, [store.body]))
        turned = replace(store, body=Result(0, store.body.dtype))
        builder.storer("store", place, stores_at([lane], [turned]), f"{value} total0[1]")
        down, across = ceil_div(rows.count, TILE), ceil_div(columns.count, TILE)
        builder.define(VALUE=value, TILE=TILE, TILES_DOWN=down, TILES_ACROSS=across)
        shared_bytes = TILE * (TILE + 1) * max(store.body.dtype.bits // 8, 4)
        return builder.finish("transpose", planes.count * down * across, min(256, target.max_invocations), shared_bytes)


def candidates(node: Map, options: Options, sizes: Sizes) -> Iterator[Candidate]:
    if (sides := _sides(node)) and Transpose().registers(node, options.target) <= options.target.registers:
        fills_tile = all(sizes(size_of(extents(side))) >= MIN_SIDE for side in sides)
        yield 1.0 if fills_tile else 3.0, Transpose()
