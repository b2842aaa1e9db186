"""Telling a user which ranges make a tensor too large, and how far to narrow them."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence

from vkplan.compiler.ir.dtypes import U8
from vkplan.compiler.ir.expr import Dim, Expr, SymbolRef, lift
from vkplan.compiler.ir.indexing import symbols_among
from vkplan.compiler.ir.named_sizes import NamedSize
from vkplan.compiler.ir.rewriting import rewriting
from vkplan.compiler.ir.values import Value
from vkplan.runtime.advice import extent, spelt
from vkplan.runtime.format.records import Symbol


def way_to_shrink(shape: Sequence[Dim], most_elements: int, inputs: Sequence[Value]) -> str:
    """What would bring a tensor of this shape within the limit."""
    symbols = list(dict.fromkeys(atom.symbol for size in shape for atom in symbols_among([lift(size)])))
    ends = _ends_that_fit(shape, symbols, most_elements)
    if ends is None:
        way = "give the inputs smaller sizes" * bool(inputs)
    else:
        narrowed = (_narrowed(each, end, inputs) for each, end in ends.items() if end < each.high)
        way = f"narrow {' and '.join(narrowed)}, or further"
    tiled = spelt(command="run --tile", python="run_tiled")
    can_tile = any(_is_picture_or_signal(value) for value in inputs)
    return way and way + f" ({tiled} takes a picture or a signal that is larger than its plan)" * can_tile


def _ends_that_fit(shape: Sequence[Dim], symbols: Sequence[Symbol], most_elements: int) -> dict[Symbol, int] | None:
    """The widest ranges are cut first, to one end. None if even the least sizes are too large."""

    def ends(cut: int) -> dict[Symbol, int]:
        return {each: max(min(each.high, cut // each.multiple * each.multiple), each.low) for each in symbols}

    cuts = range(max((each.high for each in symbols), default=0) + 1)
    first_unfit = bisect_left(cuts, True, key=lambda cut: _elements(shape, ends(cut)) > most_elements)
    return ends(first_unfit - 1) if 0 < first_unfit < len(cuts) else None


def _elements(shape: Sequence[Dim], sizes: Mapping[Symbol, int]) -> float:
    def rule(part: Expr) -> Expr | None:
        if isinstance(part, NamedSize):
            return at_sizes(part.definition)
        return lift(sizes[part.symbol] // part.symbol.multiple) if isinstance(part, SymbolRef) else None

    at_sizes = rewriting(rule)
    return math.prod(max(at_sizes(lift(size)).high, 1) for size in shape)


def _narrowed(symbol: Symbol, end: int, inputs: Sequence[Value]) -> str:
    places = (
        f" (axis {axis} of '{value.name}')"
        for value in inputs
        for axis, size in enumerate(value.shape)
        if symbol in (atom.symbol for atom in symbols_among([lift(size)]))
    )
    now, then = (
        extent((symbol.low, high, symbol.multiple)[: 2 + (symbol.multiple > 1)]) for high in (symbol.high, end)
    )
    return f"'{symbol.name}'{next(places, '')} from {now} to {then}"


def _is_picture_or_signal(value: Value) -> bool:
    return len(value.shape) >= 2 and (value.dtype.is_float or value.dtype is U8)
