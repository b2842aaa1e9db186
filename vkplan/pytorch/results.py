"""From a session's outputs to what a graph returns in PyTorch, with the same effects."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from vkplan.pytorch.graphs import Graph, View
from vkplan.runtime.format.errors import Error, ModelError


class _NoGradient(torch.autograd.Function):  # type: ignore[misc]
    """Joins a result to autograd's graph, so that a backward pass fails there and does not just stop."""

    @staticmethod
    def forward(context: Any, make: Callable[[], torch.Tensor], source: torch.Tensor) -> torch.Tensor:
        return make()

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> None:
        raise Error("the vkplan back end of torch.compile is for inference, and computes no gradients")


def deliver(graph: Graph, arguments: Sequence[Any], outputs: Sequence[torch.Tensor], written: Sequence[int]) -> Any:
    """`outputs` has the results that are not constants, and then the new values of the `written` arguments."""
    remaining = iter(outputs)
    values = [next(remaining) if result.kind else result.value for result in graph.results]
    for place, value in zip(written, remaining, strict=True):
        _write(graph, arguments, place, value)
    storages: dict[int, torch.UntypedStorage] = {}
    for number, (result, value) in enumerate(zip(graph.results, values, strict=True)):
        if result.kind is torch.Tensor:
            value = value.to(result.device, result.dtype)
            if result.view:
                value = _viewed(result.view, value, arguments, graph.symbols(arguments), storages)
            values[number] = _tracked(value) if result.requires_grad else value
        elif result.kind:
            values[number] = result.kind(value.item())
    if graph.grad_mode is not None:
        torch.set_grad_enabled(graph.grad_mode)
    return tuple(values)


def _tracked(tensor: torch.Tensor) -> torch.Tensor:
    with torch.enable_grad():
        return _NoGradient.apply(lambda: tensor, torch.empty(0, requires_grad=True))


def _write(graph: Graph, arguments: Sequence[Any], place: int, value: torch.Tensor) -> None:
    target, name = arguments[place], graph.names[place]
    if any(other != place and _overlap(target, arguments[other]) for other in graph.tensors):
        raise ModelError(f"the graph changes '{name}', which shares its memory with another input; clone one of them")
    if value.shape != target.shape:
        raise ModelError(f"the graph changes the shape of its input '{name}' in place; have it make a new tensor")
    if place in graph.tracked and torch.is_grad_enabled():
        target.copy_(_tracked(value))
    else:
        with torch.no_grad():
            target.copy_(value)


def _overlap(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Whether the stretches of memory that they span meet."""
    if a.untyped_storage() is not b.untyped_storage() or not a.numel() or not b.numel():
        return False
    starts = [each.storage_offset() * each.itemsize for each in (a, b)]
    spans = [1 + sum((size - 1) * step for size, step in zip(t.shape, t.stride(), strict=True)) for t in (a, b)]
    return bool(max(starts) < min(starts[0] + spans[0] * a.itemsize, starts[1] + spans[1] * b.itemsize))


def _viewed(
    view: View,
    value: torch.Tensor,
    arguments: Sequence[Any],
    symbols: Mapping[str, int],
    storages: dict[int, torch.UntypedStorage],
) -> torch.Tensor:
    """Code after a graph break may write to a view, and expect its base to change."""
    if any(not each.symbols <= symbols.keys() for each in (view.offset, *view.strides)):
        raise ModelError("a result of the graph is a view whose place depends on the data; clone it")
    offset, strides = view.offset(symbols), [each(symbols) for each in view.strides]
    if view.argument is not None:
        base = arguments[view.argument]
        offset += base.storage_offset() * base.itemsize // value.itemsize
        return value.new_empty(0).set_(base.untyped_storage(), offset, value.shape, strides)
    storage = storages.setdefault(view.storage, value.new_empty(0).untyped_storage())
    shared = value.new_empty(0).set_(storage, offset, value.shape, strides)  # the storage grows to hold it
    distinct = tuple(slice(None) if stride else slice(1) for stride in strides)  # an expanded axis is written once
    shared[distinct] = value[distinct]
    return shared
