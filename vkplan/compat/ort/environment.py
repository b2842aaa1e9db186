"""onnxruntime's functions that act on the whole process."""

import logging
from collections.abc import Callable, Mapping

from vkplan.compat.ort.defaults import DEFAULTS, FATAL, WARNING
from vkplan.compat.ort.errors import misuse
from vkplan.runtime.device import devices
from vkplan.version import __version__

VERSION = "1.32.0"  # the release of onnxruntime whose interface this is

_LEVELS = (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL)  # by severity


def get_version_string() -> str:
    return VERSION


def get_build_info() -> str:
    return f"ORT Build Info: vkplan {__version__}, with the interface of onnxruntime {VERSION}"


def print_debug_info() -> None:
    print(get_build_info(), *(f"Vulkan device {at}: {each.name}" for at, each in enumerate(devices())), sep="\n")


def set_seed(seed: int, /) -> None:
    """For the random operators of later sessions that have no seed of their own."""
    DEFAULTS.seed = int(seed) % (1 << 32)


def set_default_logger_severity(severity: int, /) -> None:
    """Set the level of the logger `vkplan`, from 0 for everything to 4 for what is fatal."""
    DEFAULTS.severity = _checked(severity)
    logging.getLogger("vkplan").setLevel(_LEVELS[DEFAULTS.severity])


def set_default_logger_callback(callback: Callable[..., object] | None, severity: int = WARNING) -> None:
    """Hand each message to `callback(severity, category, logid, code_location, message)`; None ends that."""
    _checked(severity)
    if callback is not None and not callable(callback):
        raise misuse(f"the logger's callback must be a function or None, not {callback!r:.60}")
    logger = logging.getLogger("vkplan")
    logger.handlers = [handler for handler in logger.handlers if not isinstance(handler, _Forwarder)]
    if callback is not None:
        logger.addHandler(_Forwarder(callback))
        set_default_logger_severity(severity)


def _checked(severity: int) -> int:
    if severity not in range(FATAL + 1):
        raise misuse(f"a severity is from 0 (verbose) to {FATAL} (fatal), not {severity!r:.60}")
    return int(severity)


class _Forwarder(logging.Handler):
    def __init__(self, callback: Callable[..., object]) -> None:
        super().__init__()
        self._callback = callback

    def emit(self, record: logging.LogRecord) -> None:
        severity = sum(record.levelno >= level for level in _LEVELS[1:])
        try:
            self._callback(severity, record.name, "Default", f"{record.filename}:{record.lineno}", record.getMessage())
        except Exception:
            self.handleError(record)


def has_collective_ops() -> bool:
    return False


def set_default_logger_verbosity(verbosity: int, /) -> None:
    """No effect: there is one level of verbose messages."""


def set_global_thread_pool_sizes(intra_op_num_threads: int = 0, inter_op_num_threads: int = 0) -> None:
    """No effect: no operator runs on the host."""


def enable_telemetry_events() -> None:
    """No effect: there is no telemetry."""


def disable_telemetry_events() -> None:
    """No effect: there is no telemetry."""


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: object = None) -> None:
    """No effect: none of those libraries is needed."""


def create_and_register_allocator(memory_info: object, arena: object, /) -> None:
    """No effect: each plan lays out its own memory."""


def create_and_register_allocator_v2(
    provider: str, memory_info: object, options: Mapping[str, str], arena: object, /
) -> None:
    """No effect: each plan lays out its own memory."""


def register_execution_provider_library(name: str, path: str, /) -> None:
    """No effect: the library is not loaded."""


def unregister_execution_provider_library(name: str, /) -> None:
    """No effect."""
