"""Building a loop that runs as steps of the plan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from vkplan.compiler.frontend.builder import builder
from vkplan.compiler.frontend.tensor import Tensor, require
from vkplan.compiler.ir.conditionals import clamp
from vkplan.compiler.ir.control import Loop
from vkplan.compiler.ir.dtypes import I32, INDEX
from vkplan.compiler.ir.expr import FALSE, Dim, Expr, all_of, dim, equal, lift
from vkplan.compiler.ir.nodes import Map
from vkplan.compiler.ir.values import Value

Results: TypeAlias = tuple[list[Tensor], list[Tensor]]
Step: TypeAlias = Callable[[Expr, Sequence[Tensor]], tuple[Sequence[Tensor], Sequence[Tensor]]]


class ShapeChanges(NotImplementedError):
    """The iterations of a loop differ in their shapes, so that one body cannot serve for all."""


def loop(count: Dim | None, initial: Sequence[Tensor], step: Step, conditional: bool = False) -> Results:
    """Repeat `step(iteration, state) -> (new state, slices)`; give the last state, and the slices stacked on axis 0.

    If `conditional`, the first state is a truth value that ends the loop once it is false.
    """
    current = builder()
    counter = current.value((), I32)
    state = [current.value(tensor.shape, tensor.dtype) for tensor in initial]
    iteration = counter[()].cast(INDEX)
    with current.region([counter, *state]) as body:
        # The clamp changes no value. It tells the algebra the range, which then drops the guards on indices.
        ranged = iteration if count is None else clamp(iteration, 0, max(lift(count).high - 1, 0))
        after, slices = step(ranged, [Tensor(value) for value in state])
        kept = [_like(new, old) for new, old in zip(after, state, strict=True)]
        current.finish([*kept, *(tensor.value for tensor in slices)])
    varying = body.bound_symbols()
    if any(not varying.isdisjoint(lift(size).variables) for tensor in slices for size in tensor.shape):
        raise ShapeChanges("the shape of a scan output depends on the data of each iteration")
    body.prune()
    final = [current.value(value.shape, value.dtype) for value in state]
    stacks = [] if count is None else [current.value((count, *each.shape), each.dtype) for each in slices]
    node = Loop(
        count=None if count is None else dim(count),
        conditional=conditional,
        initial=tuple(tensor.value for tensor in initial),
        body=body,
        results=(*final, *stacks),
        origin=current.origin,
    )
    current.add(node)
    return list(map(Tensor, final)), list(map(Tensor, stacks))


def _like(new: Tensor, old: Value) -> Value:
    """The new state in the shape of the old, which it must equal."""
    if new.dtype is not old.dtype:
        raise ValueError(f"a loop's state changes its type from {old.dtype} to {new.dtype}")
    if new.shape == old.shape:
        return new.value
    problem = f"a loop's state changes its shape from {list(old.shape)} to {list(new.shape)}"
    same = new.rank == len(old.shape) and all_of(map(equal, new.shape, old.shape))
    if same is False or same is FALSE:
        raise ShapeChanges(problem)
    require(same, problem)
    value = builder().value(old.shape, old.dtype)
    builder().add(Map.filling(value, new.__getitem__, builder().origin))
    return value
