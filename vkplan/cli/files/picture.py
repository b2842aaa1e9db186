"""A decoded picture, and all that its result inherits from it."""

from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from PIL import Image

from vkplan.runtime.memory import Array


@dataclass(frozen=True)
class Colours:
    """How a video codes colour, in FFmpeg's numbers."""

    matrix: int
    range: int
    primaries: int
    transfer: int
    is_guessed: bool = False  # the file names no matrix, so players go by its size


@dataclass(frozen=True)
class Footage:
    """What only a video has."""

    path: Path
    time_base: Fraction
    rate: Fraction
    pixel_aspect: Fraction
    colours: Colours
    chroma: str  # "420", "422" or "444"
    is_deep: bool  # of over 8 bits


@dataclass(frozen=True)
class Clip:
    """A video, an animation, or the pages of a TIFF."""

    count: int  # an estimate for a video, or 0
    plays: int = 1  # 0 is for ever
    footage: Footage | None = None


@dataclass(frozen=True)
class Traits:
    alpha: Image.Image | None = None  # if it was set aside
    profile: bytes | None = None
    clip: Clip | None = None
    start: Fraction = Fraction(0)  # in seconds, within the clip
    duration: Fraction = Fraction(0)


@dataclass(frozen=True)
class Picture:
    pixels: Array  # upright, from 0 to 255, as [height, width, channels]: bytes, or floats if they were deeper
    traits: Traits
