"""Plans on disk, each with its card. Their weights are files of their own, so that equal ones are stored once."""

import hashlib
import json
import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from functools import cache
from importlib import import_module
from pathlib import Path

import onnx

from vkplan.compat.cards import Card
from vkplan.compiler.api import FrozenModel
from vkplan.request.compilation import Request
from vkplan.runtime.cache import Folder
from vkplan.runtime.format.errors import PlanError
from vkplan.runtime.plan import Plan
from vkplan.runtime.segments import Detached
from vkplan.version import __version__

MAX_BYTES, MAX_PLANS = 8 << 30, 256
_UNCLAIMED_SECONDS = 3600  # until then, weights that no plan names may be those of a plan that is being written
_PLANS, _WEIGHTS = Folder("plans"), Folder("weights")


class Gone(PlanError):
    """A plan, or a part of it, is damaged or has been evicted."""


class PlanCache:
    """The cached plans of one model, with one set of options.

    An entry is four parts: lines for the digests of its weights, its card and their places, and then the plan. Nothing
    lists the entries but their folder, so processes that write at once lose nothing.
    """

    def __init__(self, model: FrozenModel, request: Request) -> None:
        options = {name: sorted(v) if isinstance(v, frozenset) else v for name, v in asdict(request.options).items()}
        parts = (_compiler_digest(), model.digest, request.bindings.seed, options, request.tune)
        self.family = hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]

    def cards(self, known: Mapping[str, Card]) -> Iterator[Card]:
        """Those that are not among the known names."""
        for key, _ in _PLANS.entries():
            family, _, name = key.partition("-")
            if family == self.family and name not in known and (entry := _PLANS.read(key, is_use=False)):
                yield Card.from_json(entry.split(b"\n", 2)[1])

    def read(self, card: Card) -> Detached:
        if (entry := _PLANS.read(self._key(card))) is None:
            raise Gone("a cached plan is damaged or has been removed")
        _, _, places, plan = entry.split(b"\n", 3)
        return Detached(Plan.from_bytes(plan), *map(dict, json.loads(places)))

    @staticmethod
    def fetch(digest: str) -> bytes:
        if (data := _WEIGHTS.read(digest, is_use=False)) is None:
            raise Gone("a cached plan's weights are damaged or have been removed")
        return data

    def write(self, card: Card, detached: Detached, weights: Mapping[str, memoryview]) -> None:
        if sum(map(len, weights.values())) > MAX_BYTES:
            return
        for digest, data in weights.items():
            if _WEIGHTS.read(digest) is None:
                _WEIGHTS.write(digest, data)
        places = [list(each.items()) for each in (detached.constants, detached.images)]
        lines = f"{' '.join(weights)}\n{card.to_json()}\n{json.dumps(places)}\n"
        _PLANS.write(self._key(card), lines.encode(), detached.plan.to_bytes())
        _trim()

    def _key(self, card: Card) -> str:
        return f"{self.family}-{card.name}"


def _trim() -> None:
    """Keep the plans that were used last, as far as they and their weights fit. Weights go with their last plan."""
    stored = dict(_WEIGHTS.entries())
    kept, evicted, total, count = set[str](), set[str](), 0, 0
    for key, status in _PLANS.entries():
        own = stored.keys() & _PLANS.first_line(key).decode(errors="replace").split()
        nbytes = status.st_size + sum(stored[digest].st_size for digest in own - kept)
        if total + nbytes <= MAX_BYTES and count < MAX_PLANS:
            kept, total, count = kept | own, total + nbytes, count + 1
        else:
            _PLANS.remove(key)
            evicted |= own
    for digest in stored.keys() - kept:
        if digest in evicted or stored[digest].st_mtime < time.time() - _UNCLAIMED_SECONDS:
            _WEIGHTS.remove(digest)


@cache
def _compiler_digest() -> str:
    """The source too, since the version stays the same in a checkout. Operators' bodies come from onnx."""
    digest = hashlib.sha256(f"{__version__} {onnx.__version__}".encode())
    for package in ("compiler", "runtime", "shaders", "compat"):
        folder = Path(import_module(f"vkplan.{package}").__path__[0])
        for file in sorted(folder.rglob("*")):
            if file.suffix in (".py", ".comp", ".glsl"):
                digest.update(file.read_bytes())
    return digest.hexdigest()
