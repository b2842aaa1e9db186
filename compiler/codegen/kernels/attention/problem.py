"""What a schedule needs to know of an attention, worked out once for them all."""

from typing import NamedTuple

from vkplan.compiler.codegen.schedule import Sizes
from vkplan.compiler.codegen.traversal import Traversal, is_contiguous
from vkplan.compiler.ir.expr import Expr
from vkplan.compiler.ir.indexing import capacity, extent
from vkplan.compiler.ir.nodes import Attention
from vkplan.compiler.ir.rewriting import find
from vkplan.compiler.ir.values import Load


class Lengths(NamedTuple):
    """At the sizes that a choice is made for."""

    heads: int
    queries: int
    keys: int

    @staticmethod
    def of(node: Attention, sizes: Sizes) -> "Lengths":
        lengths = (Traversal(node.batch).count, extent(node.query), extent(node.key))
        return Lengths(*(max(sizes(length), 1) for length in lengths))


class Head(NamedTuple):
    """Its widths at their most, and the registers that a vector of each operand waits in."""

    depth: int
    columns: int
    query_words: float
    key_words: float
    value_words: float
    has_keys_across: bool  # they are stored transposed
    is_half: bool
    skips: bool

    @staticmethod
    def of(node: Attention, lanes: int) -> "Head":
        is_across = runs_along(node.keys, node.key)
        return Head(
            depth=max(capacity(extent(node.depth)), 1),
            columns=max(capacity(extent(node.column)), 1),
            query_words=_words_held(node.queries, node.depth, lanes),
            key_words=_words_held(node.keys, node.key if is_across else node.depth, lanes),
            value_words=_words_held(node.values, node.column, lanes),
            has_keys_across=is_across,
            is_half=node.half,
            skips=node.visibility is not None,
        )


def runs_along(body: Expr, axis: Expr) -> bool:
    """Whether neighbours along the axis are known to be neighbours in memory. Fusion comes before layouts."""
    return all(load.tensor.layout for load in find(Load, [body])) and is_contiguous([body], (axis,))


def _words_held(body: Expr, axis: Expr, lanes: int) -> float:
    words = 0.0
    for load in find(Load, [body]):
        bits = load.tensor.stored.bits if runs_along(load, axis) else max(load.dtype.bits, 32)
        words += max(bits * (lanes if axis in load.variables else 1) / 32, 1)
    return words
