"""Finding a device, sharing it, and owning the objects made on it.

The instance and the devices last as long as the process: they are slow to make, and destroying them from an exit
handler can crash a driver. A forked child inherits their handles, but not the driver's threads, and shares the
parent's connection to the GPU. So it must neither use nor destroy them.
"""

import logging
import os
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

from vkplan.runtime import advice, vk
from vkplan.runtime.adapter import Adapter, enumerate_all, text
from vkplan.runtime.forking import FORKED, skip_inherited_exit_handlers
from vkplan.runtime.format.errors import DeviceError
from vkplan.runtime.format.target import Target
from vkplan.runtime.memory_types import Heap, MemoryTable, MemoryType

_BEST_FIRST = ("discrete", "integrated", "virtual", "unknown", "software")
_lock = threading.RLock()
_open: dict[Adapter, "Device"] = {}
_alive: "weakref.WeakSet[Device]" = weakref.WeakSet()  # with those that were lost
_listed_by_parent = False


def _note_fork() -> None:
    global _listed_by_parent
    _listed_by_parent = bool(_adapters.cache_info().currsize)
    for device in _alive:
        device.inherited = True
        device.destroy.detach()
    _lock.release()
    if _listed_by_parent:
        skip_inherited_exit_handlers()


if hasattr(os, "register_at_fork"):  # the lock is held so that no thread is caught halfway through opening a device
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_note_fork)


def devices() -> list[Target]:
    """Describe this machine's devices, best first."""
    return [adapter.target for adapter in adapters()]


def adapters() -> list[Adapter]:
    """In the order of `devices()`."""
    with _lock:
        return list(_adapters())


def describe_device(choice: int | str | None = None) -> Target:
    """The device that `open_device` would open."""
    with _lock:
        return _choose(choice).target


def open_device(choice: int | str | None = None) -> "Device":
    """The shared device with this index in `devices()`, or with this in its name. VKPLAN_DEVICE is the default."""
    with _lock:
        adapter = _choose(choice)
        # To list a GPU is to connect to it. A software driver starts nothing until its device is opened.
        if any(device.inherited for device in _alive) or (_listed_by_parent and adapter.target.kind != "software"):
            raise DeviceError(FORKED)
        if adapter not in _open or _open[adapter].lost:
            _open[adapter] = Device(adapter)
            if adapter.target.kind == "software":
                logging.getLogger("vkplan").warning(
                    "%s is a software Vulkan driver: it runs on the CPU, far slower than a GPU", adapter.target.name
                )
        return _open[adapter]


def _choose(choice: int | str | None) -> Adapter:
    found, choice = _adapters(), os.environ.get("VKPLAN_DEVICE", "") if choice is None else choice
    for index, adapter in enumerate(found):
        if str(choice) == str(index):
            return adapter
    # One digit is an index that is out of range, but "4090" is part of a name.
    if isinstance(choice, str) and not (len(choice) == 1 and choice.isdigit()):
        for adapter in found:
            if choice.casefold() in adapter.target.name.casefold():
                return adapter
    listing = ", ".join(f"{index} ({adapter.target.name})" for index, adapter in enumerate(found))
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


def _memory_table(adapter: Adapter) -> MemoryTable:
    offer = adapter.memory
    heaps, types = offer.memoryHeaps[0 : offer.memoryHeapCount], offer.memoryTypes[0 : offer.memoryTypeCount]
    return MemoryTable(
        heaps=tuple(Heap(heap.size, bool(heap.flags & vk.VK_MEMORY_HEAP_DEVICE_LOCAL_BIT)) for heap in heaps),
        types=tuple(MemoryType(kind.propertyFlags, kind.heapIndex) for kind in types),
        is_integrated=adapter.target.kind == "integrated",
        atom_bytes=adapter.properties.limits.nonCoherentAtomSize,
    )


class Device:
    """A logical device and its queues. Once lost it is replaced, and destroyed when its last user lets go."""

    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter
        self.target = adapter.target
        self.memory = _memory_table(adapter)
        self.allocations: defaultdict[int, dict[object, int]] = defaultdict(dict)  # by heap, the bytes of each
        self.lost = False
        self.inherited = False  # through a fork
        self.live_objects: set[object] = set()  # a token for each object made on the device, to show leaks
        self.unfinished: set[vk.Handle] = set()  # the fences of submits that have not been seen to end
        self.queue_lock = threading.RLock()  # re-entrant, since the garbage collector may close a session
        self.families = [family for family in (adapter.queue_family, adapter.side_family) if family is not None]
        queues = [vk.VkDeviceQueueCreateInfo(queueFamilyIndex=each, pQueuePriorities=[1.0]) for each in self.families]
        info = vk.VkDeviceCreateInfo(
            pNext=adapter.feature_chain,
            pQueueCreateInfos=queues,
            ppEnabledExtensionNames=adapter.extensions,
            pEnabledFeatures=adapter.core_features,
        )
        handle = vk.ffi.new("VkDevice*")
        self.check(vk.lib.vkCreateDevice(adapter.handle, vk.ffi.addressof(info), vk.ffi.NULL, handle), "starting")
        self.handle = handle[0]
        self.queues = [vk.vkGetDeviceQueue(self.handle, family, 0) for family in self.families]
        self.destroy = weakref.finalize(self, vk.lib.vkDestroyDevice, self.handle, vk.ffi.NULL)
        self.destroy.atexit = False
        _alive.add(self)

    def check_process(self) -> None:
        """Raise in a forked child. Ask before taking any lock: the thread that held it may not exist here."""
        if self.inherited:
            raise DeviceError(FORKED)

    def check(self, result: int, doing: str) -> None:
        """Raise if a VkResult is a failure."""
        if result < 0:
            raise self.failure(result, doing)

    def failure(self, result: int, doing: str) -> DeviceError:
        name = self.target.name
        if result == vk.VK_ERROR_DEVICE_LOST:
            self.lost = True
            return DeviceError(advice.for_lost_device(f"{name} was lost while {doing} (it was reset or it faulted)"))
        if result in (vk.VK_ERROR_OUT_OF_DEVICE_MEMORY, vk.VK_ERROR_OUT_OF_HOST_MEMORY):
            return DeviceError(advice.for_lack_of_memory(f"{name} ran out of memory while {doing}"))
        return DeviceError(f"{name} failed while {doing}: {_name(result)}")

    def drain(self) -> None:
        """Wait, whatever has gone wrong, until the device no longer uses anything that was submitted."""
        if self.inherited:
            return
        with self.queue_lock:
            for queue in self.queues:
                self.lost |= vk.lib.vkQueueWaitIdle(queue) == vk.VK_ERROR_DEVICE_LOST
            self.unfinished.clear()


_Owned: TypeAlias = list[tuple[Callable[..., None], vk.Handle, object]]  # each object's destroyer, handle and token


class Scope:
    """Owns Vulkan objects, and destroys them, newest first, when it is closed or collected.

    It first waits for any unfinished work: interrupts can skip every wait that its owner would have made.
    """

    def __init__(self, device: Device) -> None:
        self.device = device
        self._owned: _Owned = []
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


def _destroy(device: Device, owned: _Owned) -> None:
    if owned and device.unfinished:
        device.drain()
    while owned and not device.inherited:
        destroy, handle, token = owned.pop()
        destroy(device.handle, handle, vk.ffi.NULL)
        device.live_objects.discard(token)
