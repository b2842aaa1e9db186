"""Buffers and images, and their memory."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from vkplan.runtime import advice, vk
from vkplan.runtime.copying import copy_flat
from vkplan.runtime.device import Device, Scope
from vkplan.runtime.format.records import Image
from vkplan.runtime.memory_types import COHERENT, LOCAL, Place
from vkplan.runtime.rounding import round_up

Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True)
class Allocation:
    handle: vk.Handle
    nbytes: int
    place: Place
    flags: int

    @property
    def is_displaced(self) -> bool:
        """Whether it was meant for the device's memory, and is in the host's."""
        return self.place == "device" and not self.flags & LOCAL


def _allocate(scope: Scope, needs: vk.Struct, *places: Place) -> Allocation:
    device, table = scope.device, scope.device.memory
    used = [sum(device.allocations[heap].values()) for heap in range(len(table.heaps))]
    result, memory = vk.VK_ERROR_OUT_OF_DEVICE_MEMORY, vk.ffi.new("VkDeviceMemory*")
    for place, index in table.choices(places, needs.size, needs.memoryTypeBits, used):
        info = vk.VkMemoryAllocateInfo(allocationSize=needs.size, memoryTypeIndex=index)
        result = vk.lib.vkAllocateMemory(device.handle, vk.ffi.addressof(info), vk.ffi.NULL, memory)
        if result == vk.VK_SUCCESS:
            kind = table.types[index]
            _own(scope, memory[0], needs.size, device.allocations[kind.heap])
            return Allocation(memory[0], needs.size, place, kind.flags)
    raise device.failure(result, f"allocating {_size_text(needs.size)}")


def _own(scope: Scope, memory: vk.Handle, nbytes: int, heap: dict[object, int]) -> None:
    token = object()

    def free(*arguments: Any) -> None:
        del heap[token]
        vk.lib.vkFreeMemory(*arguments)

    heap[token] = nbytes
    scope.own(memory, free)


def warn_if_displaced(device: Device, contents: Mapping[str, Iterable[Allocation]], can_halve: bool = False) -> bool:
    """Say how much of each kind of content is in the host's memory for lack of room. Return whether it warned."""
    if device.memory.is_unified:  # the same chips, at much the same speed
        return False
    totals = {name: sum(each.nbytes for each in held if each.is_displaced) for name, held in contents.items()}
    if moved := [f"{_size_text(nbytes)} of {name}" for name, nbytes in totals.items() if nbytes]:
        problem = f"{device.target.name} has no room for {' and '.join(moved)}, so it uses host memory"
        logging.getLogger("vkplan").warning(advice.for_lack_of_memory(f"{problem}, which can be far slower", can_halve))
    return bool(moved)


def _size_text(nbytes: int) -> str:
    return f"{nbytes / 2**20:,.1f} MiB"


class Buffer:
    """A buffer with memory of its own, in the first of the places that has room.

    `mapped` is its bytes, or is empty if the host cannot reach them. Unless it `is_coherent`, the host must `flush` a
    range before the device reads or writes it, and `invalidate` it before reading what the device wrote.
    """

    def __init__(self, scope: Scope, nbytes: int, *places: Place, any_queue: bool = False) -> None:
        device = scope.device
        usage = (
            vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT
            | vk.VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT
            | vk.VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT
            | vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT
            | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
        )
        self.scope = scope
        self.nbytes = max(nbytes, 16)
        families = device.families if any_queue and len(device.families) > 1 else None
        mode = vk.VK_SHARING_MODE_CONCURRENT if families else vk.VK_SHARING_MODE_EXCLUSIVE
        info = vk.VkBufferCreateInfo(size=self.nbytes, usage=usage, sharingMode=mode, pQueueFamilyIndices=families)
        self.handle = scope.create("Buffer", info)
        self.memory = memory = _allocate(scope, vk.vkGetBufferMemoryRequirements(device.handle, self.handle), *places)
        self.place = memory.place
        self.is_readable = self.place not in ("device", "upload")
        self.is_coherent = self.place == "device" or bool(memory.flags & COHERENT)
        device.check(vk.lib.vkBindBufferMemory(device.handle, self.handle, memory.handle, 0), "binding memory")
        self.mapped: Array = np.empty(0, np.uint8)
        if self.place != "device":
            pointer = vk.ffi.new("void**")
            result = vk.lib.vkMapMemory(device.handle, memory.handle, 0, memory.nbytes, 0, pointer)
            device.check(result, "mapping memory")
            self.mapped = np.frombuffer(vk.ffi.buffer(pointer[0], self.nbytes), np.uint8)

    def write(self, start: int, data: Array) -> None:
        """Put bytes where the device will see them."""
        copy_flat(self.mapped[start : start + data.size], data)
        self.flush(start, data.size)

    def flush(self, start: int, nbytes: int) -> None:
        if nbytes and not self.is_coherent:
            self._maintain(vk.lib.vkFlushMappedMemoryRanges, start, start + nbytes)

    def invalidate(self, start: int, nbytes: int) -> None:
        if nbytes and not self.is_coherent:
            self._maintain(vk.lib.vkInvalidateMappedMemoryRanges, start, start + nbytes)

    def _maintain(self, function: Any, start: int, end: int) -> None:
        device = self.scope.device
        atom = device.memory.atom_bytes
        start, end = start // atom * atom, min(round_up(end, atom), self.memory.nbytes)
        atoms = [vk.VK_STRUCTURE_TYPE_MAPPED_MEMORY_RANGE, vk.ffi.NULL, self.memory.handle, start, end - start]
        device.check(function(device.handle, 1, [atoms]), "keeping the host's cache in step")


def new_image(scope: Scope, texel_format: int, width: int, height: int, usage: int) -> tuple[vk.Handle, Allocation]:
    device = scope.device
    info = vk.VkImageCreateInfo(
        imageType=vk.VK_IMAGE_TYPE_2D,
        format=texel_format,
        extent=[width, height, 1],
        mipLevels=1,
        arrayLayers=1,
        samples=vk.VK_SAMPLE_COUNT_1_BIT,
        usage=usage,
    )
    handle = scope.create("Image", info)
    memory = _allocate(scope, vk.vkGetImageMemoryRequirements(device.handle, handle), "device")
    device.check(vk.lib.vkBindImageMemory(device.handle, handle, memory.handle, 0), "binding memory")
    return handle, memory


def whole_image() -> vk.Struct:
    return vk.VkImageSubresourceRange(vk.VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1)


class Texture:
    """One of a plan's images, on the device."""

    def __init__(self, scope: Scope, image: Image) -> None:
        texel_format = {
            "rgba32f": vk.VK_FORMAT_R32G32B32A32_SFLOAT,
            "rgba16f": vk.VK_FORMAT_R16G16B16A16_SFLOAT,
            "r32f": vk.VK_FORMAT_R32_SFLOAT,
        }[image.format]
        # Drivers can lay an image out better if no shader writes it.
        written = vk.VK_IMAGE_USAGE_STORAGE_BIT if image.data is None else 0
        usage = vk.VK_IMAGE_USAGE_SAMPLED_BIT | vk.VK_IMAGE_USAGE_TRANSFER_DST_BIT | written
        self.constant = image.data is not None
        self.handle, self.memory = new_image(scope, texel_format, image.width, image.height, usage)
        self.whole = whole_image()
        view = vk.VkImageViewCreateInfo(
            image=self.handle, viewType=vk.VK_IMAGE_VIEW_TYPE_2D, format=texel_format, subresourceRange=self.whole
        )
        self.view = scope.create("ImageView", view)
