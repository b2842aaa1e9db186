"""Store a layer's weights once, in a form that both its kernel for one row and its kernel for many can read.

Quantised weights stay as small as they were. Where matrices have their rows in quads, they lie in shares; elsewhere a
column's codes stay together.
"""

from dataclasses import replace
from functools import partial, reduce

import numpy as np

from vkplan.compiler.codegen.kernels.quads import has_rows_in_quads
from vkplan.compiler.codegen.kernels.shares import (
    APART,
    SIDE,
    in_shares,
    moves_into_shares,
    place_in_fragment,
    place_of_column,
)
from vkplan.compiler.codegen.kernels.tensor_cores import HALVES
from vkplan.compiler.codegen.selector import has_few_rows, prefers_tensor_cores
from vkplan.compiler.ir.dense_copy import dense_copy
from vkplan.compiler.ir.dtypes import F16, HALF_MAX, Array
from vkplan.compiler.ir.expr import FALSE, Expr
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.indexing import ceil_div, extent, round_up
from vkplan.compiler.ir.moves import moved, moves_of_load, padding, transposing
from vkplan.compiler.ir.nodes import Contract
from vkplan.compiler.ir.quantised import WORD_BITS
from vkplan.compiler.ir.rewriting import find
from vkplan.compiler.ir.values import Layout, Load, Value, Why
from vkplan.compiler.passes.options import Options
from vkplan.compiler.passes.weights import Codes, Numbers, is_layer, peak_of, weights_of
from vkplan.runtime.format.packing import Move, Packing
from vkplan.runtime.teamwork import spread, threads_for

BAND_BYTES = 1 << 18  # that a thread repacks at a time, within its cache


def pack_layers(graph: Graph, options: Options) -> None:
    packed: dict[tuple[object, ...], Contract] = {}
    for node in graph:
        if isinstance(node, Contract) and is_layer(node) and len(node.k) == 1 and node.left.dtype.is_float:
            takes_shares = node.half and has_rows_in_quads(options.target) and prefers_tensor_cores(node, options)
            has_one_row = has_few_rows(node, options) is not FALSE
            if (key := (node.right, node.n, node.k, takes_shares, has_one_row)) not in packed:
                packed[key] = _packed(node, takes_shares, has_one_row)
            graph.replace([node], [replace(node, right=packed[key].right, packed=packed[key].packed)])


def _packed(node: Contract, takes_shares: bool, has_one_row: bool) -> Contract:
    (n,), (k,) = node.n, node.k
    match weights := weights_of(node):
        case Codes() if takes_shares and _can_be_halves(weights, int(extent(k))):
            return replace(node, right=_codes_in_shares(weights, n, k), packed=True)
        case Codes():
            return replace(node, right=weights.at(n, node.k))
        case Numbers() if takes_shares and has_one_row and peak_of(weights.numbers) <= HALF_MAX:
            by_column = moves_of_load(find(Load, [node.right])[-1], (n, k))
            return replace(node, right=_halves_in_shares(weights, by_column, n, k).cast(node.right.dtype), packed=True)
    return node


def _can_be_halves(codes: Codes, depth: int) -> bool:
    has_whole_fragments = codes.block % SIDE == 0 or codes.block >= depth
    return has_whole_fragments and peak_of(codes.scales) * 2**codes.bits <= HALF_MAX


def _codes_in_shares(codes: Codes, n: Expr, k: Expr) -> Expr:
    (columns, words), block_moves = codes.words.shape, _moves_into_panels(*codes.scales.shape)

    def by_panel(rows: Array) -> Array:
        return reduce(moved, block_moves, rows).reshape(-1, rows.shape[1], SIDE)

    codes = replace(
        codes,
        words=_fragments(codes.words, codes.bits, int(extent(k))),
        scales=by_panel(codes.scales.astype(np.float16, copy=False)),
        zeros=codes.zeros if isinstance(codes.zeros, int) else by_panel(codes.zeros),
        code_moves=moves_into_shares(columns, words * WORD_BITS // codes.bits, codes.bits),
        block_moves=block_moves,
    )
    word, position = place_in_fragment(n, k, codes.bits)
    block = n // SIDE, k // round_up(codes.block, SIDE), place_of_column(n)
    return codes.number_at((n // SIDE, k // SIDE, word), position, block)


def _halves_in_shares(weights: Numbers, by_column: tuple[Move, ...], n: Expr, k: Expr) -> Expr:
    depth = int(extent(k))
    rows = _whole_panels(dense_copy(weights.numbers.T, F16.numpy), round_up(depth, SIDE))
    value = Value.constant(f"{weights.name}.shares", _fragments(rows.view("<u4"), F16.bits, depth).view(np.float16))
    why = Why("prepacked as invocations hold matrix fragments", "an invocation's share is one 16-byte vector")
    value.layout = Layout(F16, F16.bits, 2, HALVES, why=why)
    value.packing = Packing(F16.bits, (*by_column, *moves_into_shares(int(extent(n)), depth, F16.bits)))
    word, position = place_in_fragment(n, k, F16.bits)
    return value[n // SIDE, k // SIDE, 2 * word + position]


def _fragments(words: Array, bits: int, depth: int) -> Array:
    """As [panel, fragment, word], from a row of words for each column."""
    rows = _whole_panels(words, round_up(depth, SIDE) * bits // WORD_BITS)
    panels = np.empty((len(rows) // SIDE, ceil_div(depth, SIDE), SIDE * SIDE * bits // WORD_BITS), np.uint32)
    band, rearranged = ceil_div(BAND_BYTES, panels[0].nbytes), in_shares(panels.shape[1], bits)

    def repack(first: int) -> None:
        panels[first : first + band] = rearranged(rows[first * SIDE : (first + band) * SIDE])

    spread([partial(repack, first) for first in range(0, len(panels), band)], threads_for(panels.nbytes))
    return panels


def _moves_into_panels(columns: int, blocks: int) -> tuple[Move, Move]:
    """From a row for each column to [panel, block, column]."""
    whole = padding((columns, blocks), (SIDE, 1))
    return whole, transposing((whole.padded[0] // SIDE, 2, APART, blocks), (0, 3, 2, 1))


def _whole_panels(rows: Array, length: int) -> Array:
    extra = (0, -len(rows) % SIDE), (0, length - rows.shape[1])
    return np.pad(rows, extra) if np.any(extra) else rows
