"""What a result is called, in a folder of them."""

import os
import tempfile
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from vkplan.cli.files.images import ImageOptions, picture_channels
from vkplan.cli.files.suffixes import Kind, holds_alpha, image_format, kind_of, written_kind
from vkplan.samples import Slot


def format_suffix(text: str) -> str:
    suffix = f".{text.removeprefix('.').lower()}"
    if not suffix[1:].isalnum() or not written_kind(Path(f"a{suffix}")):
        raise ValueError(text)
    return suffix


@dataclass(frozen=True)
class Naming:
    outputs: Mapping[str, Slot]
    image: ImageOptions
    format: str | None  # the suffix that was asked for

    def suffix(self, names: Sequence[str], source: Path, fed: Callable[[], Slot]) -> str:
        """For these outputs, made from that file. `fed` gives the input that it went to."""
        kind, asked = kind_of(source) or Kind.PICTURE, self.format and written_kind(Path(f"a{self.format}"))
        if self.format and (asked is Kind.ARRAYS or (asked is Kind.VIDEO) == (kind is Kind.VIDEO)):
            return self.format
        if len(names) != 1:
            return ".npz"
        output = self.outputs[names[0]]
        if kind is Kind.ARRAYS or not (channels := picture_channels(output, fed(), self.image)):
            return ".npy"
        if kind is Kind.VIDEO:
            return source.suffix if written_kind(source) else ".mp4"
        are_labels = not output.is_float and output.dtype != "uint8"
        is_icon = image_format(source) in ("ICNS", "ICO")  # written only at the sizes that icons have
        would_lose = are_labels or is_icon or (channels == 4 and not holds_alpha(source))
        return source.suffix if written_kind(source) and not would_lose else ".png"


def told_apart(folder: Path, files: Sequence[Path], suffixes: Sequence[str], key: Callable[[Path], str]) -> list[Path]:
    """The files' places in the folder, with new suffixes. Those that would meet keep the old too, as in a.jpg.npy."""
    plain = [folder / file.with_suffix(suffix) for file, suffix in zip(files, suffixes, strict=True)]
    counts = Counter(map(key, plain))
    return [
        path if counts[key(path)] == 1 or path.name == file.name else path.with_name(file.name + path.suffix)
        for file, path in zip(files, plain, strict=True)
    ]


def place_key(folder: Path) -> Callable[[Path], str]:
    """A function that is equal for two paths in the folder if writing one would replace the other."""
    with tempfile.NamedTemporaryFile(dir=folder, prefix=".vkplan-") as probe:
        ignores_case = os.path.exists(folder / Path(probe.name).name.upper())
    if ignores_case:
        return lambda path: unicodedata.normalize("NFC", os.path.realpath(path)).casefold()
    return os.path.realpath
