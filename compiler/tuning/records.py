"""Tuning records: for a device, a driver and a kernel, the schedule that was fastest."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from vkplan.runtime import advice
from vkplan.runtime.cache import Cache
from vkplan.runtime.format.atomic_write import atomic_write
from vkplan.runtime.format.errors import Error
from vkplan.runtime.format.target import Target

FORMAT, VERSION = "vkplan tuning records", 1
MAX_FILE_BYTES = 1 << 26
_CACHE, _CACHE_KEY = Cache("tuning", MAX_FILE_BYTES, 4), f"records-{VERSION}"


class Record(NamedTuple):
    device: str
    driver: str
    kernel: str
    schedule: str
    microseconds: float
    tried: int


class Records:
    def __init__(self) -> None:
        self._records: dict[tuple[str, str, str], Record] = {}

    def __len__(self) -> int:
        return len(self._records)

    def find(self, target: Target, kernel: str) -> Record | None:
        return self._records.get((target.name, target.driver, kernel))

    def add(self, record: Record) -> None:
        self._records[record[:3]] = record

    def update(self, other: Records) -> None:
        self._records.update(other._records)

    @classmethod
    def cached(cls) -> Records:
        """The user's cache, or nothing if that is missing or damaged."""
        with suppress(ValueError):
            return cls._parse(_CACHE.read(_CACHE_KEY) or b"")
        return cls()

    def add_to_cache(self) -> None:
        """Another process may have tuned meanwhile, so read the cache again."""
        merged = self.cached()
        merged.update(self)
        _CACHE.write(_CACHE_KEY, merged._to_bytes())

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Records:
        try:
            with Path(path).open("rb") as file:
                data = file.read(MAX_FILE_BYTES + 1)
            if len(data) > MAX_FILE_BYTES:
                raise ValueError(f"it is larger than {MAX_FILE_BYTES >> 20} MiB")
            return cls._parse(data)
        except OSError as error:
            raise Error(f"cannot read the tuning records '{path}': {error.strerror}") from error
        except (ValueError, RecursionError) as error:
            raise Error(f"'{path}' is not a file that {advice.option('export_records')} wrote: {error}") from error

    def write(self, path: str | os.PathLike[str]) -> None:
        with atomic_write(Path(path)) as file:
            file.write(self._to_bytes())

    def _to_bytes(self) -> bytes:
        records = [record._asdict() for record in sorted(self._records.values())]
        return json.dumps({"format": FORMAT, "version": VERSION, "records": records}, indent=1).encode() + b"\n"

    @classmethod
    def _parse(cls, data: bytes) -> Records:
        records = cls()
        match json.loads(data):
            case {"format": str(name), "version": int(version), "records": list(entries)} if name == FORMAT:
                if version != VERSION:
                    raise ValueError(f"it has version {version} and this release reads {VERSION}; upgrade vkplan")
            case _:
                raise ValueError("it holds no records")
        for number, entry in enumerate(entries, 1):
            match [entry.get(field) for field in Record._fields] if isinstance(entry, dict) else None:
                case [str(device), str(driver), str(kernel), str(schedule), int() | float() as time, int(tried)]:
                    records.add(Record(device, driver, kernel, schedule, time, tried))
                case _:
                    raise ValueError(f"record {number} is malformed")
        return records
