"""Reading a model as a session's options change it, and writing it out again."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx

from vkplan.compat.ort import errors
from vkplan.compat.ort.errors import also
from vkplan.compat.ort.options import SessionOptions
from vkplan.compat.ort.storage import form_text
from vkplan.compiler.api import FrozenModel, Model, ModelSource, load_model, stored_tensors
from vkplan.request.checks import listing
from vkplan.runtime.format.errors import Error, ModelError

_DATA_FOLDER = "session.model_external_initializers_file_folder_path"  # of a model that is given as bytes


def read(source: ModelSource, options: SessionOptions) -> FrozenModel:
    """Plans are compiled later, from the weights of now."""
    if options._is_cancelled:
        raise errors.ModelLoadCanceled("the session's options have their load cancellation flag set")
    model = _loaded(source)
    proto, path = model.proto, model.path
    if isinstance(source, onnx.ModelProto | Model):  # it is the caller's, who is free to go on editing it
        proto = onnx.ModelProto()
        proto.CopyFrom(model.proto)
    if path is None and (folder := options._entries.get(_DATA_FOLDER)):
        path = Path(folder, "model.onnx").absolute()
    _fix_dimensions(proto.graph, options)
    return FrozenModel.owning(proto, path, options._files | _replace_initializers(proto.graph, options))


def with_weights_inside(model: FrozenModel) -> onnx.ModelProto:
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    for tensor in stored_tensors(proto):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            tensor.CopyFrom(onnx.numpy_helper.from_array(model.array(tensor), tensor.name))
    return proto


def write(model: FrozenModel, path: str | os.PathLike[str]) -> None:
    """Weights that one file could not hold go beside it, under its name and `.data`."""
    is_large = sum(data.nbytes for data in model.data.values()) + model.proto.ByteSize() > onnx.checker.MAXIMUM_PROTOBUF
    beside = Path(f"{os.fspath(path)}.data")
    try:
        if is_large:
            beside.unlink(missing_ok=True)  # onnx would append to it
        onnx.save(with_weights_inside(model), path, "protobuf", save_as_external_data=is_large, location=beside.name)
    except OSError as error:
        raise Error(f"cannot write '{path}': {error.strerror}") from error


def _loaded(source: ModelSource) -> Model:
    try:
        return load_model(source)
    except ModelError as error:
        kind: type[Exception] = errors.InvalidProtobuf
        if not isinstance(source, str | os.PathLike | bytes | bytearray | memoryview | onnx.ModelProto):
            kind = TypeError
        elif isinstance(source, str | os.PathLike) and not os.path.exists(source):
            kind = errors.NoSuchFile
        raise also(error, kind) from error.__cause__


def _fix_dimensions(graph: onnx.GraphProto, options: SessionOptions) -> None:
    for info in graph.input:
        for axis, size in enumerate(info.type.tensor_type.shape.dim):
            wanted = {options._sizes_by_denotation.get(size.denotation.lower()) if size.denotation else None}
            wanted.add(options._sizes_by_name.get(size.dim_param) if size.dim_param else None)
            sizes = {each for each in wanted if each is not None}
            if sizes and size.HasField("dim_value") and size.dim_value >= 0:
                sizes.add(size.dim_value)
            if len(sizes) > 1:
                problem = (
                    f"the overrides would give axis {axis} of input '{info.name}' the sizes {listing(sorted(sizes))}"
                )
                raise also(ModelError(problem), errors.InvalidArgument)
            if sizes:
                size.dim_value = sizes.pop()


def _replace_initializers(graph: onnx.GraphProto, options: SessionOptions) -> dict[str, bytes]:
    """Each becomes external data, in a file that is only in memory: a ModelProto holds no more than 2 GiB."""
    files: dict[str, bytes] = {}
    absent = set(options._required_initializers)
    for name, tensor in _constants(graph) if options._initializers else ():
        if name not in options._initializers:
            continue
        absent.discard(name)
        array = options._initializers[name].numpy()
        dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type))
        if (array.dtype, list(array.shape)) != (dtype, list(tensor.dims)):
            problem = f"is {form_text(array)}, but the model's is {dtype} of shape {list(tensor.dims)}"
            raise ModelError(f"the value added for initializer '{name}' {problem}")
        files[location := f"<initializer {name}>"] = onnx.numpy_helper.from_array(array).raw_data
        emptied = onnx.TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type)
        emptied.data_location = onnx.TensorProto.EXTERNAL
        emptied.external_data.add(key="location", value=location)
        tensor.CopyFrom(emptied)
    if absent:
        raise ModelError(f"the model has no initializer {listing(sorted(absent))} to replace")
    return files


def _constants(graph: onnx.GraphProto) -> Iterator[tuple[str, onnx.TensorProto]]:
    """onnxruntime makes initializers of Constant nodes too."""
    yield from ((tensor.name, tensor) for tensor in graph.initializer)
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _constants(attribute.g)
            elif node.op_type == "Constant" and attribute.HasField("t"):
                yield node.output[0], attribute.t
