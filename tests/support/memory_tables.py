"""Other devices' memory, and a driver that behaves as if it had it."""

from collections import defaultdict
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from vkplan.runtime import vk
from vkplan.runtime.memory_types import CACHED, COHERENT, VISIBLE, Heap, MemoryTable, MemoryType

MIB, GIB = 1 << 20, 1 << 30


def table(heaps, types, integrated=False, atom=64):
    """A heap is (bytes, whether it is the device's), and a type (flags, heap), as vulkaninfo prints them."""
    return MemoryTable(tuple(Heap(*h) for h in heaps), tuple(MemoryType(*t) for t in types), integrated, atom)


def _one_heap(*flags):
    return table([(4 * GIB, True)], [(each, 0) for each in flags], integrated=True)


_SMALL_WINDOW = [(8 * GIB, True), (16 * GIB, False), (246 * MIB, True)]
# The flags are those of the drivers' source, or of their users' logs. The sizes are typical.
TABLES = {
    "nvidia": table(_SMALL_WINDOW, [(0x0, 1), (0x1, 0), (0x6, 1), (0xE, 1), (0x7, 2)]),
    "nvidia, all mappable": table(_SMALL_WINDOW[:2], [(0x0, 1), (0x1, 0), (0x6, 1), (0xE, 1), (0x7, 0)]),
    "amd": table(_SMALL_WINDOW, [(0x1, 0), (0x6, 1), (0x7, 2), (0xE, 1), (0xC1, 0), (0xC6, 1), (0xC7, 2), (0xCE, 1)]),
    "amd integrated": table(
        [(256 * MIB, True), (8 * GIB, False), (256 * MIB, True)],
        [(0x1, 0), (0x6, 1), (0x7, 2), (0xE, 1), (0xC1, 0), (0xC6, 1), (0xC7, 2), (0xCE, 1)],
        integrated=True,
    ),
    "intel arc": table(_SMALL_WINDOW[:2], [(0x1, 0), (0xE, 1), (0x7, 0)]),
    "intel integrated": _one_heap(0x1, 0x7, 0xF),
    "apple": _one_heap(0x1, 0xF, 0xB),
    "adreno": _one_heap(0x7, 0xF, 0xB, 0x11),
    "mali": _one_heap(0x7, 0xB, 0x11),
    "videocore": _one_heap(0x7),
}

_FEW_WORDS = 1024  # control words, which the host may read from any memory


@dataclass
class _Allocation:
    flags: int
    heap: int
    nbytes: int
    real: np.ndarray | None = None  # what the device sees
    shadow: np.ndarray | None = None  # what the host sees
    clean: np.ndarray | None = None  # the shadow when it was last in step


class Simulation:
    """Stands between the runtime and Vulkan, offering a table's types on top of the real device's.

    Where memory is not coherent the host gets a cache, which writes back whole atoms and does so at the worst moment.
    Where it is not cached, the host reads nothing that the device wrote. Either fault then shows as a wrong answer.
    """

    def __init__(self, monkeypatch, device, offered):
        self._lib, self._real, self._table = vk.lib, device.memory, offered
        self._allowed = 0  # real types, for the buffer or image that was last asked about
        self._allocations = {}
        self.free_bytes = {}  # by heap, as if other programs held the rest
        self.copied_bytes = 0
        self.atoms = []  # the offset and size of each flush and invalidation
        monkeypatch.setattr(device, "memory", offered)
        monkeypatch.setattr(device, "allocations", defaultdict(dict))  # other tests' are not in these heaps
        monkeypatch.setattr(vk, "lib", self)
        for name in ("vkGetBufferMemoryRequirements", "vkGetImageMemoryRequirements"):
            monkeypatch.setattr(vk, name, self._allowing_any_type(getattr(vk, name)))

    def __getattr__(self, name):
        return getattr(self._lib, name)

    def held(self, heap):
        return sum(each.nbytes for each in self._allocations.values() if each.heap == heap)

    def _allowing_any_type(self, function):
        def needs(*arguments):
            real = function(*arguments)
            self._allowed = real.memoryTypeBits
            return SimpleNamespace(size=real.size, memoryTypeBits=-1)

        return needs

    def vkAllocateMemory(self, device, info, callbacks, memory):
        kind, nbytes = self._table.types[info.memoryTypeIndex], info.allocationSize
        assert nbytes <= self._table.heaps[kind.heap].nbytes
        if self.held(kind.heap) + nbytes > self.free_bytes.get(kind.heap, 1 << 62):
            return vk.VK_ERROR_OUT_OF_DEVICE_MEMORY
        places = ("control", "device") if kind.flags & VISIBLE else ("device",)
        (_, info.memoryTypeIndex), *_ = self._real.choices(places, nbytes, self._allowed, [0] * len(self._real.heaps))
        result = self._lib.vkAllocateMemory(device, info, callbacks, memory)
        self._allocations[memory[0]] = _Allocation(kind.flags, kind.heap, nbytes)
        return result

    def vkFreeMemory(self, device, memory, callbacks):
        self._allocations.pop(memory, None)
        self._lib.vkFreeMemory(device, memory, callbacks)

    def vkMapMemory(self, device, memory, offset, nbytes, flags, pointer):
        allocation = self._allocations[memory]
        assert allocation.flags & VISIBLE and (offset, nbytes) == (0, allocation.nbytes)
        result = self._lib.vkMapMemory(device, memory, offset, nbytes, flags, pointer)
        if not allocation.flags & COHERENT or (not allocation.flags & CACHED and nbytes > _FEW_WORDS):
            allocation.real = np.frombuffer(vk.ffi.buffer(pointer[0], nbytes), np.uint8)
            allocation.real[:] = 0xA5
            allocation.shadow, allocation.clean = allocation.real.copy(), allocation.real.copy()
            pointer[0] = vk.ffi.cast("void*", allocation.shadow.ctypes.data)
        return result

    def vkFlushMappedMemoryRanges(self, device, count, ranges):
        self._write_back(*self._checked(ranges))
        return self._lib.vkFlushMappedMemoryRanges(device, count, ranges)

    def vkInvalidateMappedMemoryRanges(self, device, count, ranges):
        allocation, part = self._checked(ranges)
        self._write_back(allocation, part)
        allocation.shadow[part] = allocation.clean[part] = allocation.real[part]
        return self._lib.vkInvalidateMappedMemoryRanges(device, count, ranges)

    def vkQueueSubmit(self, *arguments):
        for allocation in list(self._allocations.values()):
            if allocation.shadow is not None and allocation.flags & COHERENT:
                self._write_back(allocation, slice(None), atom=1)
        return self._lib.vkQueueSubmit(*arguments)

    def vkCmdCopyBuffer(self, commands, source, destination, count, regions):
        self.copied_bytes += sum(nbytes for *_, nbytes in regions)
        self._lib.vkCmdCopyBuffer(commands, source, destination, count, regions)

    def _checked(self, ranges):
        ((_, _, memory, offset, nbytes),) = ranges
        allocation, atom, end = self._allocations[memory], self._table.atom_bytes, offset + nbytes
        assert not allocation.flags & COHERENT and nbytes > 0 and end <= allocation.nbytes
        assert offset % atom == 0 and (end % atom == 0 or end == allocation.nbytes)
        self.atoms.append((offset, nbytes))
        return allocation, slice(offset, end)

    def _write_back(self, allocation, part, atom=None):
        real, shadow, clean = allocation.real[part], allocation.shadow[part], allocation.clean[part]
        dirty = shadow != clean
        if (atom := atom or self._table.atom_bytes) > 1:
            dirty = np.logical_or.reduceat(dirty, np.arange(0, dirty.size, atom)).repeat(atom)[: dirty.size]
        real[dirty] = clean[dirty] = shadow[dirty]
