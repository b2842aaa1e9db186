"""A model's inputs and outputs as onnxruntime describes them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from vkplan.compat.ort.element_types import name_of

if TYPE_CHECKING:
    import onnx

_LARGEST_SHAPING = 1024  # elements; inference reads no larger initializer, so those are not copied


@dataclass(frozen=True, repr=False)
class NodeArg:
    name: str
    type: str  # such as "tensor(float)"
    _sizes: tuple[int | str | None, ...]

    @property
    def shape(self) -> list[int | str | None]:
        """A new list each time, since programs write their own sizes into it."""
        return list(self._sizes)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


def declared(infos: Iterable[onnx.ValueInfoProto]) -> list[NodeArg]:
    return [NodeArg(info.name, _type_text(info.type), tuple(_shape(info.type) or ())) for info in infos]


def inferred_outputs(model: onnx.ModelProto) -> list[NodeArg]:
    """Exporters often leave open the sizes that the weights decide, and programs read them here."""
    outputs = model.graph.output
    shapes = [_shape(info.type) for info in outputs]
    if all(shape is not None and all(isinstance(size, int) for size in shape) for shape in shapes):
        return declared(outputs)
    names = {size.dim_param for info in (*model.graph.input, *outputs) for size in info.type.tensor_type.shape.dim}
    names |= {size.dim_param for info in model.graph.value_info for size in info.type.tensor_type.shape.dim}
    return [  # the other names are ones that inference made up
        NodeArg(each.name, each.type, tuple(None if isinstance(n, str) and n not in names else n for n in each.shape))
        for each in declared(_inferred(model).graph.output)
    ]


def _inferred(model: onnx.ModelProto) -> onnx.ModelProto:
    import onnx

    graph, inputs = model.graph, {info.name: info for info in model.graph.input}
    small = []
    for tensor in graph.initializer:
        if math.prod(tensor.dims) <= _LARGEST_SHAPING and not tensor.external_data:
            small.append(tensor)
        elif tensor.name not in inputs:
            inputs[tensor.name] = onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
    skeleton = onnx.ModelProto(
        ir_version=model.ir_version,
        opset_import=model.opset_import,
        functions=model.functions,
        graph=onnx.GraphProto(
            node=graph.node, input=inputs.values(), output=graph.output, initializer=small, value_info=graph.value_info
        ),
    )
    for info in (*skeleton.graph.input, *skeleton.graph.output, *skeleton.graph.value_info):
        for size in info.type.tensor_type.shape.dim:
            if size.dim_value < 0:
                size.ClearField("dim_value")
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        return onnx.shape_inference.infer_shapes(skeleton)
    return model  # compiling it will say what is wrong


def _type_text(kind: onnx.TypeProto) -> str:
    match kind.WhichOneof("value"):
        case "sequence_type":
            return f"seq({_type_text(kind.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({_type_text(kind.optional_type.elem_type)})"
        case "map_type":
            return f"map({name_of(kind.map_type.key_type)},{_type_text(kind.map_type.value_type)})"
        case "sparse_tensor_type":
            return f"sparse_tensor({name_of(kind.sparse_tensor_type.elem_type)})"
    return f"tensor({name_of(kind.tensor_type.elem_type)})"


def _shape(kind: onnx.TypeProto) -> list[int | str | None] | None:
    """Even "?" is a name here: programs tell a free axis by its being a string."""
    tensor = (kind.optional_type.elem_type if kind.HasField("optional_type") else kind).tensor_type
    if not tensor.HasField("shape"):
        return None
    return [
        size.dim_value if size.HasField("dim_value") and size.dim_value >= 0 else size.dim_param or None
        for size in tensor.shape.dim
    ]
