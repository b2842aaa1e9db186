"""An ONNX model that has been read, and its tensors."""

import math
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx

from vkplan.compiler.frontend.description import Description, describe, plain_domain
from vkplan.compiler.frontend.limits import MAX_FOLDED_BYTES, check_shape
from vkplan.compiler.frontend.outline import Outline
from vkplan.compiler.ir.dtypes import Array, DType, from_numpy
from vkplan.compiler.ir.indexing import ceil_div
from vkplan.runtime.format.errors import ModelError

FunctionKey: TypeAlias = tuple[str, str, str]  # domain, name and overload

LFS_POINTER = b"version https://git-lfs"
LFS_ADVICE = "is a Git LFS pointer, not the file itself; fetch it with 'git lfs pull'"


@dataclass(frozen=True)
class Model:
    """A parsed model. Its external data stays on disk until a tensor is needed."""

    proto: onnx.ModelProto
    path: Path | None = None

    @cached_property
    def description(self) -> Description:
        return describe(self.proto)

    @cached_property
    def functions(self) -> dict[FunctionKey, onnx.FunctionProto]:
        return {(plain_domain(each.domain), each.name, each.overload): each for each in self.proto.functions}

    @cached_property
    def outline(self) -> Outline:
        return Outline(self.proto)

    def array(self, tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Array:
        if isinstance(tensor, onnx.SparseTensorProto):
            return self._dense(tensor)
        dtype = dtype_of(tensor.data_type)
        check_shape(tensor.dims, f"tensor '{tensor.name}'")
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            data = self._external_bytes(tensor, ceil_div(math.prod(tensor.dims) * dtype.bits, 8))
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
                if stream.read(len(LFS_POINTER)) == LFS_POINTER:
                    raise ModelError(f"{where}, which {LFS_ADVICE}")
                if (size := file.stat().st_size) < offset + count:
                    raise ModelError(
                        f"{where}, which is cut short at {size:,} of {offset + count:,} bytes; copy it again"
                    )
                stream.seek(offset)
                return np.fromfile(stream, np.uint8, count)
        except OSError as error:
            raise ModelError(f"{where}, which cannot be read: {error.strerror}") from error


def dtype_of(element_type: int) -> DType:
    """The type that a TensorProto.DataType stands for."""
    if element_type == onnx.TensorProto.STRING:
        raise NotImplementedError("tensors of strings are not supported")
    if element_type not in onnx.helper.get_all_tensor_dtypes():
        raise ValueError(f"{element_type} is not an ONNX element type")
    return from_numpy(onnx.helper.tensor_dtype_to_np_dtype(element_type))
