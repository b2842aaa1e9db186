"""The weights file: a head that names the export, and then each distinct run of bytes, shaders included."""

import hashlib
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import numpy as np

from vkplan.runtime.format.duplicates import Numbering, flat_view
from vkplan.runtime.mapping import bytes_of, pieces
from vkplan.runtime.memory import Array
from vkplan.runtime.rounding import round_up

_MAGIC = b"vkplan weights "
_ALIGNMENT = 64  # of each piece, and the length of the head
_PART_BYTES = 1 << 20


class Piece(NamedTuple):
    offset: int
    nbytes: int


class Checksum(NamedTuple):
    """As project/src/weights.c defines it."""

    total: int = 0
    weighted_total: int = 0

    def followed_by(self, words: Array) -> "Checksum":
        running = np.cumsum(words, dtype=np.uint64)
        weighted = self.weighted_total + self.total * len(words) + int(running.sum())
        return Checksum((self.total + int(running[-1])) % (1 << 64), weighted % (1 << 64))


class Weights:
    def __init__(self) -> None:
        self.nbytes = _ALIGNMENT
        self._number_of = Numbering()
        self._stored: list[tuple[Piece, memoryview]] = []

    def add(self, data: bytes | memoryview | None) -> Piece:
        if data is None or not (view := flat_view(data)):
            return Piece(0, 0)
        if (number := self._number_of(view)) == len(self._stored):
            self._stored.append((Piece(self.nbytes, len(view)), view))
            self.nbytes += round_up(len(view), _ALIGNMENT)
        return self._stored[number][0]

    def identity(self, code: str) -> str:
        """Tells these weights, with the code that reads them, from any others."""
        digest = hashlib.sha256(code.encode())
        for part in self._parts(""):
            digest.update(part.data)
        return digest.hexdigest()[:32]

    def write(self, file: BinaryIO, identity: str) -> Checksum:
        checksum = Checksum()
        for part in self._parts(identity):
            file.write(part.data)
            checksum = checksum.followed_by(part.view("<u4"))
        return checksum

    def _parts(self, identity: str) -> Iterator[Array]:
        for data in (memoryview(_MAGIC + identity.encode()), *(view for _, view in self._stored)):
            for _, part in pieces(bytes_of(data), _PART_BYTES):
                yield np.pad(part, (0, extra)) if (extra := -len(part) % _ALIGNMENT) else part
