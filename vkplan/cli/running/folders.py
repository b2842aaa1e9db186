"""Finding the inputs in a folder."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from vkplan.cli.files.suffixes import kind_of

_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found")

Identity = tuple[int, int]


def identity(path: Path) -> Identity | None:
    """The same for every name of one file: through links, and in any case where the file system ignores it."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


@dataclass
class Contents:
    files: list[Path] = field(default_factory=list)
    others: list[Path] = field(default_factory=list)  # such as sidecars
    unreadable: dict[Path, str] = field(default_factory=dict)  # folders, and why


def contents_of(folder: Path, excluded: Iterable[Path]) -> Contents:
    """At any depth and in order of name, without what is hidden or what a system keeps for itself."""
    contents = Contents()

    def search(folder: Path, barred: frozenset[Identity | None]) -> None:
        try:
            paths = sorted(folder.iterdir())
        except OSError as error:
            contents.unreadable[folder] = f"cannot read the folder '{folder}': {error.strerror}"
            return
        for path in paths:
            if path.name.startswith(".") or path.name.lower() in _CLUTTER:
                continue
            if os.path.isdir(path):
                if identity(path) not in barred:  # a link may lead back up
                    search(path, barred | {identity(path)})
            elif kind_of(path) and (os.path.isfile(path) or not os.path.exists(path)):  # a broken link is to fail
                contents.files.append(path)
            else:
                contents.others.append(path)

    search(folder, frozenset(map(identity, [folder, *excluded])))
    return contents
