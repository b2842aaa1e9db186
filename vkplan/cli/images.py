"""Images as tensors, and tensors as images."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from vkplan.cli.pixels import MODES, check_size, decode
from vkplan.runtime.format.atomic_write import atomic_write
from vkplan.runtime.format.errors import Error, InputError
from vkplan.runtime.memory import Array
from vkplan.samples import Slot


@dataclass(frozen=True)
class ImageOptions:
    layout: str = "auto"
    resize: tuple[int, int] | str | None = None  # width and height, or "fit"
    mean: tuple[float, ...] | None = None
    scale: tuple[float, ...] | None = None
    bgr: bool = False


def read_image(path: Path, slot: Slot, options: ImageOptions) -> Array:
    axes = _axis_letters(slot, options.layout)
    allowed = dict(zip(axes, slot.axes, strict=True))
    channels = next(count for count in MODES if count in allowed.get("c", [1]))
    pixels = decode(path, channels)
    pixels = _resized(pixels, options.resize, allowed["w"], allowed["h"])
    height, width = pixels.shape[:2]
    if width not in allowed["w"] or height not in allowed["h"]:
        nearest = f"{_nearest(width, allowed['w'])}x{_nearest(height, allowed['h'])}"
        raise InputError(f"input '{slot.name}' does not take {width}x{height} pixels; add --resize {nearest}")
    values = _normalised(_swapped(pixels) if options.bgr else pixels, slot, options)
    return np.asarray(np.einsum(f"nhwc->{axes}", values[None]))


def write_image(path: Path, name: str, array: Array, options: ImageOptions, span: tuple[float, float] | None) -> None:
    """`span` holds the values that become black and white."""
    slot = Slot.of_array(name, array)
    axes = _axis_letters(slot, options.layout)
    if not array.size or ("n" in axes and len(array) != 1):
        raise Error(f"output '{name}' has shape {list(array.shape)}, which is not one image; write a .npz")
    low, high = span or ((0, 1) if slot.is_float or slot.dtype == "bool" else (0, 255))
    values = np.einsum(f"{axes}->hw{'c' * ('c' in axes)}", array.astype(np.float64))
    if bad := np.count_nonzero(np.isnan(values)):
        raise Error(f"output '{name}' holds {bad} NaNs, which an image cannot show; write a .npz")
    pixels = np.atleast_3d(np.rint(np.clip((values - low) / (high - low), 0, 1) * 255).astype(np.uint8))
    pixels = _swapped(pixels) if options.bgr else pixels
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    with atomic_write(path) as file:
        try:
            image.save(file, image_format(path))
        except ValueError as error:
            raise Error(f"cannot write '{path}': {error}") from error


def image_format(path: Path) -> str | None:
    format = Image.registered_extensions().get(path.suffix.lower())
    return format if format in Image.SAVE else None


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
    check_size(*size)
    planes = [Image.fromarray(plane).resize(size, Image.Resampling.BILINEAR) for plane in pixels.transpose(2, 0, 1)]
    return np.dstack([np.asarray(plane) for plane in planes])


def _swapped(pixels: Array) -> Array:
    return pixels if pixels.shape[2] == 1 else pixels[..., [2, 1, 0, 3][: pixels.shape[2]]]


def _normalised(pixels: Array, slot: Slot, options: ImageOptions) -> Array:
    def per_channel(flag: str, values: Sequence[float]) -> Array:
        if len(values) not in (1, pixels.shape[2]):
            raise InputError(f"{flag} has {len(values)} numbers, but '{slot.name}' has {pixels.shape[2]} channels")
        return np.asarray(values, np.float64)

    mean = per_channel("--mean", options.mean or [0])
    scale = per_channel("--scale", options.scale or [1 / 255 if slot.is_float else 1])
    values: Array = (pixels - mean) * scale
    return values if slot.is_float else np.rint(values)
