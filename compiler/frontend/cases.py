"""Lowering once for each form that a node's inputs can take.

Each case gets a region that runs only if its condition holds. Results of one form become one item again, so the
cases last only as long as the forms differ.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial, reduce
from typing import NamedTuple, TypeAlias, TypeGuard

from vkplan.compiler.frontend.analysis.elements import element, is_small, loads_of
from vkplan.compiler.frontend.analysis.folding import Dependence, dependence
from vkplan.compiler.frontend.analysis.static_values import need_behind
from vkplan.compiler.frontend.builder import builder
from vkplan.compiler.frontend.refusals import REFUSALS, TooLarge, cause_of
from vkplan.compiler.frontend.structures import Alternatives, Case, Item, form_of, tensors_in, with_each_tensor
from vkplan.compiler.frontend.tensor import Tensor, compute, require, with_short_sizes
from vkplan.compiler.ir.conditionals import maximum, where
from vkplan.compiler.ir.enumeration import may_hold
from vkplan.compiler.ir.expr import TRUE, Dim, Expr, any_of, conjuncts, dim, equal
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.named_sizes import shortened
from vkplan.runtime.format.errors import ModelError

MAX_CASES = 32  # for one node

Items: TypeAlias = Sequence[Item | None]


class Way(NamedTuple):
    """How to lower something in the runs where a condition holds."""

    condition: Expr
    lower: Callable[[], Items]
    is_essential: bool


class _Inputs(NamedTuple):
    condition: Expr
    items: list[Item | None]
    is_essential: bool
    forms: frozenset[Hashable]  # of the cases chosen


def in_each_case(inputs: Items, lower: Callable[[list[Item | None]], Items]) -> Items:
    """`lower` is never given Alternatives."""
    if not any(isinstance(item, Alternatives) for item in inputs):
        return lower(list(inputs))
    choices = reduce(_extended, inputs, [_Inputs(TRUE, [], True, frozenset())])
    return in_each_way([Way(each.condition, partial(lower, each.items), each.is_essential) for each in choices])


def _extended(choices: list[_Inputs], item: Item | None) -> list[_Inputs]:
    if not isinstance(item, Alternatives):
        return [each._replace(items=[*each.items, item]) for each in choices]
    every = [
        _Inputs(
            both, [*each.items, case.item], each.is_essential and case.is_essential, each.forms | {form_of(case.item)}
        )
        for each in choices
        for case in item.cases
        if may_hold(both := each.condition & case.condition)
    ]
    if len(every) <= MAX_CASES:
        return every
    # So many inputs are a Concat's, which wants them all alike.
    likeliest = sorted(every, key=lambda each: (not each.is_essential, len(each.forms)))[:MAX_CASES]
    problem = f"the ranks of its inputs combine in more than {MAX_CASES} ways; give each Squeeze before it its axes"
    require(shortened(any_of(each.condition for each in likeliest)), problem)
    return likeliest


def in_each_way(ways: Sequence[Way]) -> list[Item | None]:
    """The conditions exclude each other. A way that makes no sense fails only the runs that take it."""
    lowered: list[tuple[Way, Graph, Items]] = []
    failed: list[tuple[Way, Exception]] = []
    for way in ways:
        try:
            with builder().region() as region:
                builder().facts.required.update(conjuncts(way.condition))
                results = [item and with_each_tensor(item, with_short_sizes) for item in way.lower()]
            lowered.append((way, region, results))
        except (*REFUSALS, ModelError) as error:
            is_beyond_us = way.is_essential and isinstance(cause_of(error), NotImplementedError)
            if is_beyond_us or isinstance(error, TooLarge) or need_behind(error):
                raise
            failed.append((way, error))
    if not lowered:
        raise max(failed, key=lambda failure: failure[0].is_essential)[1]
    for way, reason in failed:
        require(~way.condition, f"where {way.condition}, {reason}")
    if len(lowered) == 1:
        builder().adopt(lowered[0][1])
        return list(lowered[0][2])
    for way, region, _ in lowered:
        builder().add_when(way.condition, region)

    def merged_result(*items: Item | None) -> Item | None:
        cases = [
            Case(way.condition, item, way.is_essential)
            for (way, _, _), item in zip(lowered, items, strict=True)
            if item
        ]
        return merged(cases) if len(cases) == len(items) else None

    return list(map(merged_result, *(results for _, _, results in lowered)))


def is_like_a_shape(item: Item) -> TypeGuard[Tensor]:
    """A few integers that need no data. Their count, or their values, may yet decide a rank or an axis."""
    if not isinstance(item, Tensor) or item.dtype.is_float or not is_small(item.value):
        return False
    return dependence(item.value) is not Dependence.DATA


def _form_or_value(item: Item) -> Hashable:
    if is_like_a_shape(item):
        return item.shape, item.dtype, tuple(map(element, loads_of(item.value)))
    return form_of(item)


def merged(cases: Iterable[Case], kind_of: Callable[[Item], Hashable] = _form_or_value) -> Item:
    """One item for all the cases, with as few alternatives as there are forms."""
    by_form: dict[Hashable, Case] = {}
    for case in (each for outer in cases for each in flattened(outer)):
        form = kind_of(case.item)
        by_form[form] = _united(case, by_form[form]) if form in by_form else case
    distinct = tuple(by_form.values())
    return Alternatives(distinct) if len(distinct) > 1 else distinct[0].item


def flattened(case: Case) -> list[Case]:
    if not isinstance(case.item, Alternatives):
        return [case]
    return [
        Case(shortened(case.condition & each.condition), each.item, case.is_essential and each.is_essential)
        for each in case.item.cases
    ]


def _united(a: Case, b: Case) -> Case:
    others = iter(tensors_in(b.item))
    item = with_each_tensor(a.item, lambda tensor: either(a.condition, tensor, next(others)))
    return Case(shortened(a.condition | b.condition), item, a.is_essential or b.is_essential)


def either(condition: Expr, chosen: Tensor, otherwise: Tensor) -> Tensor:
    """One of two tensors, by a fact about sizes. One of lower rank gains leading axes of size 1."""
    if chosen.value is otherwise.value:
        return chosen
    rank = max(chosen.rank, otherwise.rank)
    shapes = [(1,) * (rank - each.rank) + each.shape for each in (chosen, otherwise)]

    def size(a: Dim, b: Dim) -> Dim:
        # In a run that takes neither tensor, their sizes may be anything.
        return dim(maximum(where(condition, a, b) if may_hold(condition & ~equal(a, b)) else b, 0))

    return compute(
        list(map(size, *shapes)),
        lambda i: where(condition, chosen[i[rank - chosen.rank :]], otherwise[i[rank - otherwise.rank :]]),
    )


def usual(item: Item) -> Item:
    """For what ONNX allows only one form, such as a scan output. A run that takes another case fails."""
    if not isinstance(item := merged([Case(TRUE, item)], form_of), Alternatives):
        return item
    case = max(item.cases, key=lambda case: case.is_essential)
    require(case.condition, f"a tensor's rank is needed at compile time, but depends on whether {case.condition}")
    return case.item
