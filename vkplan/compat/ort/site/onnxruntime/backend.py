"""`onnxruntime.backend`, where the real package is not installed."""

from vkplan.backend import is_compatible, prepare, supports_device
from vkplan.backend import run_model as run

__all__ = ["is_compatible", "prepare", "run", "supports_device"]
