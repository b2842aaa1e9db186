"""The `vulkan` package, imported at first use: importing it fails where no loader is installed."""

import sys
from contextlib import suppress
from typing import Any, TypeAlias

from vkplan.runtime.format.errors import DeviceError
from vkplan.runtime.libraries import installed

Handle: TypeAlias = Any  # cffi's objects have no static types
Struct: TypeAlias = Any

NEWEST_VERSION = (1, 3)  # that is asked for; 1.1 is enough
INSTALL_A_DRIVER = {
    "darwin": "run 'brew install vulkan-loader molten-vk', or install the Vulkan SDK",
    "win32": "install your GPU's driver from its maker",
}.get(sys.platform, "install your GPU's Vulkan driver or, on Debian and Ubuntu, libvulkan1 and mesa-vulkan-drivers")
# MoltenVK is a driver, but it has the loader's functions and works without one.
_LOADERS = ("libvulkan.so.1", "vulkan-1.dll", "libvulkan.1.dylib", "libvulkan.dylib", "libMoltenVK.dylib")


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    value = globals()[name] = getattr(_package(), name)
    return value


def _package() -> Any:
    try:
        return _imported()
    except OSError as error:
        for path in installed(_LOADERS):
            with suppress(OSError):  # it may be for another processor
                return _imported_with(path)
        raise DeviceError(f"no Vulkan loader was found; {INSTALL_A_DRIVER}") from error


def _imported() -> Any:
    import vulkan

    return vulkan


def _imported_with(loader: str) -> Any:
    """The package opens the loader by a bare name as it is imported, and has no setting for a path.

    It does so through the `ffi` of a submodule, which a failed import leaves behind. That one is lent a path.
    """
    declarations: Any = sys.modules["vulkan._vulkancache"]
    ffi = declarations.ffi
    declarations.ffi = _Opening(ffi, loader)
    try:
        package = _imported()
    finally:
        declarations.ffi = ffi
    package.ffi = package._vulkan.ffi = ffi
    return package


class _Opening:
    """An `ffi` that opens one library, whichever is asked for."""

    def __init__(self, ffi: Any, path: str) -> None:
        self._ffi, self._path = ffi, path

    def dlopen(self, name: str) -> Any:
        return self._ffi.dlopen(self._path)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._ffi, name)
