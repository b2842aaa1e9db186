"""A grey picture reads the same however it was saved, or is refused with the cause."""

import struct
import zlib
from itertools import product

import numpy as np
import pytest
from PIL import Image

import vkplan
from vkplan.cli.files import pixels

RANDOM = np.random.default_rng(0)
FORMATS = {"u": 1, "i": 2, "f": 3}


def decode(path, channels):
    (picture,) = pixels.decode(path, channels)
    return picture.pixels


def levels(bits, *channels):
    """With black and white among them."""
    samples = RANDOM.integers(0, 1 << bits, (3, 5, *channels))
    samples[0, 0], samples[0, 1] = 0, (1 << bits) - 1
    return samples


def rows_of(samples, bits, order=">", kind="u"):
    rows = samples.reshape(len(samples), -1)
    if bits % 8 == 0:
        return [row.astype(f"{order}{kind}{bits // 8}").tobytes() for row in rows]
    return [np.packbits(row[:, None] >> np.arange(bits)[::-1] & 1).tobytes() for row in rows]


def tiff(path, samples, bits, order="<", kind="u", deflate=False, tags=None):
    data = b"".join(rows_of(samples, bits, order, kind))
    data = zlib.compress(data) if deflate else data
    data += bytes(len(data) % 2)
    height, width, count = np.atleast_3d(samples).shape
    fields = {256: width, 257: height, 258: bits, 259: 8 if deflate else 1, 262: 1, 273: 8, 277: count, 278: height}
    fields |= {279: len(data), 339: FORMATS[kind]} | (tags or {})
    entries = [struct.pack(f"{order}HHIHxx", tag, 3, 1, n) for tag, n in sorted(fields.items()) if n is not None]
    header = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(data))
    path.write_bytes(header + data + struct.pack(f"{order}H", len(entries)) + b"".join(entries) + bytes(4))
    return path


def png(path, samples, bits, transparent):
    def chunk(name, data):
        return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))

    header = struct.pack(">IIBBxxx", samples.shape[1], len(samples), bits, 2 * (samples.ndim == 3))
    data = zlib.compress(b"".join(b"\0" + row for row in rows_of(samples, bits)))
    chunks = {b"IHDR": header, b"tRNS": np.array(transparent, ">u2").tobytes(), b"IDAT": data, b"IEND": b""}
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks, chunks.values())))
    return path


def check(path, grey, opaque=True):
    """`grey` runs from 0 to 1."""
    grey, alpha = 255 * grey, np.full(grey.shape, 255) * opaque
    on_white = np.where(opaque, grey, 255)
    for planes in ([on_white], [on_white] * 3, [grey, grey, grey, alpha]):
        np.testing.assert_allclose(decode(path, len(planes)), np.dstack(planes), atol=1e-4)


@pytest.mark.parametrize("bits", [1, 2, 4, 8, 16, 32])
@pytest.mark.parametrize("white_is_zero", [False, True])
def test_unsigned_tiffs(tmp_path, bits, white_is_zero):
    for order, deflate, planar, turned in product("<>", [False, True], [1, 2], [False, True]):
        grey = (samples := levels(bits)) / ((1 << bits) - 1)
        tags = {262: int(not white_is_zero), 284: planar, 274: 6 if turned else 1}
        path = tiff(tmp_path / "a.tif", samples, bits, order, deflate=deflate, tags=tags)
        check(path, np.rot90(1 - grey if white_is_zero else grey, -turned))


@pytest.mark.parametrize("white_is_zero", [False, True])
def test_tiffs_of_12_bits_or_with_alpha(tmp_path, white_is_zero):
    tags, samples, opaque = {262: int(not white_is_zero)}, levels(12), levels(1)
    check(tiff(tmp_path / "a.tif", samples, 12, tags=tags), abs(white_is_zero - samples / 4095))
    path = tiff(tmp_path / "a.tif", np.dstack([samples >> 4, 255 * opaque]), 8, tags=tags | {338: 2})
    check(path, abs(white_is_zero - (samples >> 4) / 255), opaque)


@pytest.mark.parametrize(
    ("samples", "bits", "kind", "tags", "cause"),
    [
        *((levels(7), bits, "i", {}, f"{bits}-bit signed integers") for bits in (8, 16, 32, 64)),
        *((levels(1), bits, "f", {}, f"{bits}-bit floats") for bits in (16, 32, 64)),
        (levels(8), 32, "u", {}, "32-bit samples reach only 255"),
        (levels(16), 32, "u", {}, "32-bit samples reach only 65535"),
        (levels(8), 64, "u", {}, "1 x 64 bits"),
        (levels(16, 2), 16, "u", {338: 2}, "2 x 16 bits"),
        (levels(8), 8, "u", {262: None}, "whether zero is black or white"),
    ],
)
def test_an_ambiguous_or_unreadable_tiff_is_refused(tmp_path, samples, bits, kind, tags, cause):
    for order, meaning in product("<>", [0, 1]):
        with pytest.raises(vkplan.InputError, match=f"a.tif.*{cause}"):
            decode(tiff(tmp_path / "a.tif", samples, bits, order, kind, tags={262: meaning} | tags), 1)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_cut_tiff_is_an_error(tmp_path):
    whole = tiff(path := tmp_path / "a.tif", levels(16), 16).read_bytes()
    for length in range(4, 100, 5):
        path.write_bytes(whole[:length])
        with pytest.raises(vkplan.InputError):
            decode(path, 1)


@pytest.mark.parametrize("bits", [1, 2, 4, 8, 16])
def test_a_transparent_grey(tmp_path, bits):
    samples = levels(bits)
    samples[1, 1] = samples[1, 0] ^ 1
    for key in samples[:2, :2].flat:
        check(png(tmp_path / "a.png", samples, bits, key), samples / ((1 << bits) - 1), samples != key)


def test_a_transparent_colour_of_16_bits(tmp_path):
    samples = levels(16, 3)
    samples[1, 1] = samples[1, 0] ^ [0, 1, 0]
    alpha = np.full((3, 5), 255)
    alpha[1, 0] = 0
    pixels = decode(png(tmp_path / "a.png", samples, 16, samples[1, 0]), 4)
    np.testing.assert_array_equal(pixels, np.dstack([samples >> 8, alpha]))


def test_other_formats(tmp_path):
    samples = levels(10)
    (tmp_path / "a.pgm").write_bytes(b"P5 5 3 1023 " + samples.astype(">u2").tobytes())
    np.testing.assert_allclose(decode(tmp_path / "a.pgm", 1)[..., 0], samples * 255 / 1023, atol=0.01)
    cards = {"SIMPLE": "T", "BITPIX": 16, "NAXIS": 2, "NAXIS1": 5, "NAXIS2": 3}
    header = "".join(f"{key:8}= {value:<70}" for key, value in cards.items()) + "END"
    (tmp_path / "a.fits").write_bytes(header.ljust(2880).encode() + samples.astype(">i2").tobytes().ljust(2880))
    Image.fromarray(samples.astype(np.float32)).save(tmp_path / "a.pfm")
    for name, cause in [("a.fits", "signed integers"), ("a.pfm", "floats")]:
        with pytest.raises(vkplan.InputError, match=cause):
            decode(tmp_path / name, 1)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA", "CMYK"])
@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
def test_tiffs_that_pillow_saves(tmp_path, mode, compression):
    samples = levels(1)
    Image.fromarray(np.uint8(255 * samples)).convert(mode).save(tmp_path / "a.tif", compression=compression)
    check(tmp_path / "a.tif", samples)
