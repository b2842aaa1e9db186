"""Prefix: running totals."""

from collections.abc import Iterator
from dataclasses import dataclass

from vkplan.compiler.codegen.accessors import KernelBuilder, at_lane, stores_at
from vkplan.compiler.codegen.kernel import Kernel
from vkplan.compiler.codegen.kernels.reduce import add_combiner
from vkplan.compiler.codegen.schedule import Candidate, Schedule, Sizes, powers_of_two
from vkplan.compiler.codegen.traversal import Coordinate, Traversal, lanes_of
from vkplan.compiler.ir.conditionals import where
from vkplan.compiler.ir.indexing import capacity, ceil_div, extent
from vkplan.compiler.ir.nodes import Prefix, Primitive, identity_of
from vkplan.compiler.passes.options import Options
from vkplan.runtime.format.target import Target

MIN_CHUNK = 8


@dataclass(frozen=True)
class RunningTotal(Schedule):
    kernel = "prefix"
    share: int

    def generate(self, node: Primitive, target: Target) -> Kernel:
        assert isinstance(node, Prefix)
        builder, threads, dtype = KernelBuilder(node, target), max(self.share, 64), node.stage.body.dtype
        rows, chunk = (
            Traversal(tuple(axis for axis in node.axes if axis is not node.along)),
            ceil_div(extent(node.along), self.share),
        )
        place = [
            Coordinate("row", rows, threads // self.share),
            Coordinate("position", Traversal((node.along,)), self.share),
        ]
        (lane,), identity = lanes_of(place), identity_of(node.stage.combiner, dtype)
        builder.scalar_loader("identity", [], identity)
        builder.scalar_loader("load", place, where(lane.valid, at_lane(lane, [node.stage.body])[0], identity))
        add_combiner(builder, "combine", node.stage)
        builder.storer("store", place, stores_at([lane], node.stores), f"{builder.glsl.type_of(dtype)} total0[1]")
        builder.define(VALUE=builder.glsl.type_of(dtype), SHARE=self.share, CHUNK=chunk)
        return builder.finish("prefix", ceil_div(rows.count, threads // self.share), threads, threads * 8)


def candidates(node: Prefix, options: Options, sizes: Sizes) -> Iterator[Candidate]:
    wanted = max(capacity(extent(node.along)) // MIN_CHUNK, 1)
    yield 1.0, RunningTotal(powers_of_two(1, min(wanted, options.target.max_invocations, 1024))[-1])
