"""From an ONNX model to a graph of primitives."""

from collections.abc import Iterable
from dataclasses import replace

import onnx

from vkplan.compiler.frontend.assumptions import ranges_for_unchecked
from vkplan.compiler.frontend.bindings import Bindings
from vkplan.compiler.frontend.builder import Builder
from vkplan.compiler.frontend.description import item_name
from vkplan.compiler.frontend.inputs import bind_inputs
from vkplan.compiler.frontend.model import Model
from vkplan.compiler.frontend.ordering import nested_nodes
from vkplan.compiler.frontend.scope import REFUSALS, Context, Scope, Subgraph
from vkplan.compiler.frontend.structures import Item, tensors_in
from vkplan.compiler.frontend.support import check_support, register_lowerings
from vkplan.compiler.frontend.tensor import Tensor
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.values import Value
from vkplan.runtime.format.errors import ModelError


def import_model(model: Model, bindings: Bindings) -> Graph:
    """The graph's inputs and outputs carry the model's names, in its order."""
    register_lowerings()
    proto, description = model.proto, model.description
    if not description.outputs:
        raise ModelError("the model has no outputs")
    check_support(model)

    with Builder(bindings).active() as builder:
        inputs = bind_inputs(description, bindings, _naming_tensors(proto, bindings.dims))
        context = Context(model)
        context.named.update(tensor.value for item in inputs.values() for tensor in tensors_in(item))
        try:
            results = Subgraph(proto.graph, Scope(context, description.opsets)).lower(inputs)
        except REFUSALS as error:
            raise ModelError(str(error)) from error
        outputs = _ports({each.name: item for each, item in zip(description.outputs, results, strict=True)})
        builder.finish(list(outputs.values()))
    for output, name in zip(builder.graph.outputs, outputs, strict=True):
        output.name = name
    builder.graph.prune()
    if ranges := ranges_for_unchecked(builder.assumptions, builder.graph):
        return import_model(model, replace(bindings, dims={**bindings.dims, **ranges}))
    return builder.graph


def _naming_tensors(model: onnx.ModelProto, dims: Iterable[str]) -> set[str]:
    """Those of the dimensions that bound a tensor's value, or an axis of a loop's state."""
    outer = list(nested_nodes(model.graph.node))
    inner = [node for function in model.functions for node in nested_nodes(function.node)]
    tensors = {name for node in outer for name in node.output} | {info.name for info in model.graph.input}
    # A tensor within a function is known by the calls that lead to it and then its own name.
    endings = tuple(f"/{name}" for node in inner for name in node.output)
    bodies = [each.g for node in outer + inner if node.op_type == "Loop" for each in node.attribute]
    states = {info.name for body in bodies for info in body.input[2:]}

    def is_axis_of_state(name: str) -> bool:
        state, _, axis = name.rpartition(".")
        return state in states and axis.isdigit()

    return {name for name in map(str, dims) if name in tensors or name.endswith(endings) or is_axis_of_state(name)}


def _ports(results: dict[str, Item]) -> dict[str, Value]:
    return {
        name if isinstance(item, Tensor) else item_name(name, position): tensor.value
        for name, item in results.items()
        for position, tensor in enumerate(tensors_in(item))
    }
