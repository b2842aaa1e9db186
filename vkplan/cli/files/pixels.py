"""From an image file to its pixels, as they look.

Pillow's conversions are right for 8-bit samples. They clip deeper ones, and compare a transparent colour at 8 bits.
"""

from collections.abc import Generator, Sequence
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from vkplan.cli.files.arrays import check_readable
from vkplan.cli.files.picture import Clip, Picture, Traits
from vkplan.cli.files.suffixes import kind_of
from vkplan.cli.files.tiff import Tiff, is_tiff
from vkplan.runtime.format.errors import Error, InputError
from vkplan.runtime.memory import Array

MAX_PIXELS = 1 << 27
MODES = {3: "RGB", 1: "L", 4: "RGBA"}  # by channels; the first that an input allows is used
_PNG_DEPTH_AT = 24  # in the header, which every PNG starts with
_ONE_PICTURE = ("MPO", "PSD")  # their other frames are previews, depth maps and layers


def decode(path: Path, channels: int, keep_alpha: bool = False) -> Generator[Picture]:
    """Each frame or page. Without a channel for it, transparency is set aside if it is to be kept, or else is white."""
    check_readable(path)
    try:
        # Not by its path: Pillow would map the file, and then scramble a TIFF that lies on its side.
        with path.open("rb") as file, Tiff(file) if is_tiff(path) else Image.open(file) as stored:
            numbers, start = _frame_numbers(stored), Fraction(0)
            clip = Clip(len(numbers), _plays(stored)) if len(numbers) > 1 else None
            for number in numbers:
                stored.seek(number)
                pixels, alpha = _frame(stored, path, channels, keep_alpha)
                duration = Fraction(stored.info.get("duration") or 0).limit_denominator(1000) / 1000
                yield Picture(pixels, Traits(alpha, stored.info.get("icc_profile"), clip, start, duration))
                start += duration
    except UnidentifiedImageError as error:
        if kind_of(path):
            raise InputError(
                f"cannot read the image '{path}': it is damaged, or of a kind that Pillow lacks"
            ) from error
        raise InputError(f"'{path}' is not an image, and its name is not that of an array or a video") from error
    except (Error, MemoryError):
        raise
    except Exception as error:  # the decoders raise a dozen kinds for a damaged file
        raise InputError(f"cannot read the image '{path}': {error}") from error


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(f"an image of {width}x{height} is over the limit of {MAX_PIXELS} pixels")


def with_channels(image: Image.Image, channels: int, keep_alpha: bool = False) -> tuple[Array, Image.Image | None]:
    """The pixels of an 8-bit image, and the alpha that was set aside."""
    alpha = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if channels != 4 and keep_alpha:
            alpha = image.getchannel("A")
        elif channels != 4:
            image = on_white(image)
    return np.atleast_3d(np.asarray(image if image.mode == MODES[channels] else image.convert(MODES[channels]))), alpha


def on_white(image: Image.Image) -> Image.Image:
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)


def _frame_numbers(stored: Image.Image) -> Sequence[int]:
    if isinstance(stored, Tiff):
        return stored.pages()
    if stored.format in _ONE_PICTURE or (count := getattr(stored, "n_frames", 1)) == 1:
        return [stored.tell()]
    return range(1 if stored.info.get("default_image") else 0, count)  # an APNG's stand-in is not one of its frames


def _plays(stored: Image.Image) -> int:
    loop: int | None = stored.info.get("loop")
    if loop is None:
        return 1
    return loop + 1 if loop and stored.format == "GIF" else loop  # a GIF counts the repeats


def _frame(stored: Image.Image, path: Path, channels: int, keep_alpha: bool) -> tuple[Array, Image.Image | None]:
    check_size(*stored.size)
    image = _upright(stored)
    if stored.format == "PNG" and "transparency" in image.info and image.mode in ("L", "RGB"):
        _match_transparent_colour(image, path)
    if image.mode == "F" or image.mode.startswith("I"):
        return _deep_grey(stored, image, channels, keep_alpha)
    if isinstance(stored, Tiff) and stored.white_is_zero:
        image = _inverted(image)
    return with_channels(image.convert("LA") if image.mode == "La" else image, channels, keep_alpha)


def _upright(image: Image.Image) -> Image.Image:
    return ImageOps.exif_transpose(image) or image


def _inverted(image: Image.Image) -> Image.Image:
    grey, alpha = image.convert("LA").split()
    return Image.merge("LA", (ImageOps.invert(grey), alpha)) if image.has_transparency_data else ImageOps.invert(grey)


def _deep_grey(
    stored: Image.Image, image: Image.Image, channels: int, keep_alpha: bool
) -> tuple[Array, Image.Image | None]:
    samples = np.asarray(image)
    if isinstance(stored, Tiff):
        samples, white = stored.levels(samples)
    elif (stored.format, image.mode) == ("PPM", "I") or (image.mode.startswith("I;16") and stored.format != "FITS"):
        white = 0xFFFF  # Pillow scales a deep PGM to this, and takes FITS's signed integers for unsigned ones
    else:
        kind = "floats" if image.mode == "F" else "signed integers"
        raise ValueError(f"it holds {kind}, whose range is unknown; save it as .npy")
    grey = (samples * (255 / white)).astype(np.float32)
    opaque = samples != image.info.get("transparency", -1)
    if channels == 4:
        return np.dstack([grey, grey, grey, opaque * np.float32(255)]), None
    if keep_alpha and "transparency" in image.info:
        return np.dstack([grey] * channels), Image.fromarray(opaque).convert("L")
    return np.dstack([np.where(opaque, grey, np.float32(255))] * channels), None


def _match_transparent_colour(image: Image.Image, path: Path) -> None:
    """A PNG gives that colour at the file's depth, and Pillow has brought the pixels to 8 bits."""
    with path.open("rb") as file:
        depth = file.read(_PNG_DEPTH_AT + 1)[-1]
    if depth < 8:
        white = (1 << depth) - 1
        image.info["transparency"] = (image.info["transparency"] & white) * 255 // white
    elif depth == 16:
        with Image.open(path) as again:  # read in the wrong byte order, the samples give their low bytes
            again.tile = [ImageFile._Tile(*tile[:3], "RGB;16L") for tile in again.tile]
            samples = np.asarray(image, np.uint16) << 8 | np.asarray(_upright(again))
        opaque = (samples != image.info.pop("transparency")).any(axis=2)
        image.putalpha(Image.fromarray(opaque))
