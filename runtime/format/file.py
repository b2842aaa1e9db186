"""The plan file: a manifest, compressed variants and weights, as the entries of a ZIP. See docs/plan-format.md."""

import hashlib
import json
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, BinaryIO, Generic, TypeVar, get_args

from vkplan.runtime.format import modules
from vkplan.runtime.format.compression import compress, decompress
from vkplan.runtime.format.container import Entry, read_entries
from vkplan.runtime.format.duplicates import Numbering, flat_view
from vkplan.runtime.format.encoding import decode, encode
from vkplan.runtime.format.errors import PlanError
from vkplan.runtime.format.records import PlanRecord, Step
from vkplan.runtime.format.target import Target
from vkplan.runtime.format.validation import validate

FORMAT = "vkplan"
VERSION = 2
READABLE_VERSIONS = (1, 2)  # version 2 only adds fields, whose defaults mean what version 1 did
MANIFEST, SOURCES, WEIGHTS = "plan.json", "glsl.json.xz", "weights/"

PlanType = TypeVar("PlanType", bound=PlanRecord)

# What zipfile, json and the decoder raise for bytes that make no sense. RuntimeError covers deep recursion.
_DAMAGE = (zipfile.BadZipFile, ValueError, EOFError, OSError, OverflowError, RuntimeError, struct.error)


@dataclass(frozen=True)
class _Heading:
    """What the manifest says of a variant, so that a load can pass over it without unpacking it."""

    target: Target
    has_sample: bool


def pack(plan: PlanRecord) -> tuple[dict[str, Callable[[], bytes]], dict[str, memoryview]]:
    """A plan's entries by name: functions that make the first few, which threads may call, and then the weights."""
    validate(plan)
    number_of, variants = Numbering(), [alone(each, PlanRecord) for each in (plan, *plan.alternatives)]
    weights: dict[str, memoryview] = {}

    def store(data: bytes | memoryview) -> str:
        if not (view := flat_view(data)):
            return ""
        weights.setdefault(name := f"{WEIGHTS}{number_of(view)}.bin", view)
        return name

    as_json = partial(encode, store=store, tagged=get_args(Step))
    headings = tuple(_Heading(each.target, each.sample is not None) for each in variants)
    sources = [[shader.glsl for shader in each.shaders] for each in variants]
    has_sources = any(map(any, sources))
    manifest = {"format": FORMAT, "version": VERSION, "variants": as_json(headings), "has_glsl": has_sources}
    makers: dict[str, Callable[[], bytes]] = {MANIFEST: partial(_text_of, manifest)}
    for number, variant in enumerate(variants):
        bare = replace(variant, shaders=tuple(replace(each, spirv=b"", glsl="") for each in variant.shaders))
        records, code = _names_of(number)
        makers[records] = partial(_compressed_text, as_json(bare))
        makers[code] = partial(_compressed_code, variant)
    if has_sources:
        makers[SOURCES] = partial(_compressed_text, sources)
    return makers, weights


def alone(variant: PlanRecord, kind: type[PlanType]) -> PlanType:
    """A plan of just this variant."""
    return kind(**{field.name: getattr(variant, field.name) for field in fields(kind) if field.name != "alternatives"})


def _names_of(variant: int) -> tuple[str, str]:
    return f"variants/{variant}.json.xz", f"shaders/{variant}.xz"


def _text_of(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def _compressed_text(value: object) -> bytes:
    return compress(_text_of(value))


def _compressed_code(variant: PlanRecord) -> bytes:
    return compress(modules.joined([shader.spirv for shader in variant.shaders]), in_words=True)


def fingerprint_of(entries: Iterable[Entry]) -> str:
    directory = sorted((entry.name, entry.data.nbytes, entry.checksum) for entry in entries)
    return hashlib.sha256(ascii(directory).encode()).hexdigest()


class PlanFile(Generic[PlanType]):
    """A plan whose variants are unpacked when they are asked for.

    Their weights are views of the file's `contents`, and the caller must `check` each of the entries in `weights`.
    `what` names the file in errors.
    """

    def __init__(self, file: BinaryIO, contents: memoryview, kind: type[PlanType], what: str) -> None:
        if not (start := bytes(contents[:64])).startswith(b"PK"):
            raise PlanError(f"{what} is not a plan{_guess(start)}")
        self._kind, self._what = kind, what
        self._copies: dict[str, bytes] = {"": b""}
        self._inline: list[PlanType] = []  # the variants of a manifest that holds them itself
        with self._reporting_damage():
            self._entries = read_entries(file, contents)
            manifest = self._manifest()
            if "variants" in manifest:
                headings = decode(tuple[_Heading, ...], manifest["variants"], self._fetch, "'variants'")
                self._has_sources = decode(bool, manifest.get("has_glsl"), self._fetch, "'has_glsl'")
            else:
                validate(plan := decode(kind, manifest.get("plan"), self._fetch, "'plan'"))
                self._inline = [alone(each, kind) for each in (plan, *plan.alternatives)]
                headings = [_Heading(each.target, each.sample is not None) for each in self._inline]
                self._has_sources = False
            if not headings:
                raise ValueError("it has no variant")
        self._headings: list[_Heading] = list(headings)
        self.targets = tuple(heading.target for heading in self._headings)
        self.has_sample = any(heading.has_sample for heading in self._headings)
        self.weights = [entry for name, entry in self._entries.items() if name.startswith(WEIGHTS)]

    @property
    def fingerprint(self) -> str:
        return fingerprint_of(self._entries.values())

    def variant_at(self, number: int) -> PlanType:
        """It may lack its GLSL, which no run needs."""
        if self._inline:
            return self._inline[number]
        with self._reporting_damage():
            records, code = (decompress(self._copy(name)) for name in _names_of(number))
            plan: PlanType = decode(self._kind, json.loads(records), self._fetch, "a variant")
            if plan.alternatives or _Heading(plan.target, plan.sample is not None) != self._headings[number]:
                raise ValueError("a variant is not as its manifest says")
            plan = _with_shaders(plan, "spirv", modules.parted(code))
        validate(plan)
        return plan

    def whole(self) -> PlanType:
        variants = [self.variant_at(number) for number in range(len(self.targets))]
        if self._has_sources:
            with self._reporting_damage():
                texts = json.loads(decompress(self._copy(SOURCES)))
                sources = decode(tuple[tuple[str, ...], ...], texts, self._fetch, "its GLSL")
                variants = [_with_shaders(each, "glsl", own) for each, own in zip(variants, sources, strict=True)]
        return replace(variants[0], alternatives=tuple(variants[1:]))

    def check(self, entry: Entry, checksum: int) -> None:
        with self._reporting_damage():
            if checksum != entry.checksum:
                raise ValueError(f"its entry {entry.name[:80]!r} fails its checksum")

    def _manifest(self) -> dict[str, Any]:
        what = self._what
        if MANIFEST not in self._entries:
            raise PlanError(f"{what} is a ZIP file but not a plan: it has no {MANIFEST}")
        manifest = json.loads(self._copy(MANIFEST))
        if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
            raise PlanError(f"{what} is a ZIP file but not a plan: its {MANIFEST} is in another format")
        if (version := manifest.get("version")) not in READABLE_VERSIONS:
            raise PlanError(
                f"{what} has format version {version!r}, and this release reads 1 to {VERSION}; upgrade vkplan"
            )
        return manifest

    def _fetch(self, name: str, in_place: bool) -> bytes | memoryview:
        if in_place and name.startswith(WEIGHTS):
            return self._entry(name).data
        if name not in self._copies:  # or a file could name one entry until the memory is full
            self._copies[name] = self._copy(name)
        return self._copies[name]

    def _copy(self, name: str) -> bytes:
        data = bytes((entry := self._entry(name)).data)
        self.check(entry, zlib.crc32(data))
        return data

    def _entry(self, name: str) -> Entry:
        if (entry := self._entries.get(name)) is None:
            raise ValueError(f"it has no entry {name[:80]!r}")
        return entry

    @contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            raise PlanError(f"{self._what} is damaged or incomplete ({error}); copy or compile it again") from error


def _with_shaders(plan: PlanType, field: str, values: list[Any]) -> PlanType:
    if len(values) != len(plan.shaders):
        raise ValueError(f"a variant has {len(plan.shaders)} shaders, and {field} for {len(values)}")
    shaders = (replace(shader, **{field: value}) for shader, value in zip(plan.shaders, values, strict=True))
    return replace(plan, shaders=tuple(shaders))


def _guess(start: bytes) -> str:
    if not start:
        return ": it is empty"
    if start.startswith(b"version https://git-lfs"):
        return " but a Git LFS pointer; fetch it with `git lfs pull`"
    if start.lstrip().startswith(b"<"):
        return " but a web page; download the file itself"
    return "; make one from an ONNX model with `vkplan compile`"
