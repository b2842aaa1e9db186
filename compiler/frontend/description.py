"""What a model declares about itself."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

import onnx

Declared: TypeAlias = int | str | None  # a size, a dimension's name, or neither

_NOT_NAMES = {"", "?", "-1", "*", "None"}  # what exporters write for a size that has no name


@dataclass(frozen=True)
class Declaration:
    """An input or output. For a sequence, the type and shape are its tensors'."""

    name: str
    kind: Literal["tensor", "sequence", "other"]
    optional: bool
    element_type: int  # a TensorProto.DataType
    shape: tuple[Declared, ...] | None  # None: even the rank is unknown

    @staticmethod
    def of(info: onnx.ValueInfoProto) -> "Declaration":
        optional = info.type.HasField("optional_type")
        held = info.type.optional_type.elem_type if optional else info.type
        sequence = held.HasField("sequence_type")
        held = held.sequence_type.elem_type if sequence else held
        tensor = held.tensor_type
        shape = tuple(map(_declared, tensor.shape.dim)) if tensor.HasField("shape") else None
        if not held.HasField("tensor_type"):
            return Declaration(info.name, "other", optional, 0, None)
        return Declaration(info.name, "sequence" if sequence else "tensor", optional, tensor.elem_type, shape)

    @property
    def dtype(self) -> str:
        """NumPy's or ml_dtypes' name for the type, "string", or "?" if there is none."""
        if self.element_type not in onnx.helper.get_all_tensor_dtypes():
            return "?"
        return onnx.helper.tensor_dtype_to_np_dtype(self.element_type).name.replace("object", "string")

    @property
    def shape_text(self) -> str:
        if self.shape is None:
            return "[...]"
        return f"[{', '.join('?' if size is None else str(size) for size in self.shape)}]"


@dataclass(frozen=True)
class Description:
    inputs: tuple[Declaration, ...]  # those that a run must give
    overridable: tuple[Declaration, ...]  # inputs that have an initializer
    outputs: tuple[Declaration, ...]
    opsets: Mapping[str, int]
    producer: str
    graph_name: str
    graph_doc: str
    domain: str
    version: int
    doc: str
    metadata: Mapping[str, str]


def describe(proto: onnx.ModelProto) -> Description:
    given = {tensor.name for tensor in proto.graph.initializer}
    given.update(sparse.values.name for sparse in proto.graph.sparse_initializer)
    inputs = [Declaration.of(info) for info in proto.graph.input]
    return Description(
        inputs=tuple(each for each in inputs if each.name not in given),
        overridable=tuple(each for each in inputs if each.name in given),
        outputs=tuple(map(Declaration.of, proto.graph.output)),
        opsets=opsets_of(proto),
        producer=proto.producer_name,
        graph_name=proto.graph.name,
        graph_doc=proto.graph.doc_string,
        domain=proto.domain,
        version=proto.model_version,
        doc=proto.doc_string,
        metadata={entry.key: entry.value for entry in proto.metadata_props},
    )


def opsets_of(holder: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {plain_domain(entry.domain): entry.version for entry in holder.opset_import}


def plain_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def item_name(sequence: str, position: int) -> str:
    """A plan has one input or output for each tensor of a sequence."""
    return f"{sequence}[{position}]"


def _declared(size: onnx.TensorShapeProto.Dimension) -> Declared:
    if size.HasField("dim_value") and size.dim_value >= 0:
        return size.dim_value
    return None if size.dim_param in _NOT_NAMES else size.dim_param
