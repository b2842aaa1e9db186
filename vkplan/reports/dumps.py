"""The IR after each pass, as numbered text files."""

import re
from pathlib import Path
from typing import Any

from vkplan.runtime.errors import Error
from vkplan.runtime.files import atomic_write

SUFFIX = ".ir"
_PATTERN = f"[0-9][0-9]-*{SUFFIX}"


class Dumper:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._count = 0
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise Error(f"cannot make the folder '{folder}' for the IR: {error.strerror}") from error

    def write(self, stage: str, text: str) -> None:
        stem = re.sub(r"\W+", "_", stage)
        with atomic_write(self._folder / f"{self._count:02}-{stem}{SUFFIX}", durable=False) as file:
            file.write(text.encode("utf-8", "backslashreplace"))
        self._count += 1


def read(path: Path) -> dict[str, Any]:
    """One file, or a folder of them."""
    files = sorted(path.glob(_PATTERN)) if path.is_dir() else [path]
    if not files:
        raise Error(f"'{path}' is a folder without IR; fill one with: vkplan compile MODEL --dump-ir FOLDER")
    try:
        return {"passes": [{"name": file.stem, "ir": file.read_text("utf-8-sig")} for file in files]}
    except (OSError, ValueError) as error:
        raise Error(f"cannot read '{path}' as IR: {getattr(error, 'strerror', 'it is not UTF-8 text')}") from error
