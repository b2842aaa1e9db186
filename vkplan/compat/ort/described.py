"""The half of a session that runs nothing: what it says of its model and its providers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from vkplan.compat.ort import node_args
from vkplan.compat.ort.enums import OrtAllocatorType, OrtMemType
from vkplan.compat.ort.node_args import NodeArg
from vkplan.compat.ort.options import SessionOptions
from vkplan.compat.ort.places import OrtEpDevice, OrtMemoryInfo, ep_device
from vkplan.compat.ort.providers import VULKAN, granted
from vkplan.runtime.device import describe_device

if TYPE_CHECKING:
    from vkplan.compiler.api import Declaration, Model


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


@dataclass(frozen=True)
class OrtEpAssignedNode:
    name: str
    domain: str
    op_type: str


@dataclass(frozen=True)
class OrtEpAssignedSubgraph:
    ep_name: str
    _nodes: tuple[OrtEpAssignedNode, ...]

    def get_nodes(self) -> list[OrtEpAssignedNode]:
        return list(self._nodes)


class Described:
    """Packages read some of onnxruntime's private attributes, such as `_providers`, so those keep its names."""

    def __init__(self, model: Model, options: SessionOptions, device: int | str | None) -> None:
        self._proto, self._description, self._device_choice = model.proto, model.description, device
        self._sess_options = options
        self._providers: list[str] = []
        self._provider_options: dict[str, dict[str, str]] = {}
        self._enable_fallback = True

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs_meta)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs_meta)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._among_inputs(self._description.overridable)

    def get_modelmeta(self) -> ModelMetadata:
        return self._model_meta

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def set_providers(self, providers: object = None, provider_options: object = None) -> None:
        """Changes what the session reports, and not where it runs."""
        self._provider_options = granted(providers or self._sess_options._providers, provider_options)
        self._providers = list(self._provider_options)

    def get_provider_graph_assignment_info(self) -> list[OrtEpAssignedSubgraph]:
        nodes = tuple(OrtEpAssignedNode(node.name, node.domain, node.op_type) for node in self._proto.graph.node)
        return [OrtEpAssignedSubgraph(VULKAN, nodes)]

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        return [_device_memory() for _ in self._description.inputs]

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return [_device_memory() for _ in self._description.outputs]

    def get_input_epdevices(self) -> list[OrtEpDevice]:
        return [ep_device(describe_device(self._device_choice))] * len(self._description.inputs)

    def enable_fallback(self) -> None:
        """No effect: nothing falls back to the CPU."""
        self._enable_fallback = True

    def disable_fallback(self) -> None:
        self._enable_fallback = False

    def get_tuning_results(self) -> list[Any]:
        """There are none of onnxruntime's kind; `tune=True` keeps its own records."""
        return []

    def set_tuning_results(self, results: Sequence[Any], *, error_on_invalid: bool = False) -> None:
        """No effect: they are another provider's."""

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None:
        """No effect: they are another provider's."""

    def release_captured_graph(self, graph_annotation_id: int = 0) -> None:
        """No effect: a plan keeps its recordings, which are bound to no caller's memory."""

    @cached_property
    def _sess(self) -> Described:
        """onnxruntime's class wraps a native one of much the same methods. This is both."""
        return self

    @cached_property
    def _inputs_meta(self) -> list[NodeArg]:
        return self._among_inputs(self._description.inputs)

    @cached_property
    def _outputs_meta(self) -> list[NodeArg]:
        return node_args.inferred_outputs(self._proto)

    @property
    def _model_meta(self) -> ModelMetadata:
        model = self._description
        fields = (model.producer, model.graph_name, model.graph_doc, model.domain, model.doc, model.version)
        return ModelMetadata(*fields, dict(model.metadata))

    def _among_inputs(self, wanted: Sequence[Declaration]) -> list[NodeArg]:
        names = {each.name for each in wanted}
        return node_args.declared(info for info in self._proto.graph.input if info.name in names)


def _device_memory() -> OrtMemoryInfo:
    return OrtMemoryInfo("Vulkan", OrtAllocatorType.ORT_DEVICE_ALLOCATOR, 0, OrtMemType.DEFAULT)
