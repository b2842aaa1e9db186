"""Weights that lie in memory as the invocations of a subgroup hold them, where matrices have their rows in quads.

Invocation l has four pairs of a 16×16 fragment: in columns l / 4 and l / 4 + 8, the pairs that start 2 (l % 4) and
2 (l % 4) + 8 deep. The first of each pair is in the low half of a word, and the second at the same place in the high
half, so that one mask takes both. That holds for halves, for bytes and for nibbles alike.
"""

from collections.abc import Callable

import numpy as np

from vkplan.compiler.codegen.accessors import KernelBuilder
from vkplan.compiler.codegen.kernels.quads import SUBGROUP, rely_on_quads
from vkplan.compiler.codegen.traversal import counter
from vkplan.compiler.ir.dtypes import Array
from vkplan.compiler.ir.expr import Expr
from vkplan.compiler.ir.indexing import ceil_div, extent
from vkplan.compiler.ir.moves import padding, transposing
from vkplan.compiler.ir.nodes import Contract
from vkplan.compiler.ir.quantised import Field, Quantised
from vkplan.compiler.ir.rewriting import find, substitution
from vkplan.compiler.ir.values import Load
from vkplan.runtime.format.packing import Move

SIDE = 16
APART = 8  # an invocation's two columns, and its two pairs in each
PAIRS = 4
HALF_WORD = 16


def lie_in_shares(node: Contract) -> bool:
    return node.packed and node.half and not any(each.tensor.stored.in_fragments for each in find(Load, [node.right]))


def field_of(node: Contract) -> Field | None:
    """The code of the right factor, if a pass has stored it in words. Its scales are then finite."""
    field = Field.of(parts.code) if (parts := Quantised.of(node.right)) else None
    return field if field and field.holder.dtype.bits == 32 else None


def place_in_fragment(n: Expr, k: Expr, bits: int) -> tuple[Expr, Expr]:
    """The word that has an element, and its position in that."""
    invocation, pair = n % APART * 4 + k % APART // 2, n % SIDE // APART * 2 + k % SIDE // APART
    in_word = HALF_WORD // bits
    return invocation * (PAIRS // in_word) + pair // in_word, k % 2 * in_word + pair % in_word


def place_of_column(n: Expr) -> Expr:
    """Among sixteen scales or zero points, so that an invocation's two are neighbours."""
    return n % APART * 2 + n % SIDE // APART


def depth_at(position: Expr) -> Expr:
    """Which element of a column comes at this position, where those of each invocation are together."""
    return position // SIDE * SIDE + position % SIDE // 4 * 2 + position % 4 // 2 * APART + position % 2


def moves_into_shares(columns: int, depth: int, bits: int) -> tuple[Move, Move]:
    """What `in_shares` does, to rows that are first padded to whole fragments."""
    whole = padding((columns, depth), (SIDE, SIDE))
    panels, fragments = (size // SIDE for size in whole.padded)
    panel, half, column, fragment, deep_half, in_quad, in_pair = range(7)
    held = {16: (half, deep_half, in_pair), 8: (half, in_pair, deep_half), 4: (in_pair, half, deep_half)}[bits]
    return whole, transposing((panels, 2, APART, fragments, 2, 4, 2), (panel, fragment, column, in_quad, *held))


def in_shares(fragments: int, bits: int) -> Callable[[Array], Array]:
    """A function from a row of words for each column, of so many fragments, to words [panel, fragment, word]."""
    # A column's half, the column within it, the fragment, its half, and the invocation within a quad.
    order = np.arange(fragments * SIDE * SIDE // 2).reshape(2, APART, fragments, 2, 4).transpose(2, 1, 4, 0, 3).ravel()

    def rearranged(rows: Array) -> Array:
        words = rows.view(f"u{bits // 4}").reshape(-1, len(order)).take(order, axis=1, mode="clip").view("<u4")
        for width, mask in ((4, 0x00F000F0), (8, 0x0000FF00)):  # each swap takes a pair's two further apart
            if bits <= width:
                swapped = (words ^ words >> width) & mask
                words ^= swapped | swapped << width
        return words.reshape(len(words), fragments, -1)

    return rearranged


def add_shares(builder: KernelBuilder, node: Contract) -> None:
    """As `add_weights`. What is on its way is the share as it lies, and `halves_of` decodes that."""
    rely_on_quads(builder)
    (n,), (k,) = node.n, node.k
    panels, fragments = (ceil_div(extent(axis), SIDE) for axis in (n, k))
    place = [counter("panel", panels), counter("fragment", fragments), counter("lane", SUBGROUP)]
    panel, fragment, lane = (each.raw * 1 for each in place)
    elements = [
        substitution({n: panel * SIDE + lane // 4 + half * APART, k: depth_at(fragment * SIDE + lane % 4 * 4 + at)})
        for half in (0, 1)
        for at in range(4)
    ]
    builder.held_vector_loader("share", place, [at(node.right) for at in elements])
    own = "int(gl_SubgroupInvocationID)"
    builder.add(
        "Share load_weights(int batch, int panel, int fragment) {\n"
        f"    return hold_share(min(panel, {panels - 1}), min(fragment, {fragments - 1}), {own});\n}}\n"
        f"#define halves_of(held) load_share(0, 0, {own}, held)"
    )
    builder.define(SWIZZLED=1, WEIGHTS="Share")
