"""A progress line. Names come from files of any origin, so none may hold a control sequence when shown."""

import shutil
import sys
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager

from vkplan.request.types import Progress

_BAR_WIDTH = 24


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def columns_of(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


@contextmanager
def progress_line() -> Iterator[Progress | None]:
    """One line that is redrawn in place and then erased; nothing at all unless stderr is a terminal."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield None
        return

    def draw(stage: str, done: int, total: int) -> None:
        bar = "#" * (_BAR_WIDTH * min(done, total) // max(total, 1))
        _overwrite(f"[{bar:<{_BAR_WIDTH}}] {done}/{total} {printable(stage)}")

    try:
        yield draw
    finally:
        _overwrite("")


def _overwrite(line: str) -> None:
    """With spaces, since a Windows console takes no control sequence until it is told to."""
    room = max(shutil.get_terminal_size().columns - 1, 0)
    line = line[:room]
    while columns_of(line) > room:
        line = line[:-1]
    print(f"\r{line}{' ' * (room - columns_of(line))}", end="\r", file=sys.stderr, flush=True)
