"""The settings that applications give onnxruntime. They steer its CPU engine, so here they change nothing."""

from enum import IntEnum

PROVIDER = "VulkanExecutionProvider"


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class SessionOptions:
    """Any attribute may be set."""

    graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode = ExecutionMode.ORT_SEQUENTIAL
    intra_op_num_threads = 0
    inter_op_num_threads = 0
    log_severity_level = -1

    def add_session_config_entry(self, key: str, value: str) -> None:
        pass


def get_available_providers() -> list[str]:
    return [PROVIDER]


def get_device() -> str:
    return "GPU"
