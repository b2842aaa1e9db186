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
class Cache:
    """Checksummed files in one subfolder of the cache. The least recently used go when it is full."""

    subfolder: str
    max_bytes: int
    max_entries: int

    def read(self, key: str) -> bytes | None:
        path = cache_folder() / self.subfolder / key
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        with suppress(OSError):
            os.utime(path)
        digest, data = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
        return data if hashlib.sha256(data).digest() == digest else None

    def write(self, key: str, *parts: bytes) -> None:
        """The entry is the parts, joined."""
        digest = hashlib.sha256()
        for part in parts:
            digest.update(part)
        folder = cache_folder() / self.subfolder
        with suppress(OSError, Error):
            folder.mkdir(parents=True, exist_ok=True)
            with atomic_write(folder / key, durable=False) as file:
                file.writelines([digest.digest(), *parts])
            self._trim(folder)

    def _trim(self, folder: Path) -> None:
        total = 0
        newest_first = sorted(os.scandir(folder), key=lambda entry: -entry.stat().st_mtime_ns)
        for count, entry in enumerate(newest_first, 1):
            total += entry.stat().st_size
            if total > self.max_bytes or count > self.max_entries:
                os.unlink(entry)
