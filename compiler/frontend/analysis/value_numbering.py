"""Recognising tensors that are computed in the same way. Exporters repeat a NonZero for each use of one mask."""

from collections.abc import Hashable

from vkplan.compiler.frontend.analysis.elements import is_small
from vkplan.compiler.frontend.analysis.folding import ancestry
from vkplan.compiler.frontend.builder import builder
from vkplan.compiler.ir.expr import Expr
from vkplan.compiler.ir.indexing import axes_for
from vkplan.compiler.ir.nodes import Map, Prefix, Reduce
from vkplan.compiler.ir.rewriting import rewriting
from vkplan.compiler.ir.values import Load, Value


def first_of_kind(value: Value) -> Value:
    """The earliest tensor known to equal this one. It may be in another region, so compare it but do not read it."""
    facts = builder().facts
    for current in ancestry(value, facts.firsts.__contains__):
        recipe = _recipe(current)
        facts.firsts[current] = recipe if isinstance(recipe, Value) else facts.recipes.setdefault(recipe, current)
    return facts.firsts[value]


def _recipe(value: Value) -> Hashable:
    if value.data is not None:
        return (value.dtype, value.shape, value.data.tobytes()) if is_small(value) else value
    node = builder().producers.get(value)
    if not isinstance(node, Map | Reduce | Prefix) or len(node.all_stores) != 1:
        return value
    firsts = builder().facts.firsts

    def earliest(part: Expr) -> Expr | None:
        return firsts[part.tensor][part.args] if isinstance(part, Load) else None

    node = node.rewritten(rewriting(earliest))
    store = node.all_stores[0]
    match node:
        case Reduce():
            work: Hashable = node.row, node.stages
        case Prefix():
            work = node.along, node.stage
        case _:
            work = None
            is_in_place = store.body.args == store.index == axes_for(value.shape)
            if isinstance(store.body, Load) and is_in_place and store.body.tensor.shape == value.shape:
                return store.body.tensor
    return value.dtype, value.shape, store.index, store.body, store.guard, work
