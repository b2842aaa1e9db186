"""An uncompressed ZIP whose entries are aligned, and are read where they lie.

zipfile reads and writes the headers and the directory. The data goes past it, since it would copy every byte and sum
them on one core.
"""

import struct
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from typing import BinaryIO

PAGE_BYTES = 4096
LARGE_BYTES = 16 * PAGE_BYTES  # an entry of this size starts on a page, and a smaller one on a cache line
LINE_BYTES = 64

_LOCAL_HEADER = struct.Struct("<26xHH")  # it ends with the lengths of the name and of the extra fields
_PADDING = struct.Struct("<HHH")  # Android's extra field: its id, its length, the alignment, and then zeros
_PADDING_ID = 0xD935


@dataclass(frozen=True)
class Entry:
    name: str
    data: memoryview
    checksum: int  # CRC-32


class _Counting:
    """A file that knows how much it was given, as a pipe does not."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._written, self.flush = file, 0, file.flush

    def write(self, data: bytes | memoryview) -> int:
        self._written += len(data)
        return self._file.write(data)

    def tell(self) -> int:
        return self._written

    def close(self) -> None:
        pass


def write_entries(entries: Iterable[Entry], file: BinaryIO) -> None:
    counting, infos = _Counting(file), []
    for entry in entries:
        infos.append(info := zipfile.ZipInfo(entry.name))
        info.create_system, info.external_attr = 3, 0o644 << 16  # fixed like its date: equal entries give equal bytes
        info.CRC, info.header_offset = entry.checksum, counting.tell()
        info.file_size = info.compress_size = entry.data.nbytes
        counting.write(_padded_header(info))
        counting.write(entry.data)
    with zipfile.ZipFile(counting, "w") as directory:
        directory.filelist = infos


def _padded_header(info: zipfile.ZipInfo) -> bytes:
    alignment = PAGE_BYTES if info.file_size >= LARGE_BYTES else LINE_BYTES
    zeros = -(info.header_offset + len(info.FileHeader()) + _PADDING.size) % alignment
    info.extra = _PADDING.pack(_PADDING_ID, 2 + zeros, alignment) + bytes(zeros)
    header = info.FileHeader()
    info.extra = b""  # the directory needs no padding
    return header


def read_entries(file: BinaryIO, contents: memoryview) -> dict[str, Entry]:
    """Views of `contents`, which are the file's bytes. They need not be aligned, and their checksums are not tested."""
    with zipfile.ZipFile(file) as archive:
        infos = archive.infolist()
    # Together these keep a small file from unpacking into something large.
    if any(info.compress_type or info.compress_size != info.file_size for info in infos):
        raise ValueError("its entries must be uncompressed")
    if sum(info.file_size for info in infos) > len(contents):
        raise ValueError("its entries are larger than the file")
    return {info.filename: Entry(info.filename, _data_of(info, contents), info.CRC) for info in infos}


def _data_of(info: zipfile.ZipInfo, contents: memoryview) -> memoryview:
    start: int = info.header_offset + _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack_from(contents, info.header_offset))
    if info.header_offset < 0 or start + info.file_size > len(contents):
        raise ValueError(f"its entry {info.filename[:80]!r} lies outside the file")
    return contents[start : start + info.file_size]
