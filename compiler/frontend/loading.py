"""Reading an ONNX model, or saying what was given instead."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from vkplan.compiler.frontend.external_data import LFS_ADVICE, LFS_POINTER, translate_windows_locations
from vkplan.compiler.frontend.limits import MAX_NESTING
from vkplan.compiler.frontend.model import Model
from vkplan.compiler.frontend.ordering import nested_nodes
from vkplan.runtime.format.errors import ModelError
from vkplan.runtime.format.file import MANIFEST

ModelSource: TypeAlias = str | os.PathLike[str] | bytes | onnx.ModelProto | Model

_MAX_FILE_BYTES = 2**31 - 1  # of a protocol buffer
_ORT_MARK = b"ORTM"  # a FlatBuffer names its format in its second word


def load_model(source: ModelSource) -> Model:
    """A ModelProto is never changed, and a Model is not read again."""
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
    proto = _parse(_read(path), f"'{path}'")
    translate_windows_locations(proto, path.parent)
    return Model(proto, path.absolute())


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
    if data[4:8] == _ORT_MARK:
        return (
            "is in onnxruntime's own .ort format, not ONNX; give the .onnx file that it was converted from, "
            "or have onnxruntime save it under a name that ends in .onnx"
        )
    if start.startswith(LFS_POINTER):
        return LFS_ADVICE
    if start.startswith((b"<!doctype html", b"<html", b"<head", b"<!--")):
        return "is an HTML page, not an ONNX model; download the raw file rather than the page that shows it"
    if start.startswith(b"pk\x03\x04"):
        if MANIFEST.encode() in start:  # it is a plan's first entry
            return "is a compiled plan, not an ONNX model; run it, or give the .onnx file that it came from"
        return "is a ZIP archive, such as a PyTorch checkpoint, not an ONNX model; unpack it or export it to ONNX"
    return "is not an ONNX model, or is damaged or cut short"
