"""The IR after each pass, as numbered text files."""

import re
from pathlib import Path

from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.printer import format_graph
from vkplan.runtime.errors import Error
from vkplan.runtime.files import atomic_write

SUFFIX = ".ir"


class Dumper:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._count = 0
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise Error(f"cannot make the folder '{folder}' for the IR: {error.strerror}") from error

    def __call__(self, stage: str, graph: Graph) -> None:
        stem = re.sub(r"\W+", "_", stage)
        with atomic_write(self._folder / f"{self._count:02}-{stem}{SUFFIX}", durable=False) as file:
            file.write(format_graph(graph).encode("utf-8", "backslashreplace"))
        self._count += 1
