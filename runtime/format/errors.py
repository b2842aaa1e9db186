"""The errors that a user can cause."""


class Error(Exception):
    """The base of every error that vkplan raises on purpose."""


class ModelError(Error):
    """The model is not valid ONNX, or cannot be compiled with these options."""


class PlanError(Error):
    """The plan file is damaged or comes from a newer release."""


class InputError(Error):
    """The values given to a run do not fit the plan."""


class DeviceError(Error):
    """There is no suitable Vulkan device, or it failed."""
