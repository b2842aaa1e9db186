"""A plan as its user holds it."""

from __future__ import annotations

import hashlib
import io
import os
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import BinaryIO

from vkplan.runtime.format import file as plan_file
from vkplan.runtime.format.atomic_write import atomic_write
from vkplan.runtime.format.container import Entry, read_entries, write_entries
from vkplan.runtime.format.errors import Error, PlanError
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
        if not self.alternatives:
            return (self,)
        names = [field.name for field in fields(PlanRecord) if field.name != "alternatives"]
        return tuple(Plan(**{name: getattr(each, name) for name in names}) for each in (self, *self.alternatives))

    def variant(self, name: str) -> Plan:
        """A plan of just the variant for the target with this name."""
        variants = {each.target.name: each for each in reversed(self.variants)}
        if not isinstance(name, str) or name not in variants:
            raise Error(f"the plan has no variant {name!r:.80}; it has {', '.join(map(repr, reversed(variants)))}")
        return variants[name]

    @property
    def has_sample(self) -> bool:
        return any(each.sample for each in (self, *self.alternatives))

    @cached_property
    def fingerprint(self) -> str:
        """Tells this plan from any other. One that was read with a sample has it from its file, at no cost."""
        return _fingerprint(_entries(self))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the plan to a file. If that fails, an earlier file stays whole."""
        with atomic_write(path) as file:
            write_entries(_entries(self), file)

    def to_bytes(self) -> bytes:
        """What `save` writes."""
        file = io.BytesIO()
        write_entries(_entries(self), file)
        return file.getvalue()

    @staticmethod
    def from_bytes(data: bytes) -> Plan:
        data = data if isinstance(data, bytes) else bytes(memoryview(data))  # the plan's weights are views of it
        plan, weights = _unpack(io.BytesIO(data), memoryview(data), "the data")
        _check(weights, "the data")
        return plan

    def __reduce__(self) -> tuple[object, ...]:
        # Stored pickles name this module, so the class must stay in it.
        return Plan.from_bytes, (self.to_bytes(),)

    def __repr__(self) -> str:
        inputs, outputs = ([port.name for port in ports] for ports in (self.inputs, self.outputs))
        targets = ", ".join(each.target.name for each in self.variants)
        return f"<Plan {inputs} -> {outputs}: {len(self.dispatches)} dispatches, {self.precision}, {targets}>"


def read_plan(path: str | os.PathLike[str], meanwhile: Callable[[Plan], object] = lambda _: None) -> Plan:
    """A large file stays mapped for as long as the plan lives.

    `meanwhile` is given the plan while the checksums of its weights are tested, so what it makes may yet be void.
    """
    what = f"'{os.fspath(path)}'"
    try:
        with open(path, "rb") as file:
            plan, weights = _unpack(file, contents_of(file), what)
    except (OSError, ValueError) as error:
        raise PlanError(f"cannot read {what}: {getattr(error, 'strerror', None) or error}") from error
    _check(weights, what, partial(meanwhile, plan))
    return plan


def _unpack(file: BinaryIO, contents: memoryview, what: str) -> tuple[Plan, list[Entry]]:
    plan, weights = plan_file.unpack(file, contents, Plan, what)
    if plan.has_sample:
        vars(plan)["fingerprint"] = _fingerprint(read_entries(file, contents).values())
    return plan, weights


def _entries(plan: Plan) -> list[Entry]:
    entries = plan_file.pack(plan)
    return list(map(Entry, entries, entries.values(), _checksums(list(entries.values()))))


def _fingerprint(entries: Iterable[Entry]) -> str:
    directory = sorted((entry.name, entry.data.nbytes, entry.checksum) for entry in entries)
    return hashlib.sha256(ascii(directory).encode()).hexdigest()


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
