"""From an image file to its pixels, as they look.

Pillow's conversions are right for 8-bit samples. They clip deeper ones, and compare a transparent colour at 8 bits.
"""

from pathlib import Path

import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from vkplan.cli.arrays import check_readable
from vkplan.cli.tiff import Tiff, is_tiff
from vkplan.runtime.format.errors import InputError
from vkplan.runtime.memory import Array

MAX_PIXELS = 1 << 27
MODES = {3: "RGB", 1: "L", 4: "RGBA"}  # by channels; the first that an input allows is used
_PNG_DEPTH_AT = 24  # in the header, which every PNG starts with


def decode(path: Path, channels: int) -> Array:
    """Upright pixels from 0 to 255, as [height, width, channels]. Without a channel for it, transparency is white."""
    check_readable(path)
    try:
        # Not by its path: Pillow would map the file, and then scramble a TIFF that lies on its side.
        with path.open("rb") as file, Tiff(file) if is_tiff(path) else Image.open(file) as stored:
            check_size(*stored.size)
            image = _upright(stored)
            if stored.format == "PNG" and "transparency" in image.info and image.mode in ("L", "RGB"):
                _match_transparent_colour(image, path)
            if image.mode == "F" or image.mode.startswith("I"):
                return _deep_grey(stored, image, channels)
            return _shallow(image, channels, isinstance(stored, Tiff) and stored.white_is_zero)
    except UnidentifiedImageError as error:
        raise InputError(f"'{path}' is not an image, and its name does not end in .npy, .npz or .pb") from error
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the image '{path}': {error}") from error


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(f"an image of {width}x{height} is over the limit of {MAX_PIXELS} pixels")


def _upright(image: Image.Image) -> Image.Image:
    return ImageOps.exif_transpose(image) or image


def _shallow(image: Image.Image, channels: int, white_is_zero: bool) -> Array:
    if white_is_zero or image.mode == "La":
        grey, alpha = image.convert("LA").split()
        image = Image.merge("LA", (ImageOps.invert(grey) if white_is_zero else grey, alpha))
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if channels != 4:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return np.atleast_3d(np.asarray(image.convert(MODES[channels]), np.float32))


def _deep_grey(stored: Image.Image, image: Image.Image, channels: int) -> Array:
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
        return np.dstack([grey, grey, grey, opaque * np.float32(255)])
    return np.dstack([np.where(opaque, grey, np.float32(255))] * channels)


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
