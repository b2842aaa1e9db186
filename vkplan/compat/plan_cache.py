"""Plans on disk, under a digest of all that went into them."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import onnx

from vkplan.compiler.api import FrozenModel
from vkplan.request.compilation import Request
from vkplan.runtime.cache import Cache
from vkplan.runtime.format.errors import PlanError
from vkplan.runtime.plan import Plan
from vkplan.version import __version__

_CACHE = Cache("plans", max_bytes=8 << 30, max_entries=256)


class Compiled(NamedTuple):
    plan: Plan
    dimensions: Mapping[str, str]  # the dimension that bounds each symbol which the data decides


class PlanCache:
    """The cached plans of one model."""

    def __init__(self, model: FrozenModel) -> None:
        self._model = model

    def read(self, request: Request) -> Compiled | None:
        header, found, plan = (_CACHE.read(self._key(request)) or b"").partition(b"\n")
        if found:
            with suppress(PlanError):
                return Compiled(Plan.from_bytes(plan), json.loads(header))
        return None

    def write(self, request: Request, compiled: Compiled) -> None:
        _CACHE.write(self._key(request), json.dumps(compiled.dimensions).encode(), b"\n", compiled.plan.to_bytes())

    def _key(self, request: Request) -> str:
        bindings = request.bindings
        pinned = {name: v if v is None else (v.dtype, v.shape, v.tobytes()) for name, v in bindings.constants.items()}
        options = {name: sorted(v) if isinstance(v, frozenset) else v for name, v in asdict(request.options).items()}
        named = [sorted(each.items()) for each in (bindings.shapes, bindings.dims, pinned)]
        parts = (_compiler_digest(), self._model.digest, named, bindings.seed, options, request.tune)
        return hashlib.sha256(ascii(parts).encode()).hexdigest()


@cache
def _compiler_digest() -> str:
    """The source too, since the version stays the same in a checkout. Operators' bodies come from onnx."""
    digest = hashlib.sha256(f"{__version__} {onnx.__version__}".encode())
    for package in ("compiler", "runtime", "shaders"):
        folder = Path(import_module(f"vkplan.{package}").__path__[0])
        for file in sorted(folder.rglob("*")):
            if file.suffix in (".py", ".comp", ".glsl"):
                digest.update(file.read_bytes())
    return digest.hexdigest()
