"""The tensors that a model keeps in files beside it."""

import errno
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path, PureWindowsPath

import numpy as np
import onnx

from vkplan.compiler.ir.dtypes import Array
from vkplan.compiler.ir.indexing import ceil_div
from vkplan.runtime.format.errors import ModelError
from vkplan.runtime.teamwork import spread, threads_for

LFS_POINTER = b"version https://git-lfs"
LFS_ADVICE = "is a Git LFS pointer, not the file itself; fetch it with 'git lfs pull'"


def stored_tensors(proto: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Initializers and attributes, dense or sparse, of the graph, its subgraphs and the functions."""
    in_functions = (_in_attributes(chain(each.attribute_proto, _attributes(each.node))) for each in proto.functions)
    return chain(_in_graph(proto.graph), *in_functions)


def external_tensors(proto: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    return (tensor for tensor in stored_tensors(proto) if tensor.data_location == onnx.TensorProto.EXTERNAL)


def _attributes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.AttributeProto]:
    return (attribute for node in nodes for attribute in node.attribute)


def _in_graph(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    yield from _in_attributes(_attributes(graph.node))


def _in_attributes(attributes: Iterable[onnx.AttributeProto]) -> Iterator[onnx.TensorProto]:
    for attribute in attributes:
        yield from (attribute.t, *attribute.tensors)
        for sparse in (attribute.sparse_tensor, *attribute.sparse_tensors):
            yield from (sparse.values, sparse.indices)
        for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
            yield from _in_graph(graph)


def translate_windows_locations(proto: onnx.ModelProto, folder: Path) -> None:
    """Write `sub\\w.bin` as `sub/w.bin`, unless a file really has the backslash in its name."""
    for tensor in external_tensors(proto):
        for entry in tensor.external_data:
            if entry.key == "location" and "\\" in _text(entry.value) and not os.path.lexists(folder / entry.value):
                entry.value = entry.value.replace("\\", "/")


def _text(value: str | bytes) -> str:
    if isinstance(value, bytes):  # as protocol buffers give text that is not UTF-8
        raise ModelError(f"the model is damaged, or names external data in text that is not UTF-8: {value!r}")
    return value


@dataclass(frozen=True)
class Extent:
    """A run of bytes in a file. Tensors that share one are the same data."""

    location: str
    offset: int
    count: int

    @staticmethod
    def of(tensor: onnx.TensorProto, count: int) -> "Extent":
        """Where the tensor says that its `count` bytes are."""
        entries = {entry.key: _text(entry.value) for entry in tensor.external_data}
        extent = Extent(entries.get("location", ""), int(entries.get("offset", 0)), count)
        if extent.offset < 0 or int(entries.get("length", count)) < count:
            problem = f"its offset and length do not give the {count:,} bytes of its shape"
            raise ModelError(f"{extent._where(tensor.name)}, but {problem}")
        return extent

    def read(self, model: Path | None, name: str) -> Array:
        """The bytes, from beside the model's file. Errors call them by the tensor's name."""
        where, end = self._where(name), self.offset + self.count
        if model is None:
            raise ModelError(f"{where}; give the model as a path, so that the file can be found beside it")
        file = Path(os.path.realpath(model.parent / self.location))
        # A download cache links both the model and its data into one other folder.
        within = any(file.is_relative_to(folder) for folder in (model.parent.resolve(), model.resolve().parent))
        if not within or (PureWindowsPath(self.location).drive and not file.exists()):
            raise ModelError(f"{where}, which is outside the model's folder; put the file itself beside the model")
        if not file.is_file():
            raise ModelError(f"{where}, which is missing; put that file beside '{model}'")
        try:
            with file.open("rb") as stream:
                if stream.read(len(LFS_POINTER)) == LFS_POINTER:
                    raise ModelError(f"{where}, which {LFS_ADVICE}")
                if (size := file.stat().st_size) < end:
                    raise ModelError(f"{where}, which is cut short at {size:,} of {end:,} bytes; copy it again")
            data = _read(file, self.offset, self.count)
        except OSError as error:
            raise ModelError(f"{where}, which cannot be read: {error.strerror}") from error
        data.flags.writeable = False  # a frozen model hands the same bytes to every compilation
        return data

    def _where(self, name: str) -> str:
        return f"tensor '{name}' keeps its data in '{self.location}'"


def _read(file: Path, offset: int, count: int) -> Array:
    """Copied and not mapped, because a plan keeps some of these bytes, and the file may be written again."""
    data, threads = np.empty(count, np.uint8), threads_for(count)
    step = ceil_div(count, threads) or 1

    def fill(start: int) -> None:
        part = data[start : start + step]
        with file.open("rb") as stream:
            stream.seek(offset + start)
            if stream.readinto(part.data) < part.size:
                raise OSError(errno.EIO, "it became shorter as it was read")

    spread([partial(fill, start) for start in range(0, count, step)], threads)
    return data
