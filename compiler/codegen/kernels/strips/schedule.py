"""A schedule of strips.comp, and the code that it needs."""

import itertools
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from vkplan.compiler.codegen.accessors import Function, KernelBuilder, at_lane, stores_at
from vkplan.compiler.codegen.kernel import Kernel
from vkplan.compiler.codegen.kernel_expressions import MultiplyAdd, Total
from vkplan.compiler.codegen.kernels.strips.stencil import Stencil, stencil_of
from vkplan.compiler.codegen.schedule import Schedule
from vkplan.compiler.codegen.traversal import TEXEL, Coordinate, Spaced, Traversal, lanes_of, texel_axis
from vkplan.compiler.ir.conditionals import where
from vkplan.compiler.ir.expr import Dim, Expr, apply
from vkplan.compiler.ir.indexing import capacity, ceil_div, extents, round_up, size_of
from vkplan.compiler.ir.nodes import Primitive, Stage, identity_of
from vkplan.compiler.ir.opcodes import Op
from vkplan.runtime.format.target import Target

THREADS = 128
DEPTH = 4  # summed channels in a step
LINE_BITS = 1024  # of the cache


class Place(NamedTuple):
    """Where a thread's outputs are."""

    image: Coordinate
    y: Coordinate
    x: Coordinate
    group: Coordinate
    column: Coordinate


class Step(NamedTuple):
    """How far it has come through the window."""

    row: Coordinate
    depth: Coordinate
    tap: Coordinate


@dataclass(frozen=True)
class Strips(Schedule):
    kernel = "strips"
    width: int  # channels of a thread, at most
    span: int  # its outputs along x
    taps: int  # in a step
    share: int = 1  # threads that each sum a part of the channels

    def place(self, stencil: Stencil) -> Place:
        columns = min(capacity(*extents(stencil.columns)), self.width)
        if stencil.columns and texel_axis(stencil.node) is not None:
            columns = round_up(columns, TEXEL)
        groups = 1 << (self.width // columns).bit_length() - 1 if stencil.groups else 1
        return Place(
            Coordinate("image", Traversal(stencil.images)),
            Coordinate("y", Traversal(stencil.y)),
            Coordinate("x", Spaced((stencil.x,), self.span, gap=stencil.gap if self.span > 1 else 1)),
            Coordinate("group", Traversal(stencil.groups, groups, 1 if stencil.columns else groups)),
            Coordinate("column", Traversal(stencil.columns, columns, columns)),
        )

    def step(self, stencil: Stencil) -> Step:
        return Step(
            Coordinate("row", Traversal(stencil.rows)),
            Coordinate("depth", Traversal(stencil.depth, min(capacity(*extents(stencil.depth)), DEPTH))),
            Coordinate("tap", Traversal((stencil.tap,), self.taps)),
        )

    def generate(self, node: Primitive, target: Target) -> Kernel:
        builder, stencil = KernelBuilder(node, target), stencil_of(node)
        place, step, (stage,) = self.place(stencil), self.step(stencil), stencil.node.stages
        outputs, dtype = lanes_of(place), stage.body.dtype
        value, identity = builder.glsl.type_of(dtype), identity_of(stage.combiner, dtype)
        start = ", ".join([builder.glsl.literal(identity.value, dtype)] * len(outputs))
        builder.add(f"{value} total0[{len(outputs)}];\nvoid start() {{ total0 = {value}[]({start}); }}")
        _add_accumulate(builder, stage, place, step)
        builder.storer("store", place, stores_at(outputs, node.stores))

        _, height, strips, groups, columns = counts = [each.traversal.count for each in place]
        rows, depths, tap_steps = (int(each.traversal.count) for each in step)
        items, channels = size_of([*counts, self.share]), size_of([groups, columns])
        bits = place.group.traversal.width * place.column.traversal.width * stencil.source.tensor.stored.bits
        chunk = 1 if stencil.is_along_memory else _chunk(channels, bits)
        builder.define(LANES=len(outputs), ITEMS=items, SHARE=self.share, HEIGHT=height, STRIPS=strips)
        builder.define(X_FIRST=stencil.is_along_memory, COLUMNS=columns, CHUNK=chunk, CHUNKS=channels // chunk)
        builder.define(STEPS=rows * depths * tap_steps // self.share)
        builder.define(DEPTH_STEPS=depths // self.share, TAP_STEPS=tap_steps)
        subgroup_size = target.subgroup_size if self.share > 1 else 0
        return builder.finish("strips", ceil_div(items, THREADS), THREADS, subgroup_size=subgroup_size)


def _chunk(vectors: Dim, bits: int) -> int:
    """The fewest of a pixel's vectors that fill a cache line and end on a half of one, or else all of them."""
    if not isinstance(vectors, int):
        return 1
    chunks = range(ceil_div(LINE_BITS, bits), vectors)
    return next((each for each in chunks if vectors % each == 0 == 2 * each * bits % LINE_BITS), vectors or 1)


def _add_accumulate(builder: KernelBuilder, stage: Stage, place: Place, step: Step) -> None:
    """Terms are written as if they shared nothing. Equal expressions are one, so each element is read once."""
    pixels, channels = lanes_of([place.image, place.y, place.x]), lanes_of([place.group, place.column])
    taps, depths = lanes_of([step.row, step.tap]), step.depth.lanes()
    # Channels are placed last, when there are fewer distinct parts to place them in.
    unplaced = [at_lane(pixel & tap, [stage.body])[0] for tap in taps for pixel in pixels]
    terms = [[at_lane(channel & depth, unplaced) for channel in channels] for depth in depths]
    multiplies = stage.combiner is Op.ADD and stage.body.op is Op.MUL and stage.body.dtype.is_float
    every = [term for layer in terms for each in layer for term in each]
    body = Function(builder, [*place, *step], every)

    @cache
    def as_read(factor: Expr) -> Expr:
        """Padding then shows no zero that would have to be hidden from the driver."""
        return factor if (read := body.reads.lower(factor)) is None else read

    totals: list[Expr] = [Total(0, number, stage.body.dtype) for number in range(len(pixels) * len(channels))]
    for (across, tap), (depth, layer) in itertools.product(enumerate(taps), zip(depths, terms, strict=True)):
        is_within = (tap & depth).valid
        for number, total in enumerate(totals):
            pixel, channel = divmod(number, len(channels))
            term = layer[channel][across * len(pixels) + pixel]
            if multiplies and term.op is Op.MUL:
                more: Expr = MultiplyAdd(as_read(term.args[0]), as_read(term.args[1]), total)
            else:
                more = apply(stage.combiner, total, term)
            totals[number] = where(is_within, more, total)
            body(totals[number])
    updates = (f"total0[{number}] = {body(total)};" for number, total in enumerate(totals))
    body.finish("void accumulate", *updates)
