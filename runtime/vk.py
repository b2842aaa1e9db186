"""The `vulkan` package, imported at first use: importing it fails where no loader is installed."""

from typing import Any, TypeAlias

from vkplan.runtime.format.errors import DeviceError

Handle: TypeAlias = Any  # cffi's objects have no static types
Struct: TypeAlias = Any

NEWEST_VERSION = (1, 3)  # that is asked for; 1.1 is enough
INSTALL_A_DRIVER = "install your GPU's Vulkan driver or, on Debian and Ubuntu, libvulkan1 and mesa-vulkan-drivers"


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    try:
        import vulkan
    except OSError as error:
        raise DeviceError(f"no Vulkan loader was found; {INSTALL_A_DRIVER}") from error
    value = globals()[name] = getattr(vulkan, name)
    return value
