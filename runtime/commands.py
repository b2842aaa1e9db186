"""Recording commands and submitting them.

Every command buffer ends with a full barrier. So any of them can follow any other, in this submit or a later one,
and the host can read what they wrote once the fence is signalled.
"""

from functools import cache
from time import perf_counter
from typing import TypeAlias
from weakref import ref

from vkplan.runtime import vk
from vkplan.runtime.device import Scope
from vkplan.runtime.durations import SUBMIT_SECONDS
from vkplan.runtime.memory import Buffer, whole_image

POLL_SECONDS = 0.03  # waking from a blocking wait can take 0.3 ms, which a longer run does not notice
_BLOCK_NANOSECONDS = 50_000_000  # Python sees Ctrl-C only between calls
_MAX_COMMAND_BUFFERS = 1024
_REMEMBERED_TRANSFERS = 4

Transfer: TypeAlias = tuple[Buffer, int, Buffer, int, int]  # source and offset, destination and offset, bytes


@cache
def _barrier_arguments(transfers: bool, last: bool) -> tuple[object, ...]:
    before = after = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT
    writes, reads = vk.VK_ACCESS_SHADER_WRITE_BIT, vk.VK_ACCESS_SHADER_READ_BIT
    if transfers:
        before = after = before | vk.VK_PIPELINE_STAGE_TRANSFER_BIT
        writes |= vk.VK_ACCESS_TRANSFER_WRITE_BIT
        reads |= vk.VK_ACCESS_TRANSFER_READ_BIT
    if last:
        after |= vk.VK_PIPELINE_STAGE_HOST_BIT
        reads |= vk.VK_ACCESS_HOST_READ_BIT
    null = vk.ffi.NULL
    memory = vk.ffi.new("VkMemoryBarrier*", [vk.VK_STRUCTURE_TYPE_MEMORY_BARRIER, null, writes, reads | writes])
    return before, after, 0, 1, memory, 0, null, 0, null


class Commands:
    """A command buffer that can be recorded again whenever it is not running."""

    def __init__(self, batch: "Batch", *, repeated: bool = False) -> None:
        self._device = batch.device
        info = vk.VkCommandBufferAllocateInfo(commandPool=batch.pool, commandBufferCount=1)
        handle = vk.ffi.new("VkCommandBuffer*")
        result = vk.lib.vkAllocateCommandBuffers(self._device.handle, vk.ffi.addressof(info), handle)
        self._device.check(result, "recording")
        self.handle = handle[0]
        flags = vk.VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT if repeated else 0
        self._begin = vk.ffi.new(
            "VkCommandBufferBeginInfo*", {"sType": vk.VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, "flags": flags}
        )
        self._is_open = False

    def begin(self) -> None:
        if self._is_open:  # an interrupt came before the end, and Vulkan cannot begin twice
            self._device.check(vk.lib.vkResetCommandBuffer(self.handle, 0), "recording")
        self._is_open = True
        self._device.check(vk.lib.vkBeginCommandBuffer(self.handle, self._begin), "recording")

    def barrier(self, *, transfers: bool = True) -> None:
        """Order shaders and, unless there are none to order, transfers."""
        vk.lib.vkCmdPipelineBarrier(self.handle, *_barrier_arguments(transfers, False))

    def make_general(self, image: vk.Handle) -> None:
        """Give a new image the layout that serves every use."""
        transition = vk.VkImageMemoryBarrier(
            dstAccessMask=vk.VK_ACCESS_MEMORY_READ_BIT | vk.VK_ACCESS_MEMORY_WRITE_BIT,
            newLayout=vk.VK_IMAGE_LAYOUT_GENERAL,
            srcQueueFamilyIndex=vk.VK_QUEUE_FAMILY_IGNORED,
            dstQueueFamilyIndex=vk.VK_QUEUE_FAMILY_IGNORED,
            image=image,
            subresourceRange=whole_image(),
        )
        stages = (vk.VK_PIPELINE_STAGE_TOP_OF_PIPE_BIT, vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT)
        vk.vkCmdPipelineBarrier(self.handle, *stages, 0, 0, None, 0, None, 1, [transition])

    def copy(self, source: Buffer, source_offset: int, destination: Buffer, offset: int, nbytes: int) -> None:
        vk.lib.vkCmdCopyBuffer(self.handle, source.handle, destination.handle, 1, [(source_offset, offset, nbytes)])

    def fill(self, buffer: Buffer, offset: int, nbytes: int, word: int) -> None:
        vk.lib.vkCmdFillBuffer(self.handle, buffer.handle, offset, nbytes, word & 0xFFFFFFFF)

    def end(self) -> None:
        vk.lib.vkCmdPipelineBarrier(self.handle, *_barrier_arguments(True, True))
        self._device.check(vk.lib.vkEndCommandBuffer(self.handle), "recording")
        self._is_open = False

    def record_transfers(self, transfers: list[Transfer]) -> "Commands":
        self.begin()
        for transfer in transfers:
            self.copy(*transfer)
        self.end()
        return self


class Transfers:
    """The commands for the last few lists of transfers, since a loop goes round the same few buffers."""

    def __init__(self, batch: "Batch") -> None:
        self._batch = batch
        self._recorded: dict[tuple[object, ...], Commands] = {}  # oldest first

    def add(self, transfers: list[Transfer]) -> None:
        """Append them to the batch. None of those added before may still be running."""
        key = tuple([(ref(source), start, ref(to), offset, nbytes) for source, start, to, offset, nbytes in transfers])
        recorded = self._recorded
        if (commands := recorded.pop(key, None)) is None:
            is_full = len(recorded) == _REMEMBERED_TRANSFERS
            commands = recorded.pop(next(iter(recorded))) if is_full else Commands(self._batch)
            commands.record_transfers(transfers)
        recorded[key] = commands
        self._batch.add(commands)


class Batch:
    """Gathers command buffers into as few submits as is safe, with one in flight at most. For one thread at a time."""

    def __init__(self, scope: Scope, *, aside: bool = False) -> None:
        """`aside` takes the device's second queue, if it has one. Only a fence then orders it with other work."""
        self.device = scope.device
        family, self._queue = self.device.families[-1 if aside else 0], self.device.queues[-1 if aside else 0]
        pool = vk.VkCommandPoolCreateInfo(
            flags=vk.VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT, queueFamilyIndex=family
        )
        self.pool = scope.create("CommandPool", pool)
        self._fence = scope.create("Fence", vk.VkFenceCreateInfo())
        self._fences = vk.ffi.new("VkFence[]", [self._fence])
        self._handles = vk.ffi.new("VkCommandBuffer[]", _MAX_COMMAND_BUFFERS)
        self._info = vk.ffi.new(
            "VkSubmitInfo*", {"sType": vk.VK_STRUCTURE_TYPE_SUBMIT_INFO, "pCommandBuffers": self._handles}
        )
        self._polls = self.device.target.kind != "software"  # there, polling would take a core from the work
        self._count = 0
        self._seconds = 0.0
        self._in_flight = False

    def add(self, commands: Commands, seconds: float = 0.0) -> None:
        """Append commands that are estimated to take this long."""
        if self._count == _MAX_COMMAND_BUFFERS or (
            seconds and self._seconds and self._seconds + seconds > SUBMIT_SECONDS
        ):
            self.flush()
        self._handles[self._count] = commands.handle
        self._count += 1
        self._seconds += seconds

    def submit(self) -> None:
        if not self._count:
            return
        device, lib = self.device, vk.lib
        self._info.commandBufferCount = self._count
        self._count, self._seconds = 0, 0.0
        with device.queue_lock:
            device.unfinished.add(self._fence)
            result = lib.vkResetFences(device.handle, 1, self._fences) or lib.vkQueueSubmit(
                self._queue, 1, self._info, self._fence
            )
            device.unfinished.add(self._fence)  # again: the garbage collector may have drained the queue in between
        if result:
            device.check(result, "submitting work")
        self._in_flight = True

    def wait(self) -> None:
        if not self._in_flight:
            return
        handle, fence, status = self.device.handle, self._fence, vk.lib.vkGetFenceStatus
        result = status(handle, fence)  # positive while the work is not done
        if self._polls:
            deadline = perf_counter() + POLL_SECONDS
            while result > 0 and perf_counter() < deadline:
                result = status(handle, fence)
        while result > 0:
            result = vk.lib.vkWaitForFences(handle, 1, self._fences, 1, _BLOCK_NANOSECONDS)
        if result:
            self.device.check(result, "running")
        self.device.unfinished.discard(fence)
        self._in_flight = False

    def flush(self) -> None:
        self.submit()
        self.wait()

    def abandon(self) -> None:
        """After a failure or an interrupt, forget what was gathered and let what was submitted end."""
        self.device.drain()
        self._count, self._seconds, self._in_flight = 0, 0.0, False
