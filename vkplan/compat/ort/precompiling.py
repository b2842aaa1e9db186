"""ModelCompiler. onnxruntime passes a model through unchanged when no provider embeds code in it, and none does here.

Plans are kept in the cache instead, or by `vkplan.compile`.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from vkplan.compat.ort.enums import GraphOptimizationLevel, OrtCompileApiFlags
from vkplan.compat.ort.errors import Fail
from vkplan.compat.ort.options import SessionOptions
from vkplan.installation import needing_all


@dataclass(frozen=True)
class OrtExternalInitializerInfo:
    filepath: str
    file_offset: int
    byte_size: int


class ModelCompiler:
    """The weights stay within the model, unless it would be over 2 GiB."""

    def __init__(
        self,
        sess_options: SessionOptions,
        input_model_path_or_bytes: str | os.PathLike[str] | bytes,
        embed_compiled_data_into_model: bool = False,
        external_initializers_file_path: str | os.PathLike[str] | None = None,
        external_initializers_size_threshold: int = 1024,
        flags: int = OrtCompileApiFlags.NONE,
        graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_DISABLE_ALL,
        get_initializer_location_func: Callable[..., object] | None = None,
    ) -> None:
        with needing_all("ModelCompiler"):
            from vkplan.compat.ort import model_files

        self._files, self._flags = model_files, flags
        self._model = model_files.read(input_model_path_or_bytes, sess_options)

    def compile_to_file(self, output_model_path: str | os.PathLike[str] | None = None) -> None:
        self._check_flags()
        if not output_model_path:
            if self._model.path is None:
                raise Fail("a model that was given as bytes needs an output_model_path")
            output_model_path = self._model.path.with_name(f"{self._model.path.stem}_ctx.onnx")
        if self._flags & OrtCompileApiFlags.ERROR_IF_OUTPUT_FILE_EXISTS and Path(output_model_path).exists():
            raise Fail(f"'{output_model_path}' exists already")
        self._files.write(self._model, output_model_path)

    def compile_to_bytes(self) -> bytes:
        self._check_flags()
        return bytes(self._files.with_weights_inside(self._model).SerializeToString())

    def compile_to_stream(self, write_function: Callable[[bytes], None]) -> None:
        write_function(self.compile_to_bytes())

    def set_ep_context_data_write_func(self, write_func: Callable[..., None]) -> None:
        """No effect: there is no such data."""

    def clear_ep_context_data_write_func(self) -> None:
        """No effect."""

    def set_ep_context_binary_information(self, output_directory: str | os.PathLike[str], model_name: str) -> None:
        """No effect: there is no such binary."""

    def _check_flags(self) -> None:
        if self._flags & OrtCompileApiFlags.ERROR_IF_NO_NODES_COMPILED:
            raise Fail("vkplan embeds no compiled nodes in a model; use vkplan.compile to make a plan file")
