"""Writing the IR after each pass, as numbered text files."""

import re
from pathlib import Path

from vkplan.runtime.format.atomic_write import atomic_write
from vkplan.runtime.format.errors import Error

SUFFIX = ".ir"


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
