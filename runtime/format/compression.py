"""Compressed entries. Each is an XZ stream, and can unpack to only so many times its size."""

import lzma

MAX_RATIO = 256
_WINDOW_BYTES = 8 << 20  # holds the GLSL of the variant before
_MOST_DECODER_BYTES = 2 * _WINDOW_BYTES


def compress(data: bytes, in_words: bool = False) -> bytes:
    """At a quick level: higher ones take five times as long to save a tenth."""
    window = min(max(len(data), 4096), _WINDOW_BYTES)
    contexts = {"lc": 0, "lp": 2} if in_words else {}
    filters = [{"id": lzma.FILTER_LZMA2, "preset": 1, "dict_size": window, **contexts}]
    stream = lzma.compress(data, check=lzma.CHECK_NONE, filters=filters)  # its entry has a checksum
    return stream.ljust(-(-len(data) // (4 * MAX_RATIO)) * 4, b"\0")  # XZ allows such padding, in fours


def decompress(entry: bytes) -> bytes:
    """Raises ValueError for a damaged one."""
    decoder, most = lzma.LZMADecompressor(lzma.FORMAT_XZ, _MOST_DECODER_BYTES), MAX_RATIO * len(entry)
    try:
        data = decoder.decompress(entry, most + 1)
    except lzma.LZMAError as error:
        raise ValueError(f"a compressed entry cannot be unpacked: {error}") from error
    if len(data) > most:
        raise ValueError(f"a compressed entry is over {MAX_RATIO} times as large unpacked")
    if not decoder.eof:
        raise ValueError("a compressed entry is cut short")
    return data
