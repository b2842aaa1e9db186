"""Caches on disk. Processes can share one, and one that is damaged or unwritable only costs time."""

import hashlib
import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from vkplan.runtime.format.atomic_write import atomic_write
from vkplan.runtime.format.errors import Error

_DIGEST_BYTES = hashlib.sha256().digest_size


def cache_folder() -> Path:
    """VKPLAN_CACHE, or else vkplan's folder in the user's cache. It may not exist yet."""
    if chosen := os.environ.get("VKPLAN_CACHE"):
        return Path(chosen)
    variable, default = {
        "win32": ("LOCALAPPDATA", "~/AppData/Local"),
        "darwin": ("XDG_CACHE_HOME", "~/Library/Caches"),
    }.get(sys.platform, ("XDG_CACHE_HOME", "~/.cache"))
    return Path(os.environ.get(variable) or os.path.expanduser(default), "vkplan")


@dataclass(frozen=True)
class Folder:
    """Checksummed files in one subfolder of the cache."""

    subfolder: str

    @property
    def path(self) -> Path:
        return cache_folder() / self.subfolder

    def read(self, key: str, *, is_use: bool = True) -> bytes | None:
        try:
            with open(self.path / key, "rb", buffering=0) as file:
                digest, data = file.read(_DIGEST_BYTES), file.readall()
        except OSError:
            return None
        if is_use:
            with suppress(OSError):
                os.utime(self.path / key)
        return data if hashlib.sha256(data).digest() == digest else None

    def first_line(self, key: str) -> bytes:
        """It is not checked."""
        with suppress(OSError), open(self.path / key, "rb") as file:
            file.seek(_DIGEST_BYTES)
            return file.readline()
        return b""

    def write(self, key: str, *parts: bytes | memoryview) -> None:
        """The entry is the parts, joined."""
        digest = hashlib.sha256()
        for part in parts:
            digest.update(part)
        with suppress(OSError, Error):
            self.path.mkdir(parents=True, exist_ok=True)
            with atomic_write(self.path / key, durable=False) as file:
                file.writelines([digest.digest(), *parts])

    def remove(self, key: str) -> None:
        with suppress(OSError):
            os.unlink(self.path / key)

    def entries(self) -> list[tuple[str, os.stat_result]]:
        """The last to be used come first."""
        found = []
        with suppress(OSError), os.scandir(self.path) as listing:
            for entry in listing:
                with suppress(OSError):  # another process has just removed it
                    found.append((entry.name, entry.stat()))
        return sorted(found, key=lambda each: -each[1].st_mtime_ns)


@dataclass(frozen=True)
class Cache(Folder):
    """A folder whose least recently used files go when it is full."""

    max_bytes: int
    max_entries: int

    def write(self, key: str, *parts: bytes | memoryview) -> None:
        super().write(key, *parts)
        total = 0
        for count, (name, status) in enumerate(self.entries(), 1):
            total += status.st_size
            if total > self.max_bytes or count > self.max_entries:
                self.remove(name)
