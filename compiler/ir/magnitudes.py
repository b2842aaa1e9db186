"""Whether an index fits 32 bits.

Its own range is too loose where sizes vary: it has `position // w * w` divide by the least `w` and multiply by the
greatest. So the sizes' ranges are cut into pieces, over each of which the same arithmetic is nearly exact.
"""

import math
from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import product
from typing import TypeAlias

from vkplan.compiler.ir.expr import Checked, Expr, Sum, SymbolRef, Var, lift
from vkplan.compiler.ir.named_sizes import NamedSize
from vkplan.compiler.ir.opcodes import Op

Span: TypeAlias = tuple[int, int]

_MOST_PIECES = 4096
_NARROW = 1.1  # a piece whose ends are within this ratio is not cut again


def is_wide(x: Expr) -> bool:
    """False only if it is proved to fit, or is a shader's own coordinate."""
    return not _fits((x.low, x.high)) and not isinstance(x, Var) and not _fits_piece_by_piece(x)


def _fits(span: Span) -> bool:
    return span[0] >= -(1 << 31) and span[1] < 1 << 31


@lru_cache(maxsize=4096)
def _fits_piece_by_piece(x: Expr) -> bool:
    pending: list[dict[Expr, Span]] = [{}]
    for _ in range(_MOST_PIECES):
        if not pending:
            return True
        spans = pending.pop()
        if _fits(_span(x, spans)):
            continue
        piece: dict[Expr, Span] = {size: spans[size] for size in spans if isinstance(size, SymbolRef | NamedSize)}
        widest = max(piece, key=lambda size: (_ratio(piece[size]), size.rank), default=None)
        if widest is None or _ratio(piece[widest]) <= _NARROW:
            return False
        low, high = piece[widest]
        middle = math.isqrt(max(low, 1) * high)
        pending += [{**piece, widest: (low, middle)}, {**piece, widest: (middle + 1, high)}]
    return False


def _ratio(span: Span) -> float:
    return span[1] / max(span[0], 1)


def _span(x: Expr, known: dict[Expr, Span]) -> Span:
    if x not in known:
        low, high = _from_operands(x, known)
        known[x] = max(low, x.low), min(high, x.high)
    return known[x]


def _from_operands(x: Expr, known: dict[Expr, Span]) -> Span:
    if isinstance(x, Var):
        return 0, max(_span(lift(x.extent), known)[1] - 1, 0)
    if isinstance(x, Checked):
        return _span(x.args[1], known)
    if isinstance(x, Sum):
        terms = [
            sorted(end * weight for end in _span(arg, known))
            for arg, weight in zip(x.args, x.coefficients, strict=True)
        ]
        return x.constant + sum(low for low, _ in terms), x.constant + sum(high for _, high in terms)
    if x.op is Op.WHERE:
        ends = [end for side in x.args[1:] for end in _span(side, known)]
    elif x.op is Op.MOD:
        ends = [0, max(_span(x.args[1], known)[1] - 1, 0)]
    elif x.op in _MONOTONE:
        ends = [_MONOTONE[x.op](corner) for corner in product(*(_span(arg, known) for arg in x.args))]
    else:
        return x.low, x.high
    return min(ends), max(ends)


_MONOTONE: Mapping[Op | None, Callable[[tuple[int, ...]], int]] = {  # in each operand, so their ends give the result's
    Op.PRODUCT: math.prod,
    Op.FLOORDIV: lambda pair: pair[0] // max(pair[1], 1),
    Op.MIN: min,
    Op.MAX: max,
}
