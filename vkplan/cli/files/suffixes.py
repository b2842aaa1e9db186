"""What a file holds, going by its name."""

from enum import Enum
from pathlib import Path

from PIL import Image

from vkplan.cli.files.arrays import SUFFIXES

# FFmpeg's name for each container that is written.
CONTAINERS = {".avi": "avi", ".m4v": "mp4", ".mkv": "matroska", ".mov": "mov", ".mp4": "mp4", ".webm": "webm"}
_VIDEOS = {*CONTAINERS, ".3gp", ".flv", ".m2ts", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".wmv"}
_NOT_DECODED = {"BUFR", "EPS", "GRIB", "HDF5", "WMF"}  # Pillow knows these names, and leaves the work to others
_PHOTOS = {".avif", ".heic", ".heif", ".jxl"}  # Pillow may lack them, and then they must fail and not be passed over


class Kind(Enum):
    ARRAYS = "arrays"
    PICTURE = "picture"
    VIDEO = "video"


def kind_of(path: Path) -> Kind | None:
    suffix = path.suffix.lower()
    if suffix in SUFFIXES:
        return Kind.ARRAYS
    if suffix in _VIDEOS:
        return Kind.VIDEO
    format = Image.registered_extensions().get(suffix)
    is_decoded = format == "MPO" or (format in Image.OPEN and format not in _NOT_DECODED)
    return Kind.PICTURE if is_decoded or suffix in _PHOTOS else None


def written_kind(path: Path) -> Kind | None:
    if path.suffix.lower() in (".npy", ".npz"):
        return Kind.ARRAYS
    if path.suffix.lower() in CONTAINERS:
        return Kind.VIDEO
    return Kind.PICTURE if image_format(path) else None


def image_format(path: Path) -> str | None:
    format = Image.registered_extensions().get(path.suffix.lower())
    return format if format in Image.SAVE else None


def holds_alpha(path: Path) -> bool:
    return image_format(path) in ("AVIF", "DDS", "GIF", "ICO", "JPEG2000", "PNG", "QOI", "TGA", "TIFF", "WEBP")
