"""The device's copy of a box of one tensor into a larger one, which spares the host a pass over the whole.

A buffer copy costs a GPU microseconds for each row. A copy from an image has a pitch, so short rows go through one.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

from vkplan.runtime import vk
from vkplan.runtime.commands import Batch, Commands
from vkplan.runtime.device import Scope
from vkplan.runtime.memory import Buffer, new_image
from vkplan.runtime.tensors import Lease

MAX_PITCH_BYTES = 256 << 10  # Vulkan allows 2 GiB, but this is all that some GPUs' surfaces can have
_TEXELS = {1: "R8", 2: "R16", 4: "R32", 8: "R32G32", 16: "R32G32B32A32"}


class Box(NamedTuple):
    """A part of a dense tensor that lies `start` bytes into a lease."""

    lease: Lease
    start: int
    shape: tuple[int, ...]
    part: Sequence[slice]

    @property
    def strides(self) -> list[int]:
        return [prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]

    @property
    def first(self) -> int:
        return sum(each.start * stride for each, stride in zip(self.part, self.strides, strict=True))


class _Axis(NamedTuple):
    """In elements."""

    length: int
    source_stride: int
    target_stride: int


def _axes(source: Box, target: Box) -> list[_Axis]:
    """Two or more, the last dense. Neighbours that lie together in both tensors are made one."""
    axes = [_Axis(1, 1, 1)]
    for part, *strides in reversed(list(zip(source.part, source.strides, target.strides, strict=True))):
        length, inner = part.stop - part.start, axes[0]
        if strides == [inner.length * inner.source_stride, inner.length * inner.target_stride]:
            axes[0] = inner._replace(length=length * inner.length)
        elif length != 1:
            axes.insert(0, _Axis(length, *strides))
    return axes if len(axes) > 1 else [_Axis(1, 0, 0), *axes]


def _offsets(axes: Sequence[_Axis], source: Box, target: Box, itemsize: int) -> Iterator[tuple[int, int]]:
    """In bytes, in both buffers, at each place along these axes."""
    firsts = source.first, target.first
    for place in product(*(range(axis.length) for axis in axes)):
        read = firsts[0] + sum(at * axis.source_stride for at, axis in zip(place, axes, strict=True))
        written = firsts[1] + sum(at * axis.target_stride for at, axis in zip(place, axes, strict=True))
        yield source.start + read * itemsize, target.start + written * itemsize


class Placer:
    """One list of copies runs while the caller goes on. Its sources must be finished, and its targets coherent."""

    def __init__(self, scope: Scope) -> None:
        self._scope, self._batch = scope, Batch(scope, aside=True)
        self._commands, self._submitted = Commands(self._batch), Commands(self._batch)
        self._relays: dict[tuple[int, int, int], vk.Handle] = {}  # by item size, width and height
        self._held: Sequence[object] = ()  # what the device is using

    def start(self, copies: Sequence[tuple[Box, Box, int]]) -> None:
        """Each is a source, a target and the size of an item. They are recorded while the last ones run."""
        self._commands.begin()
        for source, target, itemsize in copies:
            *planes, rows, row = _axes(source, target)
            if rows.length > 1 and rows.target_stride * itemsize <= MAX_PITCH_BYTES:
                self._through_image(source, target, itemsize, planes, rows, row.length)
                continue
            for read, written in _offsets([*planes, rows], source, target, itemsize):
                self._commands.copy(source.lease.buffer, read, target.lease.buffer, written, row.length * itemsize)
        self._commands.end()
        self.finish()
        self._held, self._commands, self._submitted = copies, self._submitted, self._commands
        self._batch.add(self._submitted)
        self._batch.submit()

    def finish(self) -> None:
        self._batch.wait()
        self._held = ()

    def _through_image(
        self, source: Box, target: Box, itemsize: int, planes: list[_Axis], rows: _Axis, width: int
    ) -> None:
        # The image suits the whole source, so that one serves every tile, whatever is cut from it.
        most = self._scope.device.target.max_image_extent
        extent = min(rows.source_stride, most), min(prod(source.shape) // rows.source_stride, most)
        image, top = self._relay(itemsize, *extent), 0
        loads: list[vk.Struct] = []
        stores: list[vk.Struct] = []
        corners = product(range(0, rows.length, extent[1]), range(0, width, extent[0]))
        for (read, written), (y, x) in product(_offsets(planes, source, target, itemsize), corners):
            size = min(width - x, extent[0]), min(rows.length - y, extent[1])
            if top + size[1] > extent[1]:
                self._relay_regions(source.lease.buffer, loads, image, target.lease.buffer, stores)
                loads, stores, top = [], [], 0
            loads.append(_region(read + (y * rows.source_stride + x) * itemsize, rows.source_stride, top, *size))
            stores.append(_region(written + (y * rows.target_stride + x) * itemsize, rows.target_stride, top, *size))
            top += size[1]
        self._relay_regions(source.lease.buffer, loads, image, target.lease.buffer, stores)

    def _relay(self, itemsize: int, width: int, height: int) -> vk.Handle:
        if (key := (itemsize, width, height)) not in self._relays:
            usage = vk.VK_IMAGE_USAGE_TRANSFER_SRC_BIT | vk.VK_IMAGE_USAGE_TRANSFER_DST_BIT
            texels = getattr(vk, f"VK_FORMAT_{_TEXELS[itemsize]}_UINT")
            self._relays[key], _ = new_image(self._scope, texels, width, height, usage)
            self._commands.make_general(self._relays[key])
        return self._relays[key]

    def _relay_regions(
        self, source: Buffer, loads: list[vk.Struct], image: vk.Handle, target: Buffer, stores: list[vk.Struct]
    ) -> None:
        commands, layout = self._commands, vk.VK_IMAGE_LAYOUT_GENERAL
        vk.vkCmdCopyBufferToImage(commands.handle, source.handle, image, layout, len(loads), loads)
        commands.barrier()
        vk.vkCmdCopyImageToBuffer(commands.handle, image, layout, target.handle, len(stores), stores)
        commands.barrier()


def _region(offset: int, pitch: int, top: int, width: int, height: int) -> vk.Struct:
    return vk.VkBufferImageCopy(
        bufferOffset=offset,
        bufferRowLength=pitch,
        imageSubresource=[vk.VK_IMAGE_ASPECT_COLOR_BIT, 0, 0, 1],
        imageOffset=[0, top, 0],
        imageExtent=[width, height, 1],
    )
