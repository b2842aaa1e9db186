"""An ONNX model, described."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vkplan.compiler.api import Declaration, load_model
from vkplan.reports.plan import described_state
from vkplan.request.compilation import Request


def describe_source(path: Path, options: Mapping[str, Any]) -> dict[str, Any]:
    """The IR needs sizes, so it is None for a model that leaves them open, unless the options try to give them."""
    model = load_model(path)
    description = model.description
    request = Request.checked(**{**options, "target": "portable"})
    operators = model.outline.operators()
    fixed = all(each.shape is not None and all(isinstance(n, int) for n in each.shape) for each in description.inputs)
    has_sizes = fixed or options["shapes"] or options["dims"]
    imported = request.imported(model) if has_sizes or "state" in options else None
    return {
        "producer": description.producer,
        "opsets": description.opsets,
        "node_count": operators.total(),
        "operators": dict(operators.most_common()),
        "inputs": list(map(_port, description.inputs)),
        "outputs": list(map(_port, description.outputs)),
        "state": [described_state(*each) for each in imported.states()] if imported else [],
        "ir": imported and str(imported),
    }


def _port(declared: Declaration) -> dict[str, Any]:
    return {"name": declared.name, "dtype": declared.dtype, "shape": declared.shape}
