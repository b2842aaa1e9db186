"""Writing to a terminal. Names come from files of any origin, so none may hold a control sequence when shown."""

import json
import logging
import math
import shlex
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import click

from vkplan.progress import columns_of, printable

_CLEAR_LINE = "\r\x1b[K"

json_option = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")


def shell_word(text: str) -> str:
    """The text as one word that can be pasted into a shell."""
    if text.isprintable():
        return shlex.quote(text)
    return "$'" + "".join(chr(b) if 32 <= b < 127 and b not in b"\\'" else f"\\x{b:02x}" for b in text.encode()) + "'"


def say(text: str = "") -> None:
    click.echo("\n".join(map(printable, text.split("\n"))))


def complain(text: str) -> None:
    start = _CLEAR_LINE if sys.stderr.isatty() else ""
    click.echo(start + "\n".join(map(printable, text.split("\n"))), err=True)


def say_json(report: object) -> None:
    click.echo(json.dumps(_finite(report), indent=2))


def _finite(item: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(item, dict):
        return {key: _finite(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_finite(value) for value in item]
    return None if isinstance(item, float) and not math.isfinite(item) else item


def say_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A heading that starts with ">" aligns its column to the right."""
    lines = [[title.lstrip(">") for title in header], *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(columns_of, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = []
        for title, cell, width in zip(header, line, widths, strict=True):
            padding = " " * (width - columns_of(cell))
            cells.append(padding + cell if title.startswith(">") else cell + padding)
        click.echo("  ".join(cells).rstrip())


def bytes_text(count: float) -> str:
    for unit, size in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} B"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 'es' if noun.endswith('ch') else 's'}"


def shape_text(shape: Iterable[object]) -> str:
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def names_text(names: Sequence[str], most: int = 4) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


class WarningHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        complain(f"{record.levelname.lower()}: {record.getMessage()}")
