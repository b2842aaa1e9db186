"""The errors that a user can cause."""


class Error(Exception):
    """The base of every error that vkplan raises on purpose."""


class ModelError(Error):
    """The model is not valid ONNX, or cannot be compiled with these options."""


class PlanError(Error):
    """The plan file is damaged or comes from a newer release."""


class InputError(Error):
    """The values given to a run do not fit the plan."""


class DataFault(InputError):
    """A shader met data that the model forbids, such as an index out of range.

    Or the model allows it, and this plan does not: then `dimension` is the one that needs a range.
    """

    def __init__(self, message: str, dimension: str | None = None) -> None:
        super().__init__(message)
        self.dimension = dimension


class SizeOutOfRange(InputError):
    """The data gave a symbol a size that the plan has no room for. A range for `dimension`, if any, would make room."""

    def __init__(self, message: str, symbol: str, size: int, dimension: str = "") -> None:
        super().__init__(message)
        self.symbol, self.size, self.dimension = symbol, size, dimension

    def __reduce__(self) -> tuple[object, ...]:
        return SizeOutOfRange, (str(self), self.symbol, self.size, self.dimension)


class DeviceError(Error):
    """There is no suitable Vulkan device, or it failed."""
