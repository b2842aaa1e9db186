"""Compile ONNX models ahead of time and run them on any Vulkan GPU."""

import os

# Python finds this folder first when it starts in a checkout. There, the other subpackages lie beside it, not within.
if not os.path.isdir(os.path.join(__path__[0], "runtime")):
    __path__.append(os.path.dirname(__path__[0]))

from vkplan.api import compile, load, verify
from vkplan.compat.ort import interface as _onnxruntimes
from vkplan.compat.ort.interface import *  # noqa: F403
from vkplan.compat.ort.patch import patch_onnxruntime
from vkplan.runtime.device import devices
from vkplan.runtime.format.errors import DeviceError, Error, InputError, ModelError, PlanError
from vkplan.runtime.format.target import Target
from vkplan.runtime.plan import Plan
from vkplan.runtime.session import Session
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
    "patch_onnxruntime",
    "verify",
]
__all__ += _onnxruntimes.__all__
