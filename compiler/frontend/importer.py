"""From an ONNX model to a graph of primitives."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import onnx

from vkplan.compiler.frontend.analysis.static_values import need_behind
from vkplan.compiler.frontend.analysis.stretching import idle_among
from vkplan.compiler.frontend.assumptions import without, without_unchecked
from vkplan.compiler.frontend.bindings import Bindings
from vkplan.compiler.frontend.builder import Builder, Hindsight
from vkplan.compiler.frontend.inputs import bind_inputs
from vkplan.compiler.frontend.model import Model
from vkplan.compiler.frontend.ordering import nested_nodes, subgraphs_of
from vkplan.compiler.frontend.outputs import finish_with
from vkplan.compiler.frontend.refusals import REFUSALS, TooLarge, cause_of
from vkplan.compiler.frontend.scope import Context, Scope, Subgraph
from vkplan.compiler.frontend.state import carry_state, note_caches, totals_hold, with_branch_by_size
from vkplan.compiler.frontend.state_names import Pair, Total, pairs_of, totals_of
from vkplan.compiler.frontend.structures import tensors_in
from vkplan.compiler.frontend.support import check_support, register_lowerings
from vkplan.compiler.frontend.varying_values import with_varying_values
from vkplan.compiler.ir.graph import Graph
from vkplan.runtime.format.errors import ModelError

_MOST_IMPORTS = 4  # for the sake of speed alone; each can only show more stretches to be idle


def import_model(model: Model, bindings: Bindings) -> Graph:
    """The graph's inputs and outputs carry the model's names, in its order."""
    register_lowerings()
    if not model.description.outputs:
        raise ModelError("the model has no outputs")
    check_support(model)
    builder = _lowered(model, bindings, Hindsight())
    bindings = builder.bindings
    for _ in range(_MOST_IMPORTS - 1):
        if not (idle := idle_among(builder.facts.stretches, builder.graph)):
            break
        hindsight = replace(builder.hindsight, idle_stretches=builder.hindsight.idle_stretches | idle)
        del builder  # and its copy of the weights
        builder = _lowered(model, bindings, hindsight)
    builder.graph.prune()
    if safer := without_unchecked(builder.assumptions, builder.graph, bindings):
        return import_model(model, safer)
    if bindings.state:
        carry_state(builder, pairs_of(model.description, bindings))
    return builder.graph


def _lowered(model: Model, bindings: Bindings, hindsight: Hindsight) -> Builder:
    builder = Builder(bindings, hindsight)
    pairs = [] if bindings.lenient_caches else pairs_of(model.description, bindings)
    totals = {} if hindsight.totals_are_free else totals_of(model.description, pairs)
    try:
        with builder.active():
            _lower(model, builder, pairs, totals)
    except ModelError as error:
        if isinstance(cause_of(error), ValueError) and (safer := without(builder.assumptions, bindings)):
            with suppress(ModelError):  # the node may fit only a window that is cut short
                return _lowered(model, safer, hindsight)
        if not isinstance(cause_of(error), NotImplementedError):
            raise
        if builder.facts.gave_up_exact_sizes:
            with suppress(TooLarge):
                return _lowered(model, bindings, replace(hindsight, must_unroll=True))
        if (pin := builder.facts.pin_instead) is not None and need_behind(error) is None:
            raise ModelError(f"{error}; {pin}") from pin
        raise
    if not totals_hold(builder, pairs, totals):
        return _lowered(model, bindings, replace(hindsight, totals_are_free=True))
    return builder


def _lower(model: Model, builder: Builder, pairs: list[Pair], totals: dict[str, Total]) -> None:
    proto, description, bindings = model.proto, model.description, builder.bindings
    try:
        inputs = bind_inputs(description, bindings, _naming_tensors(proto, bindings.dims), totals)
        inputs = with_varying_values(inputs)
        note_caches(builder, pairs)
        inputs = with_branch_by_size(builder, inputs, pairs)
        context = Context(model)
        context.named.update(tensor.value for item in inputs.values() for tensor in tensors_in(item))
        results = Subgraph(proto.graph, Scope(context, description.opsets)).lower(inputs)
        finish_with({each.name: item for each, item in zip(description.outputs, results, strict=True)})
    except REFUSALS as error:
        raise ModelError(str(error)) from error


def _naming_tensors(model: onnx.ModelProto, dims: Iterable[str]) -> set[str]:
    """Those of the dimensions that bound a tensor's value, or an axis of a loop's state."""
    outer = list(nested_nodes(model.graph.node))
    inner = [node for function in model.functions for node in nested_nodes(function.node)]
    tensors = _tensors_of(outer) | {info.name for info in model.graph.input}
    # A tensor within a function is known by the calls that lead to it and then its own name.
    endings = tuple(f"/{name}" for name in _tensors_of(inner))
    bodies = [each.g for node in outer + inner if node.op_type == "Loop" for each in node.attribute]
    states = {info.name for body in bodies for info in body.input[2:]}

    def is_axis_of_state(name: str) -> bool:
        state, _, axis = name.rpartition(".")
        return state in states and axis.isdigit()

    return {name for name in map(str, dims) if name in tensors or name.endswith(endings) or is_axis_of_state(name)}


def _tensors_of(nodes: Sequence[onnx.NodeProto]) -> set[str]:
    inputs = {info.name for node in nodes for graph in subgraphs_of(node) for info in graph.input}
    return inputs.union(*(node.output for node in nodes))
