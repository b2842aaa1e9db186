"""The sums that one thread holds, for every kernel that contracts without tensor cores."""

from dataclasses import replace
from typing import NamedTuple

from vkplan.compiler.codegen.accessors import Function, KernelBuilder
from vkplan.compiler.codegen.capabilities import Capability
from vkplan.compiler.codegen.kernels.contraction import (
    Problem,
    Tile,
    add_operand,
    columns_of,
    operand_lanes,
    vectors_along,
)
from vkplan.compiler.codegen.schedule import Sizes
from vkplan.compiler.codegen.traversal import MIN_PADDED, Coordinate, Traversal, is_contiguous
from vkplan.compiler.ir.dtypes import F16
from vkplan.compiler.ir.expr import Const, Expr
from vkplan.compiler.ir.indexing import Index, capacity, extent
from vkplan.compiler.ir.nodes import Contract
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.values import Load
from vkplan.compiler.passes.options import Options
from vkplan.runtime.format.target import DOT_PRODUCTS, SUMS_HALVES, Target
from vkplan.runtime.rounding import ceil_div

QUAD = 4  # words in a vector
RUN = 16  # products that a word sums in fp16, eight in each half, before they are folded into fp32
FOLD = 2  # instructions: one converts and adds each half
_UNPACK = "vk_unpack_halves"


class ThreadTile(NamedTuple):
    rows: int
    quads: int  # along N
    in_halves: bool = False

    @property
    def lanes(self) -> int:
        """Elements in a vector of a factor."""
        return 2 * QUAD if self.in_halves else QUAD

    @property
    def columns(self) -> int:
        return QUAD * self.quads

    @property
    def stride(self) -> int:
        """Elements of K in one multiplication."""
        return RUN if self.in_halves else QUAD

    def registers(self, target: Target) -> dict[str, float]:
        """The sums, all the vectors of one factor for four words of K, and a vector of the other."""
        sums = self.rows * self.columns
        if not self.in_halves:
            return {"sums": sums, "factors": QUAD * self.columns + QUAD}
        copies = target.half_copies
        return {"sums": sums, "runs": copies * sums, "factors": copies * (QUAD * self.rows + QUAD)}

    def instructions(self, depth: int) -> int:
        """For so many elements of K."""
        each = depth // 2 + FOLD * depth // RUN if self.in_halves else depth
        return self.rows * self.columns * each

    def vectors_read(self, depth: int) -> int:
        return depth * (self.rows + self.columns) // self.lanes

    def define(self, builder: KernelBuilder, threads_m: int, threads_n: int) -> None:
        builder.define(ROWS=self.rows, QUADS_N=self.quads, THREADS_M=threads_m, THREADS_N=threads_n)
        builder.define(HALF_SUMS=int(self.in_halves), WIDENS=int(_UNPACK in builder.glsl.helpers))
        if self.in_halves:
            builder.glsl.capabilities.add(Capability.FLOAT16)


def can_sum_halves(target: Target) -> bool:
    return set(SUMS_HALVES) <= set(target.features)


def may_round_sums(node: Contract, options: Options) -> bool:
    """Whether quicker sums may add to the error. A model's own fp16 tensors do not ask for that."""
    return node.half and options.precision == "fp16"


def is_narrow(factor: Expr, along: Index) -> bool:
    """Whether four neighbours along the last of these axes are two words of halves, just as they lie in memory."""
    while factor.op is Op.CAST or (factor.op is Op.WHERE and isinstance(factor.args[2], Const)):
        if factor.op is Op.CAST and factor.args[0].dtype is not F16:
            return False
        factor = factor.args[factor.op is Op.WHERE]
    if not isinstance(factor, Load) or not is_contiguous([factor], along):
        return False
    layout = factor.tensor.stored
    is_long = capacity(extent(along[-1])) >= MIN_PADDED
    return layout.format is F16 and layout.storage == "buffer" and layout.elempack >= QUAD and is_long


def add_factor(builder: KernelBuilder, name: str, factor: Expr, place: list[Coordinate], summed: Coordinate) -> bool:
    """A loader of four elements along the last coordinate. Returns whether it leaves them as two words of halves."""
    lanes = operand_lanes(factor, place, summed)
    if not is_narrow(factor, place[-1].traversal.axes):
        builder.vector_loader(name, place, lanes)
        return False
    builder.glsl.helpers.add(_UNPACK)
    body = Function(builder, place, lanes)
    low, high = (body(body.reads.pack_halves(*pair)) for pair in (lanes[:2], lanes[2:]))
    body.finish(f"uvec4 {name}", f"return uvec4({low}, {high}, 0, 0);")
    return True


def terms_per_element(node: Contract) -> int:
    """To a tile, a word of four bytes is one element, and their dot product one multiplication."""
    return QUAD if node.in_bytes else 1


def _depth_of(node: Contract, lanes: int) -> Traversal:
    return vectors_along(node.k, lanes * terms_per_element(node), lanes * terms_per_element(node))


def problem_of(node: Contract, lanes: int, sizes: Sizes) -> Problem:
    problem = Problem.of(node, columns_of(node, QUAD), _depth_of(node, lanes), sizes)
    return replace(problem, k=ceil_div(problem.k, terms_per_element(node)))


def coordinates_of(node: Contract, tile: Tile, lanes: int) -> tuple[Coordinate, Coordinate, Coordinate, Coordinate]:
    """Batch, M, N and K."""
    batch, m = Coordinate("batch", Traversal(node.batch)), Coordinate("m", Traversal(node.m), tile.m)
    n = Coordinate("n", columns_of(node, QUAD), tile.n // QUAD)
    return batch, m, n, Coordinate("k", _depth_of(node, lanes), tile.k // lanes)


def add_factors(
    builder: KernelBuilder, node: Contract, batch: Coordinate, m: Coordinate, n: Coordinate, k: Coordinate
) -> None:
    """The loaders of a product in 32 bits, in halves if K's vectors are of eight, or in bytes."""
    if node.in_bytes:
        builder.define(BYTES=1)
    if node.in_bytes and DOT_PRODUCTS in builder.target.features:
        builder.define(DOT_PRODUCTS=1)
        builder.glsl.capabilities.add(Capability.DOT_PRODUCTS)
    word = Coordinate(k.name, replace(k.traversal, width=k.traversal.width // QUAD), k.tile * QUAD)
    if k.traversal.width == QUAD or node.in_bytes:
        builder.define(NARROW_LEFT=add_factor(builder, "load_left", node.left, [batch, m, k], k))
        builder.define(NARROW_RIGHT=add_factor(builder, "load_right", node.right, [batch, word, n], word))
        return
    add_operand(builder, "load_left", node.left, [batch, m, k], k)
    pairs, narrow = operand_lanes(node.right, [batch, word, n], word), is_narrow(node.right, node.n)
    builder.vector_loader("load_right", [batch, word, n], pairs[::2] + pairs[1::2] if narrow else pairs)
    builder.define(NARROW_RIGHT=narrow)
