"""Where a tensor's elements lie in a 2-D image. Rows hold its innermost axes, so that a window's taps are near."""

from collections.abc import Sequence
from typing import Literal

from vkplan.compiler.codegen.kernel_expressions import HalfOf, PackedHalves
from vkplan.compiler.ir.dtypes import F32, U32
from vkplan.compiler.ir.expr import Expr
from vkplan.compiler.ir.indexing import Shape, capacity, flatten
from vkplan.compiler.ir.values import Layout


def channels_of(layout: Layout) -> int:
    return min(layout.elempack, 4)


def format_of(layout: Layout) -> Literal["rgba32f", "rgba16f", "r32f"]:
    return "r32f" if layout.elempack == 1 else "rgba16f" if layout.bits == 16 else "rgba32f"


def texel_of(channels: tuple[Expr, ...], layout: Layout) -> tuple[Expr, ...]:
    """The four numbers to store. Vulkan lets a store round either way, so halves are rounded before it."""
    if format_of(layout) != "rgba16f":
        return channels * (4 // len(channels))
    words = PackedHalves(channels[0], channels[1], U32), PackedHalves(channels[2], channels[3], U32)
    return tuple(HalfOf(word, number, F32) for word in words for number in (0, 1))


def _sizes(shape: Shape, layout: Layout) -> list[tuple[int, int]]:
    stored = layout.stored_shape(shape)
    return [(capacity(*stored[cut:]) // channels_of(layout), capacity(*stored[:cut])) for cut in range(len(stored))]


def image_size(shape: Shape, layout: Layout) -> tuple[int, int]:
    """Width and height: as square as a cut between two axes can make it."""
    width, height = min(_sizes(shape, layout), key=max)
    return max(width, 1), max(height, 1)


def image_place(index: Sequence[Expr], shape: Shape, layout: Layout) -> tuple[Expr, Expr]:
    """The element's position within its row, counting channels, and the row."""
    sizes = _sizes(shape, layout)
    cut = sizes.index(min(sizes, key=max))
    ordered, stored = [index[axis] for axis in layout.order(len(shape))], layout.stored_shape(shape)
    return flatten(ordered[cut:], stored[cut:]), flatten(ordered[:cut], stored[:cut])
