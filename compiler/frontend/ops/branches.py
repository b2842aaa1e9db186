"""If: inlined when its condition is known, and otherwise a branch of the plan."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from vkplan.compiler.frontend.analysis.static_values import NeedsValue, add_bind, fact
from vkplan.compiler.frontend.builder import builder
from vkplan.compiler.frontend.cases import is_like_a_shape, merged
from vkplan.compiler.frontend.ops.movement import crop_to, pad_to
from vkplan.compiler.frontend.ops.packing import AsItIs, AsStack, Packing, packing_for
from vkplan.compiler.frontend.refusals import TooLarge
from vkplan.compiler.frontend.registry import lowers
from vkplan.compiler.frontend.scope import Subgraph
from vkplan.compiler.frontend.size_range import Range
from vkplan.compiler.frontend.structures import Case, Item, tensors_in
from vkplan.compiler.frontend.tensor import Tensor, compute, require
from vkplan.compiler.ir.conditionals import where
from vkplan.compiler.ir.control import If
from vkplan.compiler.ir.dtypes import BOOL, I32
from vkplan.compiler.ir.expr import Const, Dim, Expr, dim, equal, lift
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.indexing import symbols_among
from vkplan.compiler.ir.rewriting import substitution
from vkplan.compiler.ir.values import Value
from vkplan.runtime.format.errors import ModelError


@dataclass(frozen=True)
class _Side:
    region: Graph
    items: Sequence[Item]

    @property
    def tensors(self) -> list[Tensor]:
        return [tensor for item in self.items for tensor in tensors_in(item)]


@lowers("If")
def branch(condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Item, ...]:
    test = fact(condition)
    if test is not None and isinstance(test, Const):
        return tuple((then_branch if test else else_branch)())
    then, otherwise = _lower(then_branch), _lower(else_branch)
    if isinstance(then, ModelError):
        _rule_out(condition, test, True, then)
        return tuple(else_branch())
    if isinstance(otherwise, ModelError):
        _rule_out(condition, test, False, otherwise)
        return tuple(then_branch())
    hidden = then.region.bound_symbols() | otherwise.region.bound_symbols()
    if len(then.items) != len(otherwise.items):
        raise ValueError(f"one branch has {len(then.items)} outputs and the other {len(otherwise.items)}")
    pairs = list(zip(then.items, otherwise.items, strict=True))
    packings = [packing_for(pair, hidden) for pair in pairs]
    alike = [packing for packing in packings if isinstance(packing, AsItIs | AsStack)]
    if len(alike) < len(pairs) or any(
        is_like_a_shape(a) and is_like_a_shape(b) and a.shape != b.shape for a, b in pairs
    ):
        return _as_cases(condition, test, then, otherwise)
    tensors = iter(_merge(condition, test, _packed(then, alike), _packed(otherwise, alike)))
    return tuple(packing.unpack(tensors) for packing in alike)


def _packed(side: _Side, packings: Sequence[Packing]) -> _Side:
    with builder().within(side.region):
        return _Side(side.region, [x for each, item in zip(packings, side.items, strict=True) for x in each.pack(item)])


def _as_cases(condition: Tensor, test: Expr | None, then: _Side, otherwise: _Side) -> tuple[Item, ...]:
    """Results that differ in form cannot be joined, so the nodes after them are lowered for each."""
    if test is None:
        problem = f"the branches of node '{builder().origin[0]}' differ in rank"
        builder().facts.pin_instead = NeedsValue(problem, condition.value)
        test = equal(add_bind(condition.cast(BOOL).item(), Range(0, 1).symbol(builder().stem), problem), 1)
    builder().add_when(test, then.region)
    builder().add_when(~test, otherwise.region)
    return tuple(merged([Case(test, a), Case(~test, b)]) for a, b in zip(then.items, otherwise.items, strict=True))


def _lower(graph: Subgraph) -> _Side | ModelError:
    """A branch may make no sense for these shapes, which matters only if it is taken."""
    try:
        with builder().region() as region:
            return _Side(region, graph())
    except ModelError as error:
        if isinstance(error, TooLarge) or not isinstance(error.__cause__, ValueError):
            raise
        return error


def _rule_out(condition: Tensor, test: Expr | None, side: bool, error: ModelError) -> None:
    message = f"its {'then' if side else 'else'} branch is taken, which does not fit these shapes: {error}"
    if test is not None:
        require(~test if side else test, message)
    else:
        allowed = Range(int(not side), int(not side)).symbol(builder().stem)
        add_bind(condition.cast(BOOL).item(), allowed, f"{builder().origin[0]}: {message}")


def _merge(condition: Tensor, test: Expr | None, then: _Side, otherwise: _Side) -> list[Tensor]:
    """Where the host cannot tell a result's size, the result is padded and its size comes out beside it."""
    inner = then.region.bound_symbols() | otherwise.region.bound_symbols()
    pairs = list(zip(then.tensors, otherwise.tensors, strict=True))
    room: dict[tuple[Dim, Dim], Dim] = {}
    padded: list[tuple[Dim, Dim]] = []
    for sizes in dict.fromkeys(sizes for a, b in pairs for sizes in zip(a.shape, b.shape, strict=True)):
        if sizes[0] == sizes[1] or (test is not None and _agree_unless(test, *sizes)):
            room[sizes] = sizes[0]
        elif test is not None and all(inner.isdisjoint(lift(size).variables) for size in sizes):
            room[sizes] = dim(where(test, *sizes))
        else:
            room[sizes] = max(lift(size).high for size in sizes)
            padded.append(sizes)
    shapes = [[room[sizes] for sizes in zip(a.shape, b.shape, strict=True)] for a, b in pairs]
    for number, side in enumerate((then, otherwise)):
        with builder().within(side.region):
            tensors = [*map(pad_to, side.tensors, shapes), *(_number(sizes[number]) for sizes in padded)]
            builder().finish([tensor.value for tensor in tensors])
        side.region.prune()
    results = [builder().value(value.shape, value.dtype) for value in then.region.outputs]
    choice: Expr | Value = condition.cast(BOOL).reshape(()).value if test is None else test
    node = If(
        condition=choice, then=then.region, otherwise=otherwise.region, results=tuple(results), origin=builder().origin
    )
    builder().add(node)
    for sizes, value in zip(padded, results[len(pairs) :], strict=True):
        allowed = Range(max(min(lift(size).low for size in sizes), 0), int(room[sizes]))
        room[sizes] = add_bind(value[()], allowed.symbol(builder().stem), f"{builder().origin[0]}: a size is negative")
    return [
        a if a is b else crop_to(Tensor(value), [room[sizes] for sizes in zip(a.shape, b.shape, strict=True)])
        for (a, b), value in zip(pairs, results, strict=False)
    ]


def _agree_unless(test: Expr, a: Dim, b: Dim) -> bool:
    """Whether the test only tells a size from 0, where these two are equal, as a merged decoder's lengths are."""
    sizes = [size for size in symbols_among([test]) if size.low == 0 and test is (size > 0)]
    return any(substitution({size: lift(0)})(lift(a) - b) == 0 for size in sizes)


def _number(size: Dim) -> Tensor:
    return compute((), lambda _: lift(size).cast(I32))
