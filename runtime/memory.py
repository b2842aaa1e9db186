"""Buffers and images, and the choice of memory for them."""

from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from vkplan.runtime import vk
from vkplan.runtime.device import Scope
from vkplan.runtime.format.records import Image

Array: TypeAlias = NDArray[Any]

# "device": only the device uses it. "host": cached, so the host can read it. "upload": on the device, and mapped if
# there is room in the part that the host can write. The host must never read that: it is a thousand times slower.
Place: TypeAlias = Literal["device", "host", "upload"]

UPLOAD_HEAP_SHARE = 1 / 4  # the most that one buffer takes of the mappable device memory, often just 256 MiB

_LOCAL, _VISIBLE, _COHERENT, _CACHED = 1, 2, 4, 8  # VkMemoryPropertyFlagBits
_MAPPED = _VISIBLE | _COHERENT
_ORDINARY = _LOCAL | _MAPPED | _CACHED
# The properties that a memory type must have, and must not have, in order of preference.
_PREFERENCES: dict[Place, list[tuple[int, int]]] = {
    "device": [(_LOCAL, _VISIBLE), (_LOCAL, 0)],
    "host": [(_MAPPED | _CACHED, 0), (_MAPPED, _LOCAL), (_MAPPED, 0)],
    "upload": [(_LOCAL | _MAPPED, 0)],
}


def _allocate(scope: Scope, needs: vk.Struct, place: Place) -> vk.Handle | None:
    """Return None if there is no room for an "upload", which can go elsewhere. Other failures raise."""
    device = scope.device
    offer = device.adapter.memory
    candidates = [
        index
        for wanted, unwanted in _PREFERENCES[place]
        for index in range(offer.memoryTypeCount)
        if needs.memoryTypeBits >> index & 1
        and offer.memoryTypes[index].propertyFlags & (wanted | unwanted | ~_ORDINARY) == wanted
    ]
    result = vk.VK_ERROR_OUT_OF_DEVICE_MEMORY
    for index in dict.fromkeys(candidates):
        room = offer.memoryHeaps[offer.memoryTypes[index].heapIndex].size
        if needs.size > room * (UPLOAD_HEAP_SHARE if place == "upload" else 1):
            continue
        info = vk.VkMemoryAllocateInfo(allocationSize=needs.size, memoryTypeIndex=index)
        memory = vk.ffi.new("VkDeviceMemory*")
        result = vk.lib.vkAllocateMemory(device.handle, vk.ffi.addressof(info), vk.ffi.NULL, memory)
        if result == vk.VK_SUCCESS:
            return scope.own(memory[0], vk.lib.vkFreeMemory)
    if place != "upload":
        device.check(result, f"allocating {needs.size / 2**20:,.1f} MiB")
    return None


class Buffer:
    """A buffer with memory of its own. `mapped` is its bytes, or is empty if the host cannot reach them."""

    def __init__(self, scope: Scope, nbytes: int, place: Place, fallback: Place = "device") -> None:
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
        self.handle = scope.create("Buffer", vk.VkBufferCreateInfo(size=self.nbytes, usage=usage))
        needs = vk.vkGetBufferMemoryRequirements(device.handle, self.handle)
        memory = _allocate(scope, needs, place)
        self.place = place if memory else fallback
        memory = memory or _allocate(scope, needs, fallback)
        device.check(vk.lib.vkBindBufferMemory(device.handle, self.handle, memory, 0), "binding memory")
        self.mapped: Array = np.empty(0, np.uint8)
        if self.place != "device":
            pointer = vk.ffi.new("void**")
            device.check(vk.lib.vkMapMemory(device.handle, memory, 0, self.nbytes, 0, pointer), "mapping memory")
            self.mapped = np.frombuffer(vk.ffi.buffer(pointer[0], self.nbytes), np.uint8)


class Texture:
    """One of a plan's images, on the device."""

    def __init__(self, scope: Scope, image: Image) -> None:
        device = scope.device
        texel_format = {
            "rgba32f": vk.VK_FORMAT_R32G32B32A32_SFLOAT,
            "rgba16f": vk.VK_FORMAT_R16G16B16A16_SFLOAT,
            "r32f": vk.VK_FORMAT_R32_SFLOAT,
        }[image.format]
        # Drivers can lay an image out better if no shader writes it.
        written = vk.VK_IMAGE_USAGE_STORAGE_BIT if image.data is None else 0
        info = vk.VkImageCreateInfo(
            imageType=vk.VK_IMAGE_TYPE_2D,
            format=texel_format,
            extent=[image.width, image.height, 1],
            mipLevels=1,
            arrayLayers=1,
            samples=vk.VK_SAMPLE_COUNT_1_BIT,
            usage=vk.VK_IMAGE_USAGE_SAMPLED_BIT | vk.VK_IMAGE_USAGE_TRANSFER_DST_BIT | written,
        )
        self.constant = image.data is not None
        self.handle = scope.create("Image", info)
        memory = _allocate(scope, vk.vkGetImageMemoryRequirements(device.handle, self.handle), "device")
        device.check(vk.lib.vkBindImageMemory(device.handle, self.handle, memory, 0), "binding memory")
        self.whole = vk.VkImageSubresourceRange(vk.VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1)
        view = vk.VkImageViewCreateInfo(
            image=self.handle, viewType=vk.VK_IMAGE_VIEW_TYPE_2D, format=texel_format, subresourceRange=self.whole
        )
        self.view = scope.create("ImageView", view)
