"""Running inputs tile by tile. The host cuts later tiles and joins earlier ones while the device works."""

import logging
from collections import deque
from collections.abc import Collection, Mapping
from itertools import product
from math import prod
from numbers import Integral
from typing import Any, Protocol

import numpy as np

from vkplan.runtime.copying import Job, do_together
from vkplan.runtime.device import Scope
from vkplan.runtime.format.errors import InputError
from vkplan.runtime.format.records import PlanRecord
from vkplan.runtime.memory import Array
from vkplan.runtime.progress import Progress
from vkplan.runtime.signature import Signature, as_array
from vkplan.runtime.tensors import Pool, locate
from vkplan.runtime.tiling.cuts import cuts_for
from vkplan.runtime.tiling.joining import Joiner, Tile
from vkplan.runtime.tiling.placing import Placer

IN_FLIGHT = 2  # one tile runs while the host deals with the other
PLACED_BYTES = 1 << 20  # a tile's output of this size is worth a submit of its own, to spare the host its copy


class Pending(Protocol):
    def result(self) -> dict[str, Any]: ...


class Submit(Protocol):
    def __call__(self, inputs: Mapping[str, Any], *, on_device: Collection[str]) -> Pending: ...


class TiledRun:
    def __init__(self, plan: PlanRecord, signature: Signature, inputs: Mapping[str, Any], overlap: object) -> None:
        if overlap is not None and (not isinstance(overlap, Integral) or isinstance(overlap, bool) or overlap < 0):
            raise InputError(f"the overlap must be a whole number of elements, 0 or more, not {overlap!r:.60}")
        signature.check_names(inputs)
        self._dtypes, self._inputs = signature.input_dtypes, dict(inputs)
        self._outputs = plan.outputs
        for name, value in inputs.items():
            if not hasattr(value, "shape"):
                self._inputs[name] = as_array(value, f"input '{name}'")
        shapes = {name: tuple(value.shape) for name, value in self._inputs.items()}
        has_ranks = all(len(shapes[port.name]) == len(port.shape) for port in plan.inputs)
        self.cuts = cuts_for(plan, shapes, None if overlap is None else int(overlap)) if has_ranks else []
        for name in {name for cuts in self.cuts for name, _ in cuts.tiling.inputs}:
            if not isinstance(value := self._inputs[name], np.ndarray):  # an array is converted a tile at a time
                self._inputs[name] = as_array(value, f"input '{name}'")

    def warn(self, told: set[object]) -> None:
        """Once for an axis, and not for every frame of a video."""
        for cuts in self.cuts:
            if cuts.warning and cuts.tiling not in told:
                logging.getLogger("vkplan").warning("%s", cuts.warning)
                told.add(cuts.tiling)

    def run(self, submit: Submit, pool: Pool, out: Mapping[str, Array], progress: Progress | None) -> dict[str, Array]:
        """`pool` is of the host's memory."""
        for (output, array), (name, value) in product(out.items(), self._inputs.items()):
            if isinstance(value, np.ndarray) and np.may_share_memory(array, value):
                raise InputError(f"out['{output}'] overlaps input '{name}', which later tiles still have to read")
        count, done = prod(len(cuts.starts) for cuts in self.cuts), 0
        tiles = product(*(range(len(cuts.starts)) for cuts in self.cuts))
        pending: deque[tuple[Tile, Pending]] = deque()
        with Scope(pool.device) as scope:
            joiner = Joiner(self.cuts, out, self._worth_placing(pool, out), pool, placer := Placer(scope))
            while done < count:
                jobs: list[Job] = []
                if (tile := next(tiles, None)) is None or len(pending) == IN_FLIGHT:
                    finished, run = pending.popleft()
                    jobs, done = joiner.join(finished, run.result()), done + 1
                parts = self._parts(tile) if tile else {}
                staged = {name: pool.array(part.shape, part.dtype) for name, part in parts.items()}
                do_together([*jobs, *((np.copyto, (staged[name], part)) for name, part in parts.items())])
                if tile:
                    pending.append((tile, submit(self._inputs | staged, on_device=joiner.placed)))
                if progress and (done or len(pending) == 1):
                    progress("tiles", done, count)
            placer.finish()
        return joiner.wholes

    def _worth_placing(self, pool: Pool, out: Mapping[str, Array]) -> set[str]:
        """Only the host can blend. With no bus between the two, it copies as fast as the device would."""
        if pool.device.memory.is_unified or any(cuts.overlap is not None for cuts in self.cuts):
            return set()
        large = (port.name for port in self._outputs if port.span.nbytes >= PLACED_BYTES)
        return {name for name in large if name not in out or locate(out[name], pool.device)}

    def _parts(self, tile: Tile) -> dict[str, Array]:
        parts: dict[str, Array] = {}
        for cuts, number in zip(self.cuts, tile, strict=True):
            for name, axis in cuts.tiling.inputs:
                start, whole = cuts.starts[number], parts.get(name, self._inputs[name])
                parts[name] = whole[*[slice(None)] * axis, start : start + cuts.length]
        return {
            name: part if part.dtype == self._dtypes[name] else as_array(part, f"input '{name}'", self._dtypes[name])
            for name, part in parts.items()
        }
