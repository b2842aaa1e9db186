"""What the tiled contraction kernels share: the tile, its operands and its epilogue."""

from dataclasses import dataclass
from functools import cached_property

from vkplan.compiler.codegen.accessors import KernelBuilder, at_lane
from vkplan.compiler.codegen.kernels.arrival import add_exchange
from vkplan.compiler.codegen.registers import most_held_words, words_read
from vkplan.compiler.codegen.schedule import Sizes, even_part
from vkplan.compiler.codegen.traversal import (
    MIN_PADDED,
    TEXEL,
    Coordinate,
    Traversal,
    is_contiguous,
    largest_store,
    stride_along,
)
from vkplan.compiler.ir.conditionals import where
from vkplan.compiler.ir.expr import Dim, Expr
from vkplan.compiler.ir.indexing import Index, capacity, ceil_div, extent
from vkplan.compiler.ir.nodes import Contract
from vkplan.runtime.format.target import Target

SPILL_VECTORS = 1152
MAX_BATCH = 4
FEW_REGISTERS = 128
MIN_TILED = 4  # rows and columns; with fewer there is little for a tile to reuse
_BITS = {
    "float": ("vec4", "uintBitsToFloat", "floatBitsToUint"),
    "int": ("ivec4", "ivec4", "uvec4"),
    "uint": ("uvec4",) * 3,
}


def columns_of(node: Contract, width: int = 8) -> Traversal:
    is_long = bool(node.n) and capacity(extent(node.n[-1])) >= MIN_PADDED
    return Traversal(node.n, width, width if is_long else TEXEL)


def vectors_along(axes: Index, width: int, multiple: int) -> Traversal:
    """A short last axis, such as an image's three colours, is not padded: its vectors run on into the next tap."""
    return Traversal(axes, width, multiple if axes and capacity(extent(axes[-1])) >= MIN_PADDED else 1)


def operand_lanes(body: Expr, place: list[Coordinate], summed: Coordinate) -> list[Expr]:
    """A vector along the last coordinate, with zeros beyond the end of the summed one."""
    lanes = [(lane, lane.valid) for lane in summed.lanes()]
    for coordinate in place:
        if coordinate is not summed:
            lanes = [(lane & other, valid) for other in coordinate.lanes() for lane, valid in lanes]
    return [where(valid, at_lane(lane, [body])[0], 0) for lane, valid in lanes]


def add_operand(
    builder: KernelBuilder, name: str, body: Expr, place: list[Coordinate], summed: Coordinate, in_fp32: bool = False
) -> None:
    builder.vector_loader(name, place, operand_lanes(body, place, summed), in_fp32)


def reads_rows_first(body: Expr, rows: Index, columns: Index) -> bool:
    """Whether neighbouring threads find neighbouring memory along the rows of a tile, and not its columns."""
    return not columns or (bool(rows) and not is_contiguous([body], columns))


@dataclass(frozen=True)
class Tile:
    m: int
    n: int
    k: int
    threads: int
    groups_k: int
    band: int  # the fewest rows that the epilogue can take in one pass; 0 if the sums stay in registers
    operand_vectors: int  # of shared memory

    def _spill_vectors(self, rows: int) -> int:
        return self.groups_k * rows * (self.n // 4 + 1)

    @cached_property
    def pass_rows(self) -> int:
        """As many as fit in the operands' room, or in a little more."""
        most_rows = max(self.operand_vectors, SPILL_VECTORS) // self._spill_vectors(1)
        for rows in range(self.m, self.band, -self.band):
            if rows <= most_rows and self.m % rows == 0:
                return rows
        return self.band

    @cached_property
    def shared_bytes(self) -> int:
        return 16 * max(self.operand_vectors, self._spill_vectors(self.pass_rows)) if self.band else 0

    def fits(self, target: Target) -> bool:
        return self.threads <= target.max_invocations and self.shared_bytes <= target.max_shared_bytes


def is_lean(target: Target) -> bool:
    """With so few registers they all go to the sums: no load waits in one while others are made."""
    return target.registers <= FEW_REGISTERS


def held_words(node: Contract, width: int, target: Target) -> float:
    """What the epilogue reads ahead for each vector of sums."""
    words = words_read((store.body for store in node.stores), node.n[-1] if node.n else None, width)
    return min(words, most_held_words(target))


def define_values(builder: KernelBuilder, node: Contract, columns: Traversal) -> None:
    value = builder.glsl.type_of(node.left.dtype)
    vector, from_bits, to_bits = _BITS[value]
    builder.define(VALUE=value, VALUE4=vector, FROM_BITS=from_bits, TO_BITS=to_bits, WIDTH=columns.width)


def add_tile(
    builder: KernelBuilder, node: Contract, tile: Tile, splits: int, columns: Traversal, tiles_m: Dim, steps: Dim
) -> Dim:
    """Define what tile.glsl needs, and return the number of workgroups."""
    tiles_n = ceil_div(columns.elements, tile.n)
    tiles = Traversal(node.batch).count * tiles_m * tiles_n
    store = largest_store(node.stores)
    along_n = (
        bool(node.n)
        and stride_along(store.index, store.target, node.n[-1]) == (0 if node.bundled else 1)
        and capacity(extent(node.n[-1])) >= TEXEL
    )
    define_values(builder, node, columns)
    builder.define(TILE_M=tile.m, TILE_N=tile.n, TILE_K=tile.k, TILES_M=tiles_m, TILES_N=tiles_n, STEPS=steps)
    builder.define(GROUPS_K=tile.groups_k, SPLITS=splits, PASS_ROWS=tile.pass_rows, STAGE_SIZE=tile.shared_bytes // 16)
    items = ceil_div(tile.pass_rows * tile.n, columns.width * tile.threads)
    one_at_a_time = builder.target.kind == "software" or is_lean(builder.target)
    builder.define(STORE_ROWS_FIRST=not along_n, BATCH=1 if one_at_a_time else _batch(items))
    if splits > 1:
        add_exchange(builder, "split-K", capacity(tiles) * splits * tile.m * tile.n, capacity(tiles), splits)
    return tiles * splits


def _batch(items: int) -> int:
    """How many vectors a thread finishes at once, with their reads in flight together."""
    return even_part(items, MAX_BATCH)


@dataclass(frozen=True)
class Problem:
    """A contraction's sizes, padded as its kernel pads them."""

    batch: int
    m: int
    n: int
    k: int
    most_rows: int  # over the whole range of sizes, as are the next two
    most_batch: int
    most_columns: int

    @staticmethod
    def of(node: Contract, columns: Traversal, depth: Traversal, sizes: Sizes) -> "Problem":
        batch, rows = Traversal(node.batch).count, Traversal(node.m).count
        b, m, n, k = (max(sizes(size), 1) for size in (batch, rows, columns.elements, depth.elements))
        return Problem(b, m, n, k, capacity(rows), capacity(batch), capacity(columns.elements))

    def is_dwarfed_by(self, tile: Tile) -> bool:
        """Whether half the tile or more would be empty along some side. The smallest tiles are excused."""
        return tile.m >= 2 * max(self.m, 32) or tile.n >= 2 * max(self.n, 16) or tile.k >= 2 * max(self.k, 32)

    def tiles(self, tile: Tile) -> tuple[int, int]:
        """At the usual size, and at most."""
        most = self.most_batch * ceil_div(self.most_rows, tile.m) * ceil_div(self.most_columns, tile.n)
        return self.batch * ceil_div(self.m, tile.m) * ceil_div(self.n, tile.n), most
