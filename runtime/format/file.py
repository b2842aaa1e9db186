"""The plan file: a JSON manifest, SPIR-V and weights, as the entries of a ZIP. See docs/plan-format.md."""

import json
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import BinaryIO, TypeVar, get_args

from vkplan.runtime.format.container import Entry, read_entries
from vkplan.runtime.format.duplicates import Numbering, flat_view
from vkplan.runtime.format.encoding import decode, encode
from vkplan.runtime.format.errors import PlanError
from vkplan.runtime.format.records import PlanRecord, Step
from vkplan.runtime.format.validation import validate

FORMAT = "vkplan"
VERSION = 2
READABLE_VERSIONS = (1, 2)  # version 2 only adds fields, whose defaults mean what version 1 did
MANIFEST = "plan.json"

PlanType = TypeVar("PlanType", bound=PlanRecord)

# What zipfile, json and the decoder raise for bytes that make no sense. RuntimeError covers deep recursion.
_DAMAGE = (zipfile.BadZipFile, ValueError, EOFError, OSError, OverflowError, RuntimeError, struct.error)


def pack(plan: PlanRecord) -> dict[str, memoryview]:
    """The data of a plan's entries, by name."""
    validate(plan)
    code = {shader.spirv for shader in plan.shaders}
    number_of = Numbering()
    entries: dict[int, tuple[str, memoryview]] = {}

    def store(data: bytes | memoryview) -> str:
        number, is_code = number_of(data), isinstance(data, bytes) and data in code
        name = f"shaders/{number}.spv" if is_code else f"weights/{number}.bin"
        return entries.setdefault(number, (name, flat_view(data)))[0]

    manifest = {"format": FORMAT, "version": VERSION, "plan": encode(plan, store, get_args(Step))}
    text = json.dumps(manifest, separators=(",", ":"))
    return {MANIFEST: memoryview(text.encode())} | dict(entries.values())


def unpack(file: BinaryIO, contents: memoryview, kind: type[PlanType], what: str) -> tuple[PlanType, list[Entry]]:
    """The plan, whose weights are views of the file's `contents`, and their entries, which the caller must `check`.

    `what` names the file in errors.
    """
    if not (start := bytes(contents[:64])).startswith(b"PK"):
        raise PlanError(f"{what} is not a plan{_guess(start)}")
    with _reporting_damage(what):
        plan, weights = _decoded(read_entries(file, contents), kind, what)
    validate(plan)
    return plan, weights


def check(entry: Entry, checksum: int, what: str) -> None:
    with _reporting_damage(what):
        if checksum != entry.checksum:
            raise ValueError(f"its entry {entry.name[:80]!r} fails its checksum")


@contextmanager
def _reporting_damage(what: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise PlanError(f"{what} is damaged or incomplete ({error}); copy or compile it again") from error


def _guess(start: bytes) -> str:
    if not start:
        return ": it is empty"
    if start.startswith(b"version https://git-lfs"):
        return " but a Git LFS pointer; fetch it with `git lfs pull`"
    if start.lstrip().startswith(b"<"):
        return " but a web page; download the file itself"
    return "; make one from an ONNX model with `vkplan compile`"


def _decoded(entries: dict[str, Entry], kind: type[PlanType], what: str) -> tuple[PlanType, list[Entry]]:
    if MANIFEST not in entries:
        raise PlanError(f"{what} is a ZIP file but not a plan: it has no {MANIFEST}")
    weights: list[Entry] = []

    @cache
    def fetch(name: str, in_place: bool) -> bytes | memoryview:
        if (entry := entries.get(name)) is None:
            raise ValueError(f"it has no entry {name[:80]!r}")
        if in_place:
            weights.append(entry)
            return entry.data
        data = bytes(entry.data)
        check(entry, zlib.crc32(data), what)
        return data

    manifest = json.loads(bytes(fetch(MANIFEST, False)))
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise PlanError(f"{what} is a ZIP file but not a plan: its {MANIFEST} is in another format")
    if (version := manifest.get("version")) not in READABLE_VERSIONS:
        raise PlanError(f"{what} has format version {version!r}, and this release reads 1 to {VERSION}; upgrade vkplan")
    return decode(kind, manifest.get("plan"), fetch, "'plan'"), weights
