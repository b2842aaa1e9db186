"""Pixels as tensors, and tensors as pixels. Both go a band of rows at a time, so that no wide copy is ever whole."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from vkplan.cli.files.pixels import MODES, check_size
from vkplan.runtime.format.errors import Error, InputError
from vkplan.runtime.memory import Array
from vkplan.runtime.signature import as_array
from vkplan.samples import Slot

_BAND_PIXELS = 1 << 16  # as doubles, they stay in a core's cache


@dataclass(frozen=True)
class ImageOptions:
    layout: str = "auto"
    resize: tuple[int, int] | str | None = None  # width and height, or "fit"
    mean: tuple[float, ...] | None = None
    scale: tuple[float, ...] | None = None
    bgr: bool = False


def channels_of(slot: Slot, options: ImageOptions) -> int:
    allowed = dict(zip(_axis_letters(slot, options.layout), slot.axes, strict=True))
    return next(count for count in MODES if count in allowed.get("c", [1]))


def tensor_of(pixels: Array, slot: Slot, options: ImageOptions) -> Array:
    axes = _axis_letters(slot, options.layout)
    allowed = dict(zip(axes, slot.axes, strict=True))
    pixels = _resized(pixels, options.resize, allowed["w"], allowed["h"])
    height, width, channels = pixels.shape
    if width not in allowed["w"] or height not in allowed["h"]:
        nearest = f"{_nearest(width, allowed['w'])}x{_nearest(height, allowed['h'])}"
        roomier = dict(zip(axes, slot.in_tiles().axes, strict=True))
        or_tile = ", or --tile to `vkplan run`" * (width in roomier["w"] and height in roomier["h"])
        raise InputError(f"input '{slot.name}' does not take {width}x{height} pixels; add --resize {nearest}{or_tile}")
    means = _per_channel("--mean", options.mean or [0], slot, channels)
    scales = _per_channel("--scale", options.scale or [1 / 255 if slot.is_float else 1], slot, channels)
    sizes = {"n": 1, "c": channels, "h": height, "w": width}
    tensor = np.empty([sizes[axis] for axis in axes], slot.dtype if slot.dtype in np.sctypeDict else np.float64)
    for rows in _bands(height, width):
        for channel, plane in enumerate(_planes(tensor, axes)[:, rows]):
            values = pixels[rows, :, _order(channels, options)[channel]].astype(np.float64)
            values -= means[channel]
            values *= scales[channel]
            if not slot.is_float:
                np.rint(values, out=values)
            as_array([values.min(), values.max()], f"input '{slot.name}'", tensor.dtype)  # refuses what cannot be held
            plane[:] = values
    return tensor


class Rendering:
    """An output as a picture. `span` holds the values that become black and white."""

    def __init__(self, name: str, array: Array, options: ImageOptions, span: tuple[float, float] | None) -> None:
        slot = Slot.of_array(name, array)
        axes = _axis_letters(slot, options.layout)
        if not array.size or ("n" in axes and len(array) != 1):
            raise Error(f"output '{name}' has shape {list(array.shape)}, which is not one image; write a .npz")
        self._name, self._planes = name, _planes(array, axes)
        self._span = span or ((0, 1) if slot.is_float or slot.dtype == "bool" else (0, 255))
        self.channels, self.height, self.width = self._planes.shape
        self._order = _order(self.channels, options)

    def image(self) -> Image.Image:
        image = Image.new(MODES[self.channels], (self.width, self.height))
        for rows in _bands(self.height, self.width):
            planes = [Image.fromarray(plane) for plane in self._levels(rows, np.uint8)]
            image.paste(Image.merge(image.mode, planes), (0, rows.start))
        return image

    def deep_pixels(self) -> Array:
        """Of 16 bits, as [height, width, channels]."""
        return np.vstack([np.dstack(list(self._levels(rows, np.uint16))) for rows in _bands(self.height, self.width)])

    def _levels(self, rows: slice, dtype: type[np.uint8 | np.uint16]) -> Iterator[Array]:
        low, high = self._span
        for channel in self._order:
            values = self._planes[channel, rows].astype(np.float64)
            if np.isnan(values).any():
                count = np.count_nonzero(np.isnan(self._planes))
                raise Error(f"output '{self._name}' holds {count} NaNs, which an image cannot show; write a .npz")
            values -= low
            values /= high - low
            np.clip(values, 0, 1, out=values)
            values *= np.iinfo(dtype).max
            yield np.rint(values, out=values).astype(dtype)


def picture_channels(output: Slot, source: Slot, options: ImageOptions) -> int | None:
    """The channels of an output that is surely a picture made from that input. Scores and boxes also have two axes."""
    try:
        made, given = (dict(zip(_axis_letters(s, options.layout), s.axes, strict=True)) for s in (output, source))
    except InputError:
        return None
    channels, heights, widths = made.get("c", range(1, 2)), made["h"], made["w"]
    if len(channels) > 1 or 1 not in made.get("n", [1]) or 1 in (heights[-1], widths[-1]):
        return None
    if "n" in made or (len(heights) > 1, len(widths) > 1) == (len(given["h"]) > 1, len(given["w"]) > 1) != (0, 0):
        return channels[0]
    is_in_proportion = math.isclose(heights[0] * given["w"][0], widths[0] * given["h"][0], rel_tol=0.1)
    return channels[0] if is_in_proportion else None


def _axis_letters(slot: Slot, layout: str) -> str:
    """What each axis is: n, c, h or w."""
    first, last = {2: ("hw", "hw"), 3: ("chw", "hwc"), 4: ("nchw", "nhwc")}.get(len(slot.axes), ("", ""))
    candidates = {"nchw": [first], "nhwc": [last], "auto": [first, last]}[layout]
    if first == "hw":
        return first
    fitting = [axes for axes in candidates if axes and any(n in slot.axes[axes.index("c")] for n in MODES)]
    fixed = [axes for axes in fitting if len(slot.axes[axes.index("c")]) == 1]
    if len(fixed or fitting) == 1:
        return (fixed or fitting)[0]
    if fitting:
        raise InputError(f"'{slot.name}' could have its channels first or last; say which with --layout")
    raise InputError(f"'{slot.name}' has shape {slot.shape_text}, which is not an image of 1, 3 or 4 channels")


def _nearest(size: int, allowed: range) -> int:
    return allowed[min(max(round((size - allowed.start) / allowed.step), 0), len(allowed) - 1)]


def _resized(pixels: Array, resize: tuple[int, int] | str | None, widths: range, heights: range) -> Array:
    if resize is None:
        return pixels
    height, width = pixels.shape[:2]
    size = (_nearest(width, widths), _nearest(height, heights)) if isinstance(resize, str) else resize
    if size == (width, height):
        return pixels
    check_size(*size)
    planes = (Image.fromarray(plane.astype(np.float32)) for plane in pixels.transpose(2, 0, 1))
    return np.dstack([np.asarray(plane.resize(size, Image.Resampling.BILINEAR)) for plane in planes])


def _planes(tensor: Array, axes: str) -> Array:
    """A view, as [channels, height, width]."""
    missing = [axis for axis in "nc" if axis not in axes]
    letters = [*missing, *axes]
    planes: Array = tensor[(None,) * len(missing)].transpose([letters.index(axis) for axis in "nchw"])[0]
    return planes


def _bands(height: int, width: int) -> Iterator[slice]:
    rows = max(_BAND_PIXELS // width, 1)
    return (slice(top, top + rows) for top in range(0, height, rows))


def _order(channels: int, options: ImageOptions) -> Sequence[int]:
    return [2, 1, 0, 3][:channels] if options.bgr and channels > 1 else range(channels)


def _per_channel(flag: str, values: Sequence[float], slot: Slot, channels: int) -> Array:
    if len(values) not in (1, channels):
        raise InputError(f"{flag} has {len(values)} numbers, but '{slot.name}' has {channels} channels")
    return np.broadcast_to(np.asarray(values, np.float64), channels)
