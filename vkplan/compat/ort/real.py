"""Reaching the real onnxruntime, whether or not the patch has taken its name."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from vkplan.compat.ort.defaults import DEFAULTS

NAME = "onnxruntime"
SITE = str(Path(__file__).with_name("site"))  # on sys.path, it makes `import onnxruntime` apply the patch

_lock = threading.RLock()
_set_aside: dict[str, ModuleType] = {}


def real_module(name: str = NAME) -> ModuleType:
    """Raises ImportError if it is not installed. It is loaded only when it is asked for."""
    with _lock:
        if (module := _set_aside.get(name)) is None:
            with _unpatched():
                module = import_module(name)
    if getattr(getattr(module, "InferenceSession", None), "__module__", "").startswith("vkplan."):
        raise ImportError(f"the name {name} has been given to vkplan by other means than patch_onnxruntime", name=name)
    return module


def real_folders() -> list[str]:
    """Where the package is installed, if it is."""
    with _lock, _unpatched(), suppress(ImportError, ValueError):
        if (spec := find_spec(NAME)) and spec.name == NAME:
            return list(spec.submodule_search_locations or ())
    return []


def set_aside() -> dict[str, ModuleType]:
    """Take whatever has been imported under its name out of `sys.modules`."""
    with _lock:
        _set_aside.update(_withdrawn())
        return dict(_set_aside)


@contextmanager
def _unpatched() -> Iterator[None]:
    """Its files import each other by their full names, so for a moment those names must be theirs."""
    if not DEFAULTS.is_patched and SITE not in sys.path:
        yield
        return
    ours, path = _withdrawn(), sys.path
    sys.modules.update(_set_aside)
    sys.path = [folder for folder in path if folder != SITE]
    try:
        yield
    finally:
        sys.path = path
        _set_aside.update(_withdrawn())
        sys.modules.update(ours)


def _withdrawn() -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == NAME}
