"""Writing pictures and animations."""

from fractions import Fraction
from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO

from PIL import Image, ImageChops

from vkplan.cli.files.images import Rendering
from vkplan.cli.files.picture import Traits
from vkplan.cli.files.pixels import on_white
from vkplan.cli.files.suffixes import holds_alpha, image_format
from vkplan.runtime.format.errors import Error

MAX_CLIP_PIXELS = 1 << 29  # Pillow takes all of an animation's frames at once

# Pillow's own settings are for the web: quality 75, and half the resolution in colour.
_SETTINGS: dict[str, dict[str, Any]] = {
    "AVIF": {"quality": 90, "subsampling": "4:4:4"},
    "JPEG": {"quality": 95, "subsampling": "4:4:4"},
    "MPO": {"quality": 95, "subsampling": "4:4:4"},
    "PNG": {"compress_level": 3},
    "WEBP": {"quality": 95},
}
_MILLISECONDS = {"AVIF": 1, "GIF": 10, "PNG": 1, "WEBP": 1}  # the animated formats, and the step of their clocks
_PAGED = ("PDF", "TIFF")
_SPACE_OF_PROFILE = slice(16, 20)  # in an ICC profile's header


class PictureFile:
    def __init__(self, path: Path, file: BinaryIO) -> None:
        self._path, self._file, self._format = path, file, image_format(path) or ""
        self._images: list[Image.Image] = []
        self._times: list[Fraction] = []  # when each frame starts, and the last ends
        self._profile: bytes | None = None
        self._plays = 1

    def add(self, rendering: Rendering, traits: Traits) -> None:
        if traits.clip:
            self._check_room(rendering, traits.clip.count)
            self._times[-1:] = [traits.start, traits.start + traits.duration]
            self._plays = traits.clip.plays
        self._images.append(with_alpha(rendering.image(), traits.alpha, holds_alpha(self._path)))
        space = b"GRAY" if rendering.channels == 1 else b"RGB "
        if traits.profile and traits.profile[_SPACE_OF_PROFILE] == space and len(self._images) == 1:
            self._profile = traits.profile

    def finish(self) -> None:
        images, settings = self._images, dict(_SETTINGS.get(self._format, {}))
        if self._profile:
            settings["icc_profile"] = self._profile
        has_alpha = any(image.has_transparency_data for image in images)
        if self._format == "GIF" and has_alpha:
            images = [_cut_out(image) for image in images]
            settings["disposal"] = 2  # or each frame would show through the next
        elif has_alpha and len({image.mode for image in images}) > 1:
            images = [image if image.has_transparency_data else image.convert(f"{image.mode}A") for image in images]
        if len(images) > 1:
            settings |= {"save_all": True, "append_images": images[1:], **self._timing()}
        try:
            images[0].save(self._file, self._format, **settings)
        except (ValueError, RuntimeError) as error:
            raise Error(f"cannot write '{self._path}': {error}") from error

    def _check_room(self, rendering: Rendering, count: int) -> None:
        size = rendering.width, rendering.height
        if self._format not in (*_MILLISECONDS, *_PAGED):
            raise Error(
                f"'{self._path}' can hold one frame, and the input has several; "
                "write a .gif, .png, .webp, .tiff, .npy or video"
            )
        if self._format not in _PAGED and self._images and self._images[0].size != size:
            raise Error(f"the frames for '{self._path}' differ in size; write a .tiff")
        if max(count, len(self._images) + 1) * size[0] * size[1] > MAX_CLIP_PIXELS:
            raise Error(f"the frames for '{self._path}' are over the limit of {MAX_CLIP_PIXELS} pixels; write a video")

    def _timing(self) -> dict[str, Any]:
        if not (step := _MILLISECONDS.get(self._format)):
            return {}
        ticks = [round((time - self._times[0]) * 1000 / step) for time in self._times]  # so that no error adds up
        timing: dict[str, Any] = {"duration": [(end - start) * step for start, end in pairwise(ticks)]}
        if self._format != "GIF":
            timing["loop"] = self._plays
        elif self._plays != 1:
            timing["loop"] = max(self._plays - 1, 0)
        return timing


def with_alpha(image: Image.Image, alpha: Image.Image | None, is_held: bool) -> Image.Image:
    """Give back the alpha that was set aside. Where the file cannot hold it, what is transparent becomes white."""
    if alpha is None:
        return image
    alpha, mode = alpha.resize(image.size, Image.Resampling.BICUBIC), image.mode
    image.putalpha(ImageChops.multiply(alpha, image.getchannel("A")) if mode == "RGBA" else alpha)
    return image if is_held else on_white(image.convert("RGBA")).convert(mode)


def _cut_out(image: Image.Image) -> Image.Image:
    """With a palette whose last entry is transparent, since a GIF has no degrees of it."""
    indexed = image.convert("RGB").quantize(255)
    palette = indexed.getpalette() or []
    indexed.putpalette([*palette, 0, 0, 0])
    indexed.info["transparency"] = clear = len(palette) // 3
    indexed.paste(clear, mask=image.convert("RGBA").getchannel("A").point(lambda level: 255 * (level < 128)))
    return indexed
