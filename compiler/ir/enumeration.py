"""Settling questions about sizes by trying every one."""

import math
from collections.abc import Sequence
from functools import lru_cache

from vkplan.compiler.ir.dtypes import Array
from vkplan.compiler.ir.evaluate import Evaluator
from vkplan.compiler.ir.expr import FALSE, Expr, SymbolRef, Var
from vkplan.compiler.ir.named_sizes import NamedSize
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.rewriting import rewriting, walk

MOST_TRIED = 2**20  # combinations of sizes


def at_every_size(expressions: Sequence[Expr]) -> list[Array] | None:
    """Tables of their values, or None if those would be too large. A named size runs freely over its range."""
    atoms = [part for part in walk(expressions) if isinstance(part, SymbolRef | NamedSize)]
    counts = [atom.high - atom.low + 1 for atom in atoms]
    if not all(each.is_size for each in expressions) or math.prod(counts) > MOST_TRIED:
        return None
    axes = tuple(Var(f"s{number}", count) for number, count in enumerate(counts))
    coordinates: dict[Expr, Expr] = {atom: axis + atom.low for atom, axis in zip(atoms, axes, strict=True)}
    place = rewriting(coordinates.get)
    return [Evaluator().tabulate(place(each), axes) for each in expressions]


@lru_cache(maxsize=4096)
def may_hold(fact: Expr) -> bool:
    """False only if no sizes within the ranges make it true."""
    if fact is FALSE or (fact.op is Op.AND and any(~part in fact.args for part in fact.args)):
        return False
    tables = at_every_size([fact])
    return tables is None or bool(tables[0].any())
