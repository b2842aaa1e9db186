"""A schedule of matrix.comp, and the code that it needs."""

from dataclasses import dataclass
from enum import Enum, auto

from vkplan.compiler.codegen.accessors import KernelBuilder, stores_at
from vkplan.compiler.codegen.concatenations import add_held_loader
from vkplan.compiler.codegen.kernel import Kernel
from vkplan.compiler.codegen.kernels.contraction import (
    Tile,
    add_operand,
    add_tile,
    columns_of,
    operand_lanes,
    reads_rows_first,
)
from vkplan.compiler.codegen.kernels.factors import define_pieces
from vkplan.compiler.codegen.kernels.fragments import Fragments
from vkplan.compiler.codegen.kernels.packed_weights import add_weights
from vkplan.compiler.codegen.kernels.shares import add_shares, lie_in_shares
from vkplan.compiler.codegen.kernels.tensor_cores import (
    HALVES,
    as_seen_by,
    depth_of,
    elements_per_half,
    fragment_of,
    pieces_of,
    pitch_of,
)
from vkplan.compiler.codegen.traversal import Coordinate, Traversal, is_contiguous, lanes_of
from vkplan.compiler.ir.indexing import ceil_div
from vkplan.compiler.ir.nodes import Contract, Primitive
from vkplan.runtime.format.target import Target


class RightFactor(Enum):
    """How the right factor reaches the tensor cores."""

    PACKED = auto()  # straight from memory, as fragments
    ALONG_N = auto()  # through shared memory, in vectors along this axis
    ALONG_K = auto()

    @staticmethod
    def of(node: Contract) -> "RightFactor":
        if node.packed:
            return RightFactor.PACKED
        if node.in_bytes:  # a vector of them along N would be two of the epilogue's
            return RightFactor.ALONG_K
        return RightFactor.ALONG_N if is_contiguous([node.right], node.n) else RightFactor.ALONG_K

    def staged_vectors(self, n: int, k: int, pieces: int) -> int:
        """The shared memory that it takes for a step of a tile with these sides."""
        if self is RightFactor.PACKED:
            return 0
        return k * pitch_of(pieces * n) if self is RightFactor.ALONG_N else n * pitch_of(pieces * k)


@dataclass(frozen=True)
class Matrix(Fragments):
    kernel = "matrix"
    buffers: int  # 1 or 2: steps that shared memory holds. The second saves a barrier in each step
    ahead: int  # 1 or 2: steps whose loads are in flight
    carries: bool = True  # loads from one step into the next. Otherwise each step waits for the next one's

    def tile(self, right: RightFactor, pieces: int, target: Target) -> Tile:
        m, n, k = self.sides(target)
        left_vectors = m * pitch_of(pieces * k)
        return self.sized_tile(target, self.buffers * (left_vectors + right.staged_vectors(n, k, pieces)))

    def generate(self, node: Primitive, target: Target) -> Kernel:
        assert isinstance(node, Contract)
        target = as_seen_by(node, target)
        builder, right, in_fp32 = KernelBuilder(node, target), RightFactor.of(node), pieces_of(node) > 1
        tile, columns, depth = self.tile(right, pieces_of(node), target), columns_of(node), depth_of(node, target)
        batch = Coordinate("batch", Traversal(node.batch))
        m = Coordinate("m", Traversal(node.m), tile.m)
        n = Coordinate("n", columns, tile.n // HALVES)
        k = Coordinate("k", depth, tile.k // HALVES)

        self.define(builder)
        add_held_loader(builder, "left", [batch, m, k], operand_lanes(node.left, [batch, m, k], k), in_fp32)
        match right:
            case RightFactor.PACKED if lie_in_shares(node):
                add_shares(builder, node)
            case RightFactor.PACKED:
                add_weights(builder, node)
            case RightFactor.ALONG_N:
                one_k = k.by_element()
                add_operand(builder, "load_right", node.right, [batch, one_k, n], summed=one_k, in_fp32=in_fp32)
            case RightFactor.ALONG_K:
                add_operand(builder, "load_right", node.right, [batch, n.by_element(), k], summed=k, in_fp32=in_fp32)
        stores = stores_at(lanes_of([batch, m, n]), node.stores)
        builder.storer("store", [batch, m, n], stores, f"{builder.glsl.type_of(node.left.dtype)} total0[8]", hold=True)

        define_pieces(builder, node, [batch, m, n], lanes_of([batch, m, n]))
        builder.define(RIGHT_ALONG_N=right is RightFactor.ALONG_N)
        builder.define(BUFFERS=self.buffers, AHEAD=self.ahead, CARRIES=int(self.carries))
        builder.define(LEFT_ROWS_FIRST=reads_rows_first(node.left, node.m, node.k))
        tiles_m, steps = ceil_div(m.traversal.count, tile.m), ceil_div(depth.elements, tile.k * elements_per_half(node))
        workgroups = add_tile(builder, node, tile, self.splits, columns, tiles_m, steps)
        return builder.finish(
            "matrix",
            workgroups,
            tile.threads,
            tile.shared_bytes,
            target.subgroup_size,
            fragment_of(target),
            node.in_bytes,
        )
