"""Putting a plan's constants on the device."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from vkplan.runtime import vk
from vkplan.runtime.commands import Batch, Commands
from vkplan.runtime.device import Device, Scope
from vkplan.runtime.format.records import ALIGNMENT, Image
from vkplan.runtime.mapping import bytes_of, pieces
from vkplan.runtime.memory import Array, Buffer, Texture
from vkplan.runtime.rounding import round_up

STAGING_BYTES = 16 << 20  # holds a row of the widest image


def gaps(ranges: Iterable[tuple[int, int]], end: int) -> Iterator[tuple[int, int]]:
    """What lies before `end` and in none of the ranges. Each is an offset and a length."""
    start = 0
    for offset, nbytes in [*sorted(ranges), (end, 0)]:
        if start < offset:
            yield start, offset - start
        start = max(start, offset + nbytes)


@contextmanager
def uploading(device: Device) -> Iterator["Uploader"]:
    """Everything given to the uploader is on the device when the block ends."""
    with Scope(device) as scope:
        uploader = Uploader(scope)
        yield uploader
        uploader.flush()


class Uploader:
    """Writes mapped buffers in place, and streams other data of any size through one small staging buffer."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._batch = Batch(scope)
        self._commands = Commands(self._batch)
        self._recording = False
        self._staging: Buffer | None = None
        self._used = 0

    def zero(self, buffer: Buffer, written_later: Iterable[tuple[int, int]]) -> None:
        if buffer.mapped.size:
            for offset, nbytes in gaps(written_later, buffer.nbytes):
                self.write(buffer, offset, np.broadcast_to(np.uint8(0), nbytes))
        else:
            self._record().fill(buffer, 0, buffer.nbytes // 4 * 4, 0)
            self._record().barrier()

    def write(self, buffer: Buffer, offset: int, data: Array) -> None:
        for start, part in pieces(data, STAGING_BYTES):
            if buffer.mapped.size:
                buffer.write(offset + start, part)
            else:
                staging, staged_at = self._stage(part)
                self._record().copy(staging, staged_at, buffer, offset + start, part.size)

    def initialise(self, texture: Texture, image: Image) -> None:
        """Give an image the layout that it keeps, and its data if it has any."""
        self._record().make_general(texture.handle)
        if image.data is None:
            return
        rows = bytes_of(image.data).reshape(image.height, -1)
        for top, part in pieces(rows, STAGING_BYTES // rows.shape[1]):
            staging, staged_at = self._stage(part.ravel())
            region = vk.VkBufferImageCopy(
                bufferOffset=staged_at,
                imageSubresource=[vk.VK_IMAGE_ASPECT_COLOR_BIT, 0, 0, 1],
                imageOffset=[0, top, 0],
                imageExtent=[image.width, len(part), 1],
            )
            layout = vk.VK_IMAGE_LAYOUT_GENERAL
            vk.vkCmdCopyBufferToImage(self._record().handle, staging.handle, texture.handle, layout, 1, [region])

    def flush(self) -> None:
        if self._recording:
            self._commands.end()
            self._batch.add(self._commands)
            self._batch.flush()
        self._recording, self._used = False, 0

    def _record(self) -> Commands:
        if not self._recording:
            self._commands.begin()
            self._recording = True
        return self._commands

    def _stage(self, data: Array) -> tuple[Buffer, int]:
        if self._staging is None or self._used + data.size > self._staging.nbytes:
            self.flush()
            # Pinning memory is slow, so the buffer grows only as far as the data shows a need.
            wanted = min(STAGING_BYTES, 8 * max(data.size, self._staging.nbytes if self._staging else 8192))
            if self._staging is None or self._staging.nbytes < wanted:
                self._staging = Buffer(self._scope, wanted, "host")
        start = self._used
        self._staging.write(start, data)
        self._used += round_up(data.size, ALIGNMENT)
        return self._staging, start
