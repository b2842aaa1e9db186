"""From an ONNX model to a graph of primitives."""

from vkplan.compiler.frontend.builder import Builder
from vkplan.compiler.frontend.description import describe_model, item_name
from vkplan.compiler.frontend.inputs import bind_inputs
from vkplan.compiler.frontend.loading import ModelSource, load_model
from vkplan.compiler.frontend.ordering import nested_nodes
from vkplan.compiler.frontend.scope import REFUSALS, Context, Scope, Subgraph
from vkplan.compiler.frontend.structures import Item, tensors_in
from vkplan.compiler.frontend.support import check_support, functions_of, register_lowerings
from vkplan.compiler.frontend.tensor import Tensor
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.values import Value
from vkplan.compiler.options import Bindings
from vkplan.runtime.errors import ModelError

__all__ = ["describe_model", "import_model", "load_model"]


def import_model(source: ModelSource, bindings: Bindings) -> Graph:
    """The graph's inputs and outputs carry the model's names, in its order."""
    register_lowerings()
    model = load_model(source)
    proto, description = model.proto, describe_model(model)
    if not description.outputs:
        raise ModelError("the model has no outputs")
    check_support(proto)
    tensor_names = {name for node in nested_nodes(proto.graph.node) for name in node.output}
    tensor_names.update(each.name for each in description.inputs)
    # A tensor within a function is known by the calls that lead to it and then its own name.
    inner = {name for function in proto.functions for node in nested_nodes(function.node) for name in node.output}
    tensor_names.update(name for name in bindings.dims if any(str(name).endswith(f"/{each}") for each in inner))

    with Builder(bindings).active() as builder:
        inputs = bind_inputs(description, bindings, tensor_names)
        context = Context(model, functions_of(proto))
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
    return builder.graph


def _ports(results: dict[str, Item]) -> dict[str, Value]:
    return {
        name if isinstance(item, Tensor) else item_name(name, position): tensor.value
        for name, item in results.items()
        for position, tensor in enumerate(tensors_in(item))
    }
