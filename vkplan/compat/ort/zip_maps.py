"""scikit-learn's classifiers end in a ZipMap, which computes nothing: it names the columns of their scores."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import onnx

from vkplan.compiler.api import FrozenModel
from vkplan.runtime.format.errors import ModelError
from vkplan.runtime.memory import Array


def without_zip_maps(model: FrozenModel) -> tuple[FrozenModel, dict[str, Callable[[Array], object]]]:
    """A model that gives the scores in the place of each such output, and the function that labels them."""
    outputs = {each.name for each in model.description.outputs}
    labels: dict[str, Sequence[int | str]] = {}
    for node in model.proto.graph.node:
        if (node.domain, node.op_type) == ("ai.onnx.ml", "ZipMap") and len(node.output) == 1:
            ints = [label for each in node.attribute for label in each.ints]
            strings = [label.decode(errors="replace") for each in node.attribute for label in each.strings]
            if node.output[0] in outputs:
                labels[node.output[0]] = ints or strings
    if not labels:
        return model, {}
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    for node in proto.graph.node:
        if node.op_type == "ZipMap" and not labels.keys().isdisjoint(node.output):
            node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output, node.name))
    for info in proto.graph.output:
        if info.name in labels:
            info.CopyFrom(onnx.helper.make_tensor_value_info(info.name, onnx.TensorProto.FLOAT, None))
    if "" not in model.description.opsets:
        proto.opset_import.add(version=1)
    return replace(model, proto=proto), {name: partial(_labelled, name, each) for name, each in labels.items()}


def _labelled(name: str, labels: Sequence[int | str], scores: Array) -> list[dict[int | str, float]]:
    if scores.ndim not in (1, 2) or scores.shape[-1] != len(labels):
        raise ModelError(f"output '{name}' has {len(labels)} labels for scores of shape {list(scores.shape)}")
    return [dict(zip(labels, row, strict=True)) for row in np.atleast_2d(scores).tolist()]
