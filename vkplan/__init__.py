"""Compile ONNX models ahead of time and run them on any Vulkan GPU."""

from vkplan.api import compile, load
from vkplan.runtime.device import devices
from vkplan.runtime.errors import DeviceError, Error, InputError, ModelError, PlanError
from vkplan.runtime.plan import Plan
from vkplan.runtime.session import Session
from vkplan.runtime.target import Target
from vkplan.runtime.tensors import DeviceTensor
from vkplan.version import __version__

__all__ = [
    "DeviceError",
    "DeviceTensor",
    "Error",
    "InputError",
    "ModelError",
    "Plan",
    "PlanError",
    "Session",
    "Target",
    "__version__",
    "compile",
    "devices",
    "load",
]
