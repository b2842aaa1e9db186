"""Reading an ONNX model and its tensors."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from vkplan.compiler.frontend.limits import MAX_FOLDED_BYTES, MAX_NESTING, check_shape
from vkplan.compiler.frontend.ordering import nested_nodes
from vkplan.compiler.ir.dtypes import Array, DType, from_numpy
from vkplan.runtime.format.errors import ModelError
from vkplan.runtime.format.file import MANIFEST


@dataclass(frozen=True)
class Model:
    """A parsed model. Its external data stays on disk until a tensor is needed."""

    proto: onnx.ModelProto
    path: Path | None = None

    def array(self, tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Array:
        if isinstance(tensor, onnx.SparseTensorProto):
            return self._dense(tensor)
        dtype = dtype_of(tensor.data_type)
        check_shape(tensor.dims, f"tensor '{tensor.name}'")
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            data = self._external_bytes(tensor, -(-math.prod(tensor.dims) * dtype.bits // 8))
            if dtype.bits >= 8:
                return data.view(dtype.numpy).reshape(tensor.dims)
            tensor = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data.tobytes())
        try:
            return onnx.numpy_helper.to_array(tensor)
        except ValueError as error:
            raise ValueError(f"the data of tensor '{tensor.name}' does not fit its shape {tensor.dims}") from error

    def _dense(self, sparse: onnx.SparseTensorProto) -> Array:
        check_shape(sparse.dims, f"tensor '{sparse.values.name}'")
        values, places = self.array(sparse.values), self.array(sparse.indices)
        if math.prod(sparse.dims) * values.itemsize > MAX_FOLDED_BYTES:
            raise ValueError(
                f"sparse tensor '{sparse.values.name}' expands past the limit of {MAX_FOLDED_BYTES:,} bytes"
            )
        dense = np.zeros(sparse.dims, values.dtype)
        if places.ndim == 2:
            places = np.asarray(np.ravel_multi_index(tuple(places.T), dense.shape))
        if places.shape != values.shape or ((places < 0) | (places >= dense.size)).any():
            raise ValueError(f"the indices of sparse tensor '{sparse.values.name}' do not fit it")
        dense.reshape(-1)[places] = values
        return dense

    def _external_bytes(self, tensor: onnx.TensorProto, count: int) -> Array:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, offset = entries.get("location", ""), int(entries.get("offset", 0))
        where = f"tensor '{tensor.name}' keeps its data in '{location}'"
        if self.path is None:
            raise ModelError(f"{where}; give the model as a path, so that the file can be found beside it")
        if offset < 0 or int(entries.get("length", count)) < count:
            raise ModelError(f"{where}, but its offset and length do not give the {count:,} bytes of its shape")
        file = Path(os.path.realpath(self.path.parent / location))
        # A download cache links both the model and its data into one other folder.
        if not any(file.is_relative_to(folder) for folder in (self.path.parent.resolve(), self.path.resolve().parent)):
            raise ModelError(f"{where}, which is outside the model's folder; put the file itself beside the model")
        if not file.is_file():
            raise ModelError(f"{where}, which is missing; put that file beside '{self.path}'")
        try:
            with file.open("rb") as stream:
                if stream.read(len(_LFS)) == _LFS:
                    raise ModelError(f"{where}, which {_LFS_ADVICE}")
                if (size := file.stat().st_size) < offset + count:
                    raise ModelError(
                        f"{where}, which is cut short at {size:,} of {offset + count:,} bytes; copy it again"
                    )
                stream.seek(offset)
                return np.fromfile(stream, np.uint8, count)
        except OSError as error:
            raise ModelError(f"{where}, which cannot be read: {error.strerror}") from error


ModelSource: TypeAlias = str | os.PathLike[str] | bytes | onnx.ModelProto | Model

_LFS = b"version https://git-lfs"
_LFS_ADVICE = "is a Git LFS pointer, not the file itself; fetch it with 'git lfs pull'"
_MAX_FILE_BYTES = 2**31 - 1  # of a protocol buffer


def dtype_of(element_type: int) -> DType:
    """The type that a TensorProto.DataType stands for."""
    if element_type == onnx.TensorProto.STRING:
        raise NotImplementedError("tensors of strings are not supported")
    if element_type not in onnx.helper.get_all_tensor_dtypes():
        raise ValueError(f"{element_type} is not an ONNX element type")
    return from_numpy(onnx.helper.tensor_dtype_to_np_dtype(element_type))


def load_model(source: ModelSource) -> Model:
    """Parse a model, or say what the source is instead. A ModelProto is never changed."""
    if isinstance(source, Model):
        return source
    model = _load(source)
    # Protocol buffers give bytes in the place of text that is not UTF-8.
    if garbled := next((name for name in _names(model.proto) if isinstance(name, bytes)), None):
        raise ModelError(f"the model is damaged, or has a name that is not UTF-8: {garbled!r}")
    return model


def _names(proto: onnx.ModelProto) -> Iterator[str | bytes]:
    yield from (entry.domain for entry in proto.opset_import)
    for info in (*proto.graph.input, *proto.graph.output):
        yield from (info.name, *(size.dim_param for size in info.type.tensor_type.shape.dim))
    for holder in (proto.graph, *proto.functions):
        for node in nested_nodes(holder.node):
            yield from (node.name, node.op_type, node.domain, *node.output)


def _load(source: object) -> Model:
    if isinstance(source, onnx.ModelProto):
        if not source.HasField("graph"):
            raise ModelError("the model has no graph")
        return Model(source)
    if isinstance(source, bytes | bytearray | memoryview):
        return Model(_parse(bytes(source), "the data given as a model"))
    if not isinstance(source, str | os.PathLike):
        raise ModelError(f"give the model as a path, bytes or an onnx.ModelProto, not as {type(source).__name__}")
    path = Path(source)
    return Model(_parse(_read(path), f"'{path}'"), path.absolute())


def _read(path: Path) -> bytes:
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise ModelError(f"'{path}' is too big for an ONNX model, which keeps weights over 2 GiB in external data")
        return path.read_bytes()
    except FileNotFoundError:
        raise ModelError(f"'{path}' does not exist") from None
    except IsADirectoryError:
        raise ModelError(f"'{path}' is a directory; give the .onnx file in it") from None
    except (OSError, ValueError) as error:
        raise ModelError(f"'{path}' cannot be read: {getattr(error, 'strerror', error)}") from error


def _parse(data: bytes, name: str) -> onnx.ModelProto:
    try:
        proto = onnx.load_model_from_string(data)
    except DecodeError as error:
        if "depth" in str(error).lower():
            raise ModelError(f"{name} nests its subgraphs past the limit of {MAX_NESTING}") from error
        proto = onnx.ModelProto()
    if not proto.HasField("graph"):
        raise ModelError(f"{name} {_diagnosis(data)}")
    return proto


def _diagnosis(data: bytes) -> str:
    start = data[:512].removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not data:
        return "is empty, not an ONNX model"
    if start.startswith(_LFS):
        return _LFS_ADVICE
    if start.startswith((b"<!doctype html", b"<html", b"<head", b"<!--")):
        return "is an HTML page, not an ONNX model; download the raw file rather than the page that shows it"
    if start.startswith(b"pk\x03\x04"):
        if MANIFEST.encode() in start:  # it is a plan's first entry
            return "is a compiled plan, not an ONNX model; run it, or give the .onnx file that it came from"
        return "is a ZIP archive, such as a PyTorch checkpoint, not an ONNX model; unpack it or export it to ONNX"
    return "is not an ONNX model, or is damaged or cut short"
