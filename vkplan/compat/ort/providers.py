"""Execution providers. Programs look for the ones they know, but under any name the work is done on Vulkan."""

from collections.abc import Mapping, Sequence

from vkplan.compat.ort.defaults import DEFAULTS

VULKAN, CPU = "VulkanExecutionProvider", "CPUExecutionProvider"

_ON_GPUS = ("Tensorrt", "CUDA", "ROCM", "MIGraphX", "Dml")  # their options always hold a device_id
_OTHERS = ("OpenVINO", "Dnnl", "VitisAI", "QNN", "Nnapi", "VSINPU", "Js", "CoreML", "Rknpu", "WebNN", "WebGpu")
_KNOWN = [f"{name}ExecutionProvider" for name in (*_ON_GPUS, *_OTHERS, "Xnnpack", "CANN", "Azure")]


def get_available_providers() -> list[str]:
    """CUDA is not among them unless the patch was told so: a program that sees it moves its own tensors there."""
    return list(dict.fromkeys([VULKAN, *DEFAULTS.providers, CPU])) if DEFAULTS.is_patched else [VULKAN]


def get_all_providers() -> list[str]:
    return list(dict.fromkeys([VULKAN, *DEFAULTS.providers, *_KNOWN, CPU]))


def get_device() -> str:
    return "GPU"


def granted(providers: object, provider_options: object) -> dict[str, dict[str, str]]:
    """The providers that a session reports, with their options: Vulkan, and under the patch all that were asked for.

    onnxruntime goes on without a list that is malformed, so nothing is refused here.
    """
    options = iter(provider_options if isinstance(provider_options, list | tuple) else ())
    asked: dict[str, dict[str, str]] = {VULKAN: {}}
    for each in [providers] if isinstance(providers, str) else providers if isinstance(providers, Sequence) else ():
        name, given = each if isinstance(each, tuple | list) and len(each) == 2 else (each, next(options, {}))
        if isinstance(name, str):
            asked[name] = {"device_id": "0"} if name.removesuffix("ExecutionProvider") in _ON_GPUS else {}
            if isinstance(given, Mapping):
                asked[name] |= {str(key): str(value) for key, value in given.items()}
    return asked | {CPU: asked.get(CPU, {})} if DEFAULTS.is_patched else {VULKAN: asked[VULKAN]}
