"""An ONNX model, described."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vkplan.compiler.frontend.description import Declaration, describe_model
from vkplan.compiler.frontend.loading import load_model
from vkplan.compiler.frontend.ordering import nested_nodes
from vkplan.compiler.ir.printer import format_graph
from vkplan.request.compilation import Request


def describe_source(path: Path, options: Mapping[str, Any]) -> dict[str, Any]:
    """The IR needs sizes, so it is None for a model that leaves them open, unless the options try to give them."""
    model = load_model(path)
    description = describe_model(model)
    request = Request.checked(**{**options, "target": "portable"})
    operators = Counter(node.op_type for node in nested_nodes(model.proto.graph.node))
    fixed = all(each.shape is not None and all(isinstance(n, int) for n in each.shape) for each in description.inputs)
    has_sizes = fixed or options["shapes"] or options["dims"]
    return {
        "producer": description.producer,
        "opsets": description.opsets,
        "node_count": operators.total(),
        "operators": dict(operators.most_common()),
        "inputs": list(map(_port, description.inputs)),
        "outputs": list(map(_port, description.outputs)),
        "ir": format_graph(request.imported(model)) if has_sizes else None,
    }


def _port(declared: Declaration) -> dict[str, Any]:
    return {"name": declared.name, "dtype": declared.dtype, "shape": declared.shape}
