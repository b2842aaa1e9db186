"""What a target's tensor cores offer, and which contractions go to them."""

import math
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from vkplan.compiler.codegen.kernels.contraction import vectors_along
from vkplan.compiler.codegen.traversal import Traversal, texel_axis
from vkplan.compiler.ir.dtypes import F32
from vkplan.compiler.ir.indexing import capacity, extents
from vkplan.compiler.ir.nodes import Contract
from vkplan.compiler.passes.options import Options
from vkplan.runtime.format.target import BF16_MATRICES, COOPERATIVE_MATRIX, INT8, ROWS_IN_QUADS, Target

HALVES = 8  # in the 16-byte vector that is the unit of every load and of shared memory
FP32_PIECES = 3  # of bf16
MIN_SPLIT_SIDE = 16  # padding costs more in pieces
MIN_SPLIT_PRODUCTS = 1 << 25  # with fewer, a kernel mostly waits, and longer for the longer code
MIN_COLUMNS, MIN_DEPTH = 4, 12  # a thinner product would be mostly padding


class Fragment(NamedTuple):
    """The sides of the product that a subgroup does in one instruction."""

    m: int
    n: int
    k: int


def has_tensor_cores(target: Target) -> bool:
    usable = any(map(_is_whole_vectors, target.fragments))
    return COOPERATIVE_MATRIX in target.features and usable and target.subgroup_size > 0


def fragment_of(target: Target) -> Fragment:
    return _largest(target.fragments)


@cache
def _largest(fragments: tuple[tuple[int, int, int], ...]) -> Fragment:
    return Fragment(*max(fragments, key=lambda shape: (_is_whole_vectors(shape), math.prod(shape))))


def _is_whole_vectors(shape: tuple[int, int, int]) -> bool:
    return all(side % HALVES == 0 for side in shape)


def as_seen_by(node: Contract, target: Target) -> Target:
    """To a product of bytes, fragments are the target's own for bytes, with K counted in pairs.

    Two bytes then take the place of a half in every tile, register and price.
    """
    return _in_pairs(target) if node.in_bytes else target


@cache
def _in_pairs(target: Target) -> Target:
    shapes = target.byte_fragments[:1] if INT8 in target.features else ()
    return replace(target, fragments=tuple((m, n, k // 2) for m, n, k in shapes))


def elements_per_half(node: Contract) -> int:
    return 2 if node.in_bytes else 1


def pieces_of(node: Contract) -> int:
    """The 16-bit numbers that stand for each element of a factor."""
    return 1 if node.half or node.in_bytes else FP32_PIECES


def products_of(pieces: int) -> int:
    """The multiplications of pieces that stand for one of elements."""
    return pieces * (pieces + 1) // 2


def has_quick_pieces(target: Target) -> bool:
    """Whether fp32 is faster in pieces than in plain arithmetic."""
    return BF16_MATRICES in target.features and target.matrix_speed > products_of(FP32_PIECES)


def _can_split(node: Contract, target: Target) -> bool:
    return node.left.dtype is F32 and {BF16_MATRICES, ROWS_IN_QUADS} <= set(target.features)


def is_legal(node: Contract, target: Target) -> bool:
    return (
        (pieces_of(node) == 1 or _can_split(node, target))
        and has_tensor_cores(as_seen_by(node, target))
        and texel_axis(node) in (None, *node.n[-1:])
    )


def is_preferred(node: Contract, options: Options) -> bool:
    if not is_legal(node, options.target):
        return False
    is_forced = bool(options.algorithms & {"matrix", "halo"})
    if pieces_of(node) > 1:
        is_thick = all(capacity(*extents(axes)) >= MIN_SPLIT_SIDE for axes in (node.m, node.n, node.k))
        is_large = is_thick and capacity(*extents(node.axes + node.k)) >= MIN_SPLIT_PRODUCTS
        return is_forced or (is_large and has_quick_pieces(options.target))
    is_wide = capacity(*extents(node.n)) >= MIN_COLUMNS or (len(node.k) > 1 and not node.batch)
    is_deep = capacity(*extents(node.k)) >= MIN_DEPTH
    return is_forced or (is_wide and is_deep)


def depth_of(node: Contract, target: Target) -> Traversal:
    each = elements_per_half(node)
    return vectors_along(node.k, each * HALVES, each * fragment_of(as_seen_by(node, target)).k)


def pitch_of(halves: int) -> int:
    """Vectors of shared memory for a row of so many halves. An odd number keeps the rows in different banks."""
    return halves // HALVES | 1
