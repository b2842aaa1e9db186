"""SessionOptions and RunOptions. Most of what they hold steers onnxruntime's own engine, and is only kept."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from vkplan.compat.ort.adapters import LoraAdapter
from vkplan.compat.ort.enums import ExecutionMode, ExecutionOrder, GraphOptimizationLevel
from vkplan.compat.ort.errors import also, misuse
from vkplan.compat.ort.places import OrtEpDevice
from vkplan.compat.ort.values import OrtValue, storage_of
from vkplan.request import checks
from vkplan.runtime.format.errors import Error


class SessionOptions:
    """Any attribute may be set. It pickles."""

    enable_cpu_mem_arena = True
    enable_mem_pattern = True
    enable_mem_reuse = True
    enable_profiling = False
    execution_mode = ExecutionMode.ORT_SEQUENTIAL
    execution_order = ExecutionOrder.DEFAULT
    graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads = 0
    intra_op_num_threads = 0
    log_severity_level = -1
    log_verbosity_level = 0
    logid = ""
    optimized_model_filepath = ""
    profile_file_prefix = "onnxruntime_profile_"
    use_deterministic_compute = False
    use_per_session_threads = True

    def __init__(self) -> None:
        self._entries: dict[str, str] = {}
        self._sizes_by_name: dict[str, int] = {}
        self._sizes_by_denotation: dict[str, int] = {}
        self._initializers: dict[str, OrtValue] = {}
        self._required_initializers: set[str] = set()  # a model may lack the others, since sessions share options
        self._files: dict[str, bytes] = {}
        self._providers: list[tuple[str, dict[str, str]]] = []
        self._has_policy = self._is_cancelled = False

    def add_free_dimension_override_by_name(self, name: str, size: int, /) -> None:
        self._sizes_by_name[name] = checks.integer(size, f"the size of dimension '{name}'")

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int, /) -> None:
        self._sizes_by_denotation[denotation.lower()] = checks.integer(size, f"the size of '{denotation}'")

    def add_initializer(self, name: str, value: OrtValue, /) -> None:
        """Use this value in place of the model's initializer. A session reads it when it is made."""
        storage_of(value, f"initializer '{name}'")
        if name in self._initializers:
            raise misuse(f"a value for the initializer '{name}' has already been added")
        self._initializers[name] = value

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue], /) -> None:
        if len(names) != len(values):
            raise misuse(f"there are {len(names)} names for {len(values)} initializers")
        for name, value in zip(names, values, strict=True):
            self.add_initializer(name, value)
        self._required_initializers.update(names)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int], /
    ) -> None:
        """Give the contents of the files in which the model keeps its external data."""
        if not len(names) == len(buffers) == len(lengths):
            raise misuse("the files' names, buffers and lengths must be as many as each other")
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self._files[name] = bytes(buffer)[:length]

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str, /) -> str:
        return _entry(self._entries, key, "SessionOptions")

    def set_load_cancellation_flag(self, cancel: bool, /) -> None:
        self._is_cancelled = cancel

    def add_provider(self, name: str, options: Mapping[str, str], /) -> None:
        self._providers.append((name, dict(options)))

    def add_provider_for_devices(self, devices: Sequence[OrtEpDevice], options: Mapping[str, str], /) -> None:
        self._providers += [(each.ep_name, dict(options)) for each in devices]

    def set_provider_selection_policy(self, policy: int, /) -> None:
        self._has_policy = True

    def set_provider_selection_policy_delegate(self, delegate: Callable[..., object], /) -> None:
        self._has_policy = True

    def has_providers(self) -> bool:
        return self._has_policy or bool(self._providers)

    def register_custom_ops_library(self, path: str, /) -> None:
        """No effect. A model that uses one of its operators is refused, with the node's name."""

    def set_ep_context_data_read_func(self, read_func: Callable[..., None], max_data_size: int) -> None:
        """No effect. A model with another provider's EPContext node is refused, with the node's name."""

    def clear_ep_context_data_read_func(self) -> None:
        """No effect."""


class RunOptions:
    log_severity_level = -1
    log_verbosity_level = 0
    logid = ""
    only_execute_path_to_fetches = False
    terminate = False  # a run looks at it before it starts and when the device has finished

    def __init__(self) -> None:
        self._entries: dict[str, str] = {}
        self._parameters: dict[str, OrtValue] = {}

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str, /) -> str:
        return _entry(self._entries, key, "RunOptions")

    def add_active_adapter(self, adapter: LoraAdapter, /) -> None:
        """Its parameters become inputs of each run."""
        self._parameters |= adapter._parameters


def _entry(entries: Mapping[str, str], key: str, owner: str) -> str:
    if key not in entries:
        raise also(Error(f"{owner} does not have configuration with key: {key}"), RuntimeError)
    return entries[key]
