"""onnxruntime's exceptions. What a session raises is one of them, and still the vkplan error that it began as."""

from functools import cache
from typing import Any, TypeVar

from vkplan.runtime.format.errors import DeviceError, Error, InputError

E = TypeVar("E", bound=Error)


class Fail(Error):
    """Whatever has no class of its own."""


class InvalidArgument(Error):
    """The inputs do not fit the model."""


class NoSuchFile(Error):
    """There is no file at the model's path."""


class InvalidProtobuf(Error):
    """What was given as a model is not ONNX."""


class NotImplemented(Error):
    """The model or the call is valid, and vkplan cannot do it."""


class EPFail(Error):
    """The device failed, or there is none."""


class ModelLoadCanceled(Error):
    """The session's options say not to load it."""


# Programs name these in `except` clauses. Nothing here raises them.
class DeviceReset(Error): ...


class EngineError(Error): ...


class InvalidGraph(Error): ...


class ModelLoaded(Error): ...


class ModelRequiresCompilation(Error): ...


class NoModel(Error): ...


class NotFound(Error): ...


class RuntimeException(Error): ...


def also(error: E, *kinds: type[Exception]) -> E:
    """A copy of the error that is of more classes besides its own. It has the same fields, cause and traceback."""
    missing: list[type] = [kind for kind in kinds if not isinstance(error, kind)]
    if not missing:
        return error
    copy: E = _restored((*missing, *_parts(type(error))), error.args)
    vars(copy).update(vars(error))
    copy.__cause__ = error.__cause__
    return copy.with_traceback(error.__traceback__)


def as_onnxruntimes(error: E) -> E:
    """Add the class that onnxruntime raises for such a cause."""
    if any(kind.__module__ == __name__ for kind in _parts(type(error))):
        return error
    if isinstance(error, InputError):
        return also(error, InvalidArgument)
    if isinstance(error, DeviceError):
        return also(error, Fail, EPFail)
    return also(error, NotImplemented, Fail) if _is_unsupported(error) else also(error, Fail)


def misuse(message: str) -> InputError:
    """onnxruntime's values and bindings raise RuntimeError."""
    return also(InputError(message), InvalidArgument, RuntimeError)


def _is_unsupported(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, NotImplementedError) or _is_unsupported(error.__cause__))


@cache
def _joined(*bases: type) -> Any:
    def reduce(error: Error) -> tuple[object, ...]:
        """Pickle finds a class by its name, which a joined one shares with a base."""
        return _restored, (bases, error.args), vars(error)

    shown = next((base for base in bases if base.__module__ == __name__), bases[-1])
    # A class must come before its own bases, and Error is one of most.
    ordered = tuple(base for base in bases if not any(base in other.__mro__[1:] for other in bases))
    return type(shown.__name__, ordered, {"__module__": shown.__module__, "__reduce__": reduce, "_is_joined": True})


def _parts(kind: type) -> tuple[type, ...]:
    return kind.__bases__ if "_is_joined" in vars(kind) else (kind,)


def _restored(bases: tuple[type, ...], arguments: tuple[object, ...]) -> Any:
    kind = _joined(*bases)
    return kind.__new__(kind, *arguments)  # without `__init__`, whose parameters differ from class to class
