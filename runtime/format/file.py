"""The plan file: an uncompressed ZIP of a JSON manifest, SPIR-V and weights. See docs/plan-format.md."""

import hashlib
import json
import os
import struct
import zipfile
from functools import cache
from typing import BinaryIO, TypeVar, get_args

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


def write(plan: PlanRecord, file: BinaryIO) -> None:
    validate(plan)
    code = {shader.spirv for shader in plan.shaders}
    entries: dict[bytes, tuple[str, memoryview]] = {}

    def store(data: bytes | memoryview) -> str:
        view = memoryview(data).cast("B") if memoryview(data).nbytes else memoryview(b"")
        is_code = isinstance(data, bytes) and data in code
        name = f"shaders/{len(entries)}.spv" if is_code else f"weights/{len(entries)}.bin"
        return entries.setdefault(hashlib.sha256(view).digest(), (name, view))[0]

    manifest = {"format": FORMAT, "version": VERSION, "plan": encode(plan, store, get_args(Step))}
    text = json.dumps(manifest, separators=(",", ":"))
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in [(MANIFEST, memoryview(text.encode())), *entries.values()]:
            info = zipfile.ZipInfo(name)  # its date is fixed, and these are too: the same plan gives the same bytes
            info.create_system, info.external_attr = 3, 0o644 << 16
            archive.writestr(info, data)


def read(file: BinaryIO, kind: type[PlanType], what: str) -> PlanType:
    """`what` names the file in errors."""
    start = file.read(64)
    if not start.startswith(b"PK"):
        raise PlanError(f"{what} is not a plan{_guess(start)}")
    try:
        size = file.seek(0, os.SEEK_END)
        with zipfile.ZipFile(file) as archive:
            plan = _unpack(archive, size, kind, what)
    except _DAMAGE as error:
        raise PlanError(f"{what} is damaged or incomplete ({error}); copy or compile it again") from error
    validate(plan)
    return plan


def _guess(start: bytes) -> str:
    if not start:
        return ": it is empty"
    if start.startswith(b"version https://git-lfs"):
        return " but a Git LFS pointer; fetch it with `git lfs pull`"
    if start.lstrip().startswith(b"<"):
        return " but a web page; download the file itself"
    return "; make one from an ONNX model with `vkplan compile`"


def _unpack(archive: zipfile.ZipFile, size: int, kind: type[PlanType], what: str) -> PlanType:
    entries = {info.filename: info for info in archive.infolist()}
    if MANIFEST not in entries:
        raise PlanError(f"{what} is a ZIP file but not a plan: it has no {MANIFEST}")
    # Together these keep a small file from unpacking into something large.
    if any(info.compress_type or info.compress_size != info.file_size for info in entries.values()):
        raise ValueError("its entries must be uncompressed")
    if sum(info.file_size for info in entries.values()) > size:
        raise ValueError("its entries are larger than the file")

    @cache
    def fetch(name: str) -> bytes:
        if name not in entries:
            raise ValueError(f"it has no entry {name[:80]!r}")
        with archive.open(entries[name]) as entry:
            # With a size, this is one allocation however large. Asking past the end has the checksum tested.
            return entry.read(entries[name].file_size + 1)

    manifest = json.loads(fetch(MANIFEST))
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise PlanError(f"{what} is a ZIP file but not a plan: its {MANIFEST} is in another format")
    if (version := manifest.get("version")) not in READABLE_VERSIONS:
        raise PlanError(f"{what} has format version {version!r}, and this release reads 1 to {VERSION}; upgrade vkplan")
    plan: PlanType = decode(kind, manifest.get("plan"), fetch, "'plan'")
    return plan
