"""What a graph from torch.compile takes and gives, as Dynamo's tracing of it shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from vkplan.pytorch.assumptions import Axis, Formula


@dataclass(frozen=True)
class View:
    """A result that shares its memory with an argument or with other results."""

    argument: int | None  # the place of that argument
    storage: int  # the same for results that share one
    offset: Formula  # in its elements, from the argument's first or else from the storage's
    strides: tuple[Formula, ...]


@dataclass(frozen=True)
class Result:
    kind: type | None  # Tensor, int, float or bool; or None for a constant, which is `value`
    value: Any = None
    dtype: torch.dtype = None
    device: torch.device = None
    requires_grad: bool = False
    view: View | None = None


class Graph:
    """Arguments are known by their places. Dynamo passes weights, sizes and Python's floats among them."""

    def __init__(self, module: torch.fx.GraphModule, examples: Sequence[Any]) -> None:
        self.module = module
        nodes = module.graph.find_nodes(op="placeholder")
        traced = [_traced(node) for node in nodes]
        used = [place for place, node in enumerate(nodes) if node.users]
        tensors = [place for place, each in enumerate(traced) if isinstance(each, torch.Tensor)]
        self.names = [node.name.removeprefix("l_").strip("_") or node.name for node in nodes]
        if len(set(self.names)) < len(nodes):
            self.names = [node.name for node in nodes]
        self.floats = [place for place in used if place in tensors and _is_float(nodes[place], traced[place])]
        self.tensors = [place for place in tensors if place not in self.floats]
        self.varying = {
            place: [axis for axis, size in enumerate(traced[place].shape) if Formula(size).symbols]
            for place in self.tensors
        }
        self.weights = [place for place in self.tensors if _is_weight(examples[place]) and not self.varying[place]]
        self.tracked = [place for place in self.tensors if traced[place].requires_grad and not traced[place].is_leaf]
        self.integers = [place for place in used if place not in tensors]
        self._symbols = {
            Formula(each).text: place for place, each in enumerate(traced) if isinstance(each, torch.SymInt)
        }
        axes = {Formula(traced[p].shape[a]).text: (p, a) for p in reversed(self.tensors) for a in self.varying[p]}
        self.sizes = {place: axes[text] for text, place in self._symbols.items() if text in axes}  # integers that are
        outputs = [_traced(each) for each in module.graph.find_nodes(op="output")[0].args[0]]
        self.results = [_result(each, outputs, {place: traced[place] for place in self.tensors}) for each in outputs]
        switches = module.graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled)
        self.grad_mode: bool | None = switches[-1].args[0] if switches else None  # as it leaves it

    def axes(self, places: Sequence[int]) -> list[Axis]:
        return [(self.names[place], axis) for place in places for axis in self.varying.get(place, ())]

    def symbols(self, arguments: Sequence[Any]) -> dict[str, int]:
        return {symbol: arguments[place] for symbol, place in self._symbols.items()}


def _traced(node: Any) -> Any:
    return node.meta["example_value"] if isinstance(node, torch.fx.Node) else node


def _is_weight(example: torch.Tensor) -> bool:
    """Dynamo marks a module's buffers as having static addresses."""
    return isinstance(example, torch.nn.Parameter) or hasattr(example, "_dynamo_static_input_type")


def _is_float(node: torch.fx.Node, traced: torch.Tensor) -> bool:
    """Dynamo wraps a float that may change in a tensor, which the graph only unwraps."""
    return traced.ndim == 0 and traced.dtype == torch.float64 and all(user.target == "item" for user in node.users)


def _result(traced: Any, outputs: Sequence[Any], arguments: Mapping[int, torch.Tensor]) -> Result:
    if not isinstance(traced, torch.Tensor):
        kind = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}.get(type(traced))
        return Result(kind, None if kind else traced)
    storage = traced.untyped_storage()
    argument = next((place for place, each in arguments.items() if each.untyped_storage() is storage), None)
    sharers = sum(isinstance(each, torch.Tensor) and each.untyped_storage() is storage for each in outputs)
    view = None
    if argument is not None or sharers > 1:
        offset = traced.storage_offset()
        if argument is not None:
            offset -= arguments[argument].storage_offset() * arguments[argument].itemsize // traced.itemsize
        strides = tuple(map(Formula, traced.stride()))
        view = View(argument, id(storage), Formula(offset), strides)
    return Result(torch.Tensor, None, traced.dtype, traced.device, traced.requires_grad, view)
