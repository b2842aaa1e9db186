"""A plan as its user holds it."""

from __future__ import annotations

import io
import os
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from vkplan.runtime.format.atomic_write import atomic_write
from vkplan.runtime.format.container import Entry, write_entries
from vkplan.runtime.format.errors import Error, PlanError
from vkplan.runtime.format.file import PlanFile, alone, fingerprint_of, pack
from vkplan.runtime.format.records import PlanRecord
from vkplan.runtime.format.target import Target
from vkplan.runtime.mapping import bytes_of, contents_of, pieces
from vkplan.runtime.teamwork import Work, spread, threads_for

_SUMMED_BYTES = 8 << 20  # at a time
_CODE_COST = 64  # compressing a byte of code takes as long as summing this many


@dataclass(frozen=True)
class Plan(PlanRecord):
    """A compiled model."""

    @property
    def variants(self) -> tuple[Plan, ...]:
        """A plan of one target for each of this one's, in the order in which `load` tries them."""
        return tuple(map(self.variant_at, range(len(self.targets))))

    @property
    def targets(self) -> tuple[Target, ...]:
        return tuple(each.target for each in (self, *self.alternatives))

    def variant_at(self, number: int) -> Plan:
        return alone((self, *self.alternatives)[number], Plan) if self.alternatives else self

    def variant(self, name: str) -> Plan:
        """A plan of just the variant for the target with this name."""
        return self.variant_at(number_of_variant(self.targets, name))

    @property
    def has_sample(self) -> bool:
        return any(each.sample for each in (self, *self.alternatives))

    @cached_property
    def fingerprint(self) -> str:
        """Tells this plan from any other. One that was read with a sample has it from its file, at no cost."""
        return fingerprint_of(_entries(self))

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
        stored = PlanFile(io.BytesIO(data), memoryview(data), Plan, "the data")
        _check(stored)
        return _whole(stored)

    def __reduce__(self) -> tuple[object, ...]:
        # Stored pickles name this module, so the class must stay in it.
        return Plan.from_bytes, (self.to_bytes(),)

    def __repr__(self) -> str:
        inputs, outputs = ([port.name for port in ports] for ports in (self.inputs, self.outputs))
        targets = ", ".join(target.name for target in self.targets)
        return f"<Plan {inputs} -> {outputs}: {len(self.dispatches)} dispatches, {self.precision}, {targets}>"


def number_of_variant(targets: Sequence[Target], name: str) -> int:
    names = [target.name for target in targets]
    if not isinstance(name, str) or name not in names:
        raise Error(f"the plan has no variant {name!r:.80}; it has {', '.join(map(repr, dict.fromkeys(names)))}")
    return names.index(name)


def read_plan(path: str | os.PathLike[str]) -> Plan:
    """A large file stays mapped for as long as the plan lives."""
    return _whole(open_plan(path))


def open_plan(
    path: str | os.PathLike[str], meanwhile: Callable[[PlanFile[Plan]], object] = lambda _: None
) -> PlanFile[Plan]:
    """`meanwhile` is given the file while the checksums of its weights are tested, so what it makes may yet be void."""
    what = f"'{os.fspath(path)}'"
    try:
        with open(path, "rb") as file:
            stored = PlanFile(file, contents_of(file), Plan, what)
    except (OSError, ValueError) as error:
        raise PlanError(f"cannot read {what}: {getattr(error, 'strerror', None) or error}") from error
    _check(stored, partial(meanwhile, stored))
    return stored


def _whole(stored: PlanFile[Plan]) -> Plan:
    plan = stored.whole()
    if plan.has_sample:
        vars(plan)["fingerprint"] = stored.fingerprint
    return plan


def _entries(plan: Plan) -> list[Entry]:
    makers, weights = pack(plan)
    entries = dict.fromkeys(makers, memoryview(b"")) | weights

    def make(name: str) -> None:
        entries[name] = memoryview(makers[name]())

    code_bytes = sum(len(shader.spirv) for each in (plan, *plan.alternatives) for shader in each.shaders)
    spread([partial(make, name) for name in makers], threads_for(_CODE_COST * code_bytes))
    return list(map(Entry, entries, entries.values(), _checksums(list(entries.values()))))


def _check(stored: PlanFile[Plan], meanwhile: Work | None = None) -> None:
    checksums = _checksums([entry.data for entry in stored.weights], meanwhile)
    for entry, checksum in zip(stored.weights, checksums, strict=True):
        stored.check(entry, checksum)


def _checksums(views: Sequence[memoryview], meanwhile: Work | None = None) -> list[int]:
    checksums = [0] * len(views)

    def add_up(number: int) -> None:
        for _, piece in pieces(bytes_of(views[number]), _SUMMED_BYTES):
            checksums[number] = zlib.crc32(piece.data, checksums[number])

    largest_first = sorted(range(len(views)), key=lambda number: -len(views[number]))
    spread([partial(add_up, number) for number in largest_first], threads_for(sum(map(len, views))), meanwhile)
    return checksums
