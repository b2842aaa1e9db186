"""A plan as its user holds it."""

from __future__ import annotations

import io
import os
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import BinaryIO

from vkplan.runtime.format import file as plan_file
from vkplan.runtime.format.atomic_write import atomic_write
from vkplan.runtime.format.container import Entry, write_entries
from vkplan.runtime.format.errors import PlanError
from vkplan.runtime.format.records import PlanRecord
from vkplan.runtime.mapping import bytes_of, contents_of, pieces
from vkplan.runtime.teamwork import Work, spread, threads_for

_SUMMED_BYTES = 8 << 20  # at a time


@dataclass(frozen=True)
class Plan(PlanRecord):
    """A compiled model."""

    @property
    def variants(self) -> tuple[Plan, ...]:
        """A plan of one target for each of this one's, in the order in which `load` tries them."""
        names = [field.name for field in fields(PlanRecord) if field.name != "alternatives"]
        return tuple(Plan(**{name: getattr(each, name) for name in names}) for each in (self, *self.alternatives))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the plan to a file. If that fails, an earlier file stays whole."""
        with atomic_write(path) as file:
            _write(self, file)

    def to_bytes(self) -> bytes:
        """What `save` writes."""
        file = io.BytesIO()
        _write(self, file)
        return file.getvalue()

    @staticmethod
    def from_bytes(data: bytes) -> Plan:
        data = data if isinstance(data, bytes) else bytes(memoryview(data))  # the plan's weights are views of it
        plan, weights = plan_file.unpack(io.BytesIO(data), memoryview(data), Plan, "the data")
        _check(weights, "the data")
        return plan

    def __reduce__(self) -> tuple[object, ...]:
        # Stored pickles name this module, so the class must stay in it.
        return Plan.from_bytes, (self.to_bytes(),)

    def __repr__(self) -> str:
        inputs, outputs = ([port.name for port in ports] for ports in (self.inputs, self.outputs))
        return f"<Plan {inputs} -> {outputs}: {len(self.dispatches)} dispatches, {self.precision}, {self.target.name}>"


def read_plan(path: str | os.PathLike[str], meanwhile: Callable[[Plan], object] = lambda _: None) -> Plan:
    """A large file stays mapped for as long as the plan lives.

    `meanwhile` is given the plan while the checksums of its weights are tested, so what it makes may yet be void.
    """
    what = f"'{os.fspath(path)}'"
    try:
        with open(path, "rb") as file:
            plan, weights = plan_file.unpack(file, contents_of(file), Plan, what)
    except (OSError, ValueError) as error:
        raise PlanError(f"cannot read {what}: {getattr(error, 'strerror', None) or error}") from error
    _check(weights, what, partial(meanwhile, plan))
    return plan


def _write(plan: Plan, file: BinaryIO) -> None:
    entries = plan_file.pack(plan)
    write_entries(map(Entry, entries, entries.values(), _checksums(list(entries.values()))), file)


def _check(entries: Sequence[Entry], what: str, meanwhile: Work | None = None) -> None:
    for entry, checksum in zip(entries, _checksums([entry.data for entry in entries], meanwhile), strict=True):
        plan_file.check(entry, checksum, what)


def _checksums(views: Sequence[memoryview], meanwhile: Work | None = None) -> list[int]:
    checksums = [0] * len(views)

    def add_up(number: int) -> None:
        for _, piece in pieces(bytes_of(views[number]), _SUMMED_BYTES):
            checksums[number] = zlib.crc32(piece.data, checksums[number])

    largest_first = sorted(range(len(views)), key=lambda number: -len(views[number]))
    spread([partial(add_up, number) for number in largest_first], threads_for(sum(map(len, views))), meanwhile)
    return checksums
