"""Finding a device, sharing it, and owning the objects made on it.

The instance and the devices last as long as the process: they are slow to make, and destroying them from an exit
handler can crash a driver.
"""

import logging
import os
import threading
import weakref
from collections.abc import Callable
from functools import cache
from typing import Any

from vkplan.runtime import vk
from vkplan.runtime.adapter import Adapter, enumerate_all, text
from vkplan.runtime.format.errors import DeviceError
from vkplan.runtime.format.target import Target

_BEST_FIRST = ("discrete", "integrated", "virtual", "unknown", "software")
_lock = threading.RLock()
_open: dict[Adapter, "Device"] = {}


def devices() -> list[Target]:
    """Describe this machine's devices, best first."""
    with _lock:
        return [adapter.target for adapter in _adapters()]


def open_device(choice: int | str | None = None) -> "Device":
    """The shared device with this index in `devices()`, or with this in its name. VKPLAN_DEVICE is the default."""
    with _lock:
        adapter = _choose(os.environ.get("VKPLAN_DEVICE", "") if choice is None else choice)
        if adapter not in _open or _open[adapter].lost:
            _open[adapter] = Device(adapter)
            if adapter.target.kind == "software":
                logging.getLogger("vkplan").warning(
                    "%s is a software Vulkan driver: it runs on the CPU, far slower than a GPU", adapter.target.name
                )
        return _open[adapter]


def _choose(choice: int | str) -> Adapter:
    adapters = _adapters()
    for index, adapter in enumerate(adapters):
        if str(choice) == str(index):
            return adapter
    # One digit is an index that is out of range, but "4090" is part of a name.
    if isinstance(choice, str) and not (len(choice) == 1 and choice.isdigit()):
        for adapter in adapters:
            if choice.casefold() in adapter.target.name.casefold():
                return adapter
    listing = ", ".join(f"{index} ({adapter.target.name})" for index, adapter in enumerate(adapters))
    raise DeviceError(f"there is no Vulkan device {choice!r}; choose from {listing}")


@cache
def _adapters() -> list[Adapter]:
    instance = _instance()
    handles = enumerate_all(vk.lib.vkEnumeratePhysicalDevices, "VkPhysicalDevice", instance)
    version_1_1 = vk.VK_MAKE_VERSION(1, 1, 0)
    recent = [handle for handle in handles if vk.vkGetPhysicalDeviceProperties(handle).apiVersion >= version_1_1]
    usable = [adapter for handle in recent if (adapter := Adapter(instance, handle)).queue_family is not None]
    if not usable:
        raise DeviceError(f"no Vulkan 1.1 device was found; {vk.INSTALL_A_DRIVER}")
    return sorted(usable, key=lambda adapter: _BEST_FIRST.index(adapter.target.kind))


@cache
def _instance() -> vk.Handle:
    offered = enumerate_all(vk.lib.vkEnumerateInstanceExtensionProperties, "VkExtensionProperties", vk.ffi.NULL)
    portability = [name for item in offered if (name := text(item.extensionName)) == "VK_KHR_portability_enumeration"]
    info = vk.VkInstanceCreateInfo(
        flags=vk.VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR if portability else 0,
        pApplicationInfo=vk.VkApplicationInfo(
            pEngineName="vkplan", apiVersion=vk.VK_MAKE_VERSION(*vk.NEWEST_VERSION, 0)
        ),
        ppEnabledExtensionNames=portability,
    )
    instance = vk.ffi.new("VkInstance*")
    if result := vk.lib.vkCreateInstance(vk.ffi.addressof(info), vk.ffi.NULL, instance):
        raise DeviceError(f"no working Vulkan driver was found ({_name(result)}); {vk.INSTALL_A_DRIVER}")
    return instance[0]


def _name(result: int) -> str:
    return str(vk.exception_codes[result].__name__) if result in vk.exception_codes else f"VkResult {result}"


class Device:
    """A logical device and its one queue. Once lost it is replaced, and destroyed when its last user lets go."""

    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter
        self.target = adapter.target
        self.lost = False
        self.live_objects: set[object] = set()  # a token for each object made on the device, to show leaks
        self.queue_lock = threading.RLock()  # re-entrant, since the garbage collector may close a session
        queue = vk.VkDeviceQueueCreateInfo(queueFamilyIndex=adapter.queue_family, pQueuePriorities=[1.0])
        info = vk.VkDeviceCreateInfo(
            pNext=adapter.feature_chain,
            pQueueCreateInfos=[queue],
            ppEnabledExtensionNames=adapter.extensions,
            pEnabledFeatures=adapter.core_features,
        )
        handle = vk.ffi.new("VkDevice*")
        self.check(vk.lib.vkCreateDevice(adapter.handle, vk.ffi.addressof(info), vk.ffi.NULL, handle), "starting")
        self.handle = handle[0]
        self.queue = vk.vkGetDeviceQueue(self.handle, adapter.queue_family, 0)
        weakref.finalize(self, vk.lib.vkDestroyDevice, self.handle, vk.ffi.NULL).atexit = False

    def check(self, result: int, doing: str) -> None:
        """Raise if a VkResult is a failure."""
        if result >= 0:
            return
        name = self.target.name
        if result == vk.VK_ERROR_DEVICE_LOST:
            self.lost = True
            raise DeviceError(f"{name} was lost while {doing} (it was reset or it faulted); load the plan again")
        if result in (vk.VK_ERROR_OUT_OF_DEVICE_MEMORY, vk.VK_ERROR_OUT_OF_HOST_MEMORY):
            raise DeviceError(
                f"{name} ran out of memory while {doing}; close other sessions, or compile for smaller sizes or fp16"
            )
        raise DeviceError(f"{name} failed while {doing}: {_name(result)}")

    def drain(self) -> None:
        """Wait, whatever has gone wrong, until the device no longer uses anything that was submitted."""
        with self.queue_lock:
            self.lost |= vk.lib.vkQueueWaitIdle(self.queue) == vk.VK_ERROR_DEVICE_LOST


class Scope:
    """Owns Vulkan objects, and destroys them, newest first, when it is closed or collected."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._owned: list[tuple[Callable[..., None], vk.Handle, object]] = []
        self._finalizer = weakref.finalize(self, _destroy, device, self._owned)
        self._finalizer.atexit = False

    def create(self, kind: str, info: vk.Struct) -> vk.Handle:
        """Call vkCreate<kind>."""
        handle = vk.ffi.new(f"Vk{kind}*")
        result = getattr(vk.lib, f"vkCreate{kind}")(self.device.handle, vk.ffi.addressof(info), vk.ffi.NULL, handle)
        self.device.check(result, f"creating a Vk{kind}")
        return self.own(handle[0], getattr(vk.lib, f"vkDestroy{kind}"))

    def own(self, handle: vk.Handle, destroy: Callable[..., None]) -> vk.Handle:
        token = object()
        self._owned.append((destroy, handle, token))
        self.device.live_objects.add(token)
        return handle

    def close(self) -> None:
        self._finalizer()

    def __enter__(self) -> "Scope":
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()


def _destroy(device: Device, owned: list[tuple[Callable[..., None], vk.Handle, object]]) -> None:
    while owned:
        destroy, handle, token = owned.pop()
        destroy(device.handle, handle, vk.ffi.NULL)
        device.live_objects.discard(token)
