"""An ONNX model that has been read, and its tensors."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx

from vkplan.compiler.frontend.description import Description, describe, plain_domain
from vkplan.compiler.frontend.external_data import Extent, external_tensors
from vkplan.compiler.frontend.limits import MAX_FOLDED_BYTES, check_shape
from vkplan.compiler.frontend.outline import Outline
from vkplan.compiler.ir.dtypes import Array, DType, from_numpy
from vkplan.compiler.ir.indexing import ceil_div
from vkplan.runtime.format.errors import ModelError

FunctionKey: TypeAlias = tuple[str, str, str]  # domain, name and overload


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
            data = self._external_bytes(tensor)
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

    def _external_bytes(self, tensor: onnx.TensorProto) -> Array:
        return _extent_of(tensor).read(self.path, tensor.name)


@dataclass(frozen=True, kw_only=True)
class FrozenModel(Model):
    """A model with its external data in memory, so that nothing done to its source later can reach it."""

    data: Mapping[Extent, Array]

    @staticmethod
    def of(model: Model) -> "FrozenModel":
        proto = model.proto
        if model.path is None:  # it may be the caller's, who is free to go on editing it
            proto = onnx.ModelProto()
            proto.CopyFrom(model.proto)
        return FrozenModel.owning(proto, model.path, {})

    @staticmethod
    def owning(proto: onnx.ModelProto, path: Path | None, files: Mapping[str, bytes]) -> "FrozenModel":
        """Of a ModelProto that nothing else will change. `files` stand in for those of their names beside it."""
        data: dict[Extent, Array] = {}
        for tensor in external_tensors(proto):
            try:
                if (extent := _extent_of(tensor)).location in files:
                    data[extent] = np.frombuffer(files[extent.location], np.uint8, extent.count, extent.offset)
                elif extent not in data:
                    data[extent] = extent.read(path, tensor.name)
            except (ValueError, NotImplementedError) as error:
                raise ModelError(f"the external data of tensor '{tensor.name}' cannot be read: {error}") from error
        return FrozenModel(proto, path, data=data)

    @cached_property
    def digest(self) -> str:
        """Of every byte that compiling the model can read."""
        digest = hashlib.sha256(self.proto.SerializeToString())
        for data in self.data.values():
            digest.update(data.data)
        return digest.hexdigest()

    def _external_bytes(self, tensor: onnx.TensorProto) -> Array:
        return self.data[_extent_of(tensor)]


def _extent_of(tensor: onnx.TensorProto) -> Extent:
    check_shape(tensor.dims, f"tensor '{tensor.name}'")
    return Extent.of(tensor, ceil_div(math.prod(tensor.dims) * dtype_of(tensor.data_type).bits, 8))


def dtype_of(element_type: int) -> DType:
    """The type that a TensorProto.DataType stands for."""
    if element_type == onnx.TensorProto.STRING:
        raise NotImplementedError("tensors of strings are not supported")
    if element_type not in onnx.helper.get_all_tensor_dtypes():
        raise ValueError(f"{element_type} is not an ONNX element type")
    return from_numpy(onnx.helper.tensor_dtype_to_np_dtype(element_type))
