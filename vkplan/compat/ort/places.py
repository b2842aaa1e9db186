"""How onnxruntime names devices and their memory. Whatever is not the CPU stands for the Vulkan device."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from vkplan.compat.ort.enums import (
    OrtAllocatorType,
    OrtDeviceMemoryType,
    OrtHardwareDeviceType,
    OrtMemoryInfoDeviceType,
    OrtMemType,
)
from vkplan.compat.ort.errors import misuse
from vkplan.compat.ort.providers import VULKAN
from vkplan.runtime.device import devices
from vkplan.runtime.format.target import Target
from vkplan.version import __version__

HOST, DEVICE = "cpu", "vulkan"
_NAMES = (HOST, DEVICE, "gpu", "cuda", "dml", "webgpu", "cann", "npu")


def place_named(device_type: object) -> str:
    if not isinstance(device_type, str) or device_type.lower() not in _NAMES:
        raise misuse(f"unsupported device type {device_type!r:.60}; choose from {', '.join(_NAMES)}")
    return device_type.lower()


@dataclass(frozen=True)
class OrtDevice:
    _place: str
    _id: int = 0
    _vendor: int = 0

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> OrtDevice:
        return OrtDevice(place_named(ort_device_name), device_id, max(int(vendor_id), 0))

    def device_id(self) -> int:
        return self._id

    def device_type(self) -> int:
        return int(OrtMemoryInfoDeviceType.CPU if self._place == HOST else OrtMemoryInfoDeviceType.GPU)

    def device_vendor_id(self) -> int:
        return self._vendor

    def device_mem_type(self) -> int:
        return int(OrtDeviceMemoryType.DEFAULT)


@dataclass
class OrtMemoryInfo:
    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType
    device_mem_type: OrtDeviceMemoryType = OrtDeviceMemoryType.DEFAULT
    device_vendor_id: int = 0
    _place: str = field(init=False, repr=False)

    def __post_init__(self) -> None:
        on_host = self.name.lower() == HOST or self.name.endswith("Pinned") or self.mem_type != OrtMemType.DEFAULT
        self._place = HOST if on_host else DEVICE

    @staticmethod
    def create_v2(
        name: str,
        device_type: OrtMemoryInfoDeviceType,
        vendor_id: int,
        device_id: int,
        memory_type: OrtDeviceMemoryType,
        alignment: int,
        allocator_type: OrtAllocatorType,
        /,
    ) -> OrtMemoryInfo:
        info = OrtMemoryInfo(name, allocator_type, device_id, OrtMemType.DEFAULT, memory_type, vendor_id)
        on_host = device_type == OrtMemoryInfoDeviceType.CPU or memory_type == OrtDeviceMemoryType.HOST_ACCESSIBLE
        info._place = HOST if on_host else DEVICE
        return info


class OrtArenaCfg:
    """Takes a dictionary, or the first four settings in order. None has an effect."""

    max_mem = 0
    arena_extend_strategy = -1
    initial_chunk_size_bytes = -1
    max_dead_bytes_per_chunk = -1
    initial_growth_chunk_size_bytes = -1
    max_power_of_two_extend_bytes = -1

    def __init__(self, first: Mapping[str, int] | int, /, *rest: int) -> None:
        names = ("max_mem", "arena_extend_strategy", "initial_chunk_size_bytes", "max_dead_bytes_per_chunk")
        vars(self).update(first if isinstance(first, Mapping) else zip(names, (first, *rest), strict=True))


class OrtSyncStream:
    """A run or a copy has ended when its call returns, so there is nothing to order."""

    def get_handle(self) -> int:
        return 0


@dataclass(frozen=True)
class OrtHardwareDevice:
    type: OrtHardwareDeviceType
    vendor_id: int
    vendor: str
    device_id: int
    metadata: dict[str, str]


@dataclass(frozen=True)
class OrtEpDevice:
    ep_name: str
    ep_vendor: str
    ep_metadata: dict[str, str]
    ep_options: dict[str, str]
    device: OrtHardwareDevice

    def memory_info(self, memory_type: OrtDeviceMemoryType, /) -> OrtMemoryInfo:
        kind, allocator = OrtMemoryInfoDeviceType.GPU, OrtAllocatorType.ORT_DEVICE_ALLOCATOR
        return OrtMemoryInfo.create_v2("Vulkan", kind, self.device.vendor_id, 0, memory_type, 0, allocator)

    def create_sync_stream(self) -> OrtSyncStream:
        return OrtSyncStream()


def ep_device(target: Target) -> OrtEpDevice:
    kind = OrtHardwareDeviceType.CPU if target.kind == "software" else OrtHardwareDeviceType.GPU
    hardware = OrtHardwareDevice(kind, target.vendor_id, target.driver, target.device_id, {"Description": target.name})
    return OrtEpDevice(VULKAN, "vkplan", {"version": __version__}, {}, hardware)


def get_ep_devices() -> list[OrtEpDevice]:
    return list(map(ep_device, devices()))
