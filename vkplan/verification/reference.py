"""The right answers, from onnxruntime with its optimisations off."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import onnx

from vkplan.compat.ort.real import real_module
from vkplan.compiler.api import Model, item_name
from vkplan.runtime.format.errors import Error
from vkplan.runtime.memory import Array

_NUMBERS = (
    "float",
    "double",
    "float16",
    "bool",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)
_READABLE = {f"tensor({name})" for name in _NUMBERS}  # what onnxruntime can hand to NumPy


def import_onnxruntime() -> Any:
    try:
        return real_module()
    except ImportError as error:
        problem = "verifying needs onnxruntime itself, to compare with; install it with: pip install onnxruntime"
        raise Error(f"{problem} ({error})") from error


def with_outputs(model: Model, names: Iterable[str]) -> Model:
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    del proto.graph.output[:]
    proto.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    return Model(proto, model.path)


def reference(model: Model, inputs: Mapping[str, Any], inner: Collection[str] = ()) -> dict[str, Array]:
    """The model's outputs, under a plan's names for them, and those of the `inner` tensors that are arrays."""
    outputs = [output.name for output in model.proto.graph.output]
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    if model.path:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(model.path.parent))
    proto = with_outputs(model, dict.fromkeys([*outputs, *inner])).proto if inner else model.proto
    try:
        session = onnxruntime.InferenceSession(proto.SerializeToString(), options, providers=["CPUExecutionProvider"])
        names = [each.name for each in session.get_outputs() if each.name in outputs or each.type in _READABLE]
        results = session.run(names, dict(inputs))
    except Exception as error:  # its exceptions share no other base
        raise Error(f"onnxruntime cannot run the model, so there is nothing to compare with: {error!s:.600}") from error
    arrays: dict[str, Array] = {}
    for name, result in zip(names, results, strict=True):
        if isinstance(result, list):
            arrays |= {item_name(name, at): item for at, item in enumerate(result)}
        elif result is not None:
            arrays[name] = np.asarray(result)
    return arrays
