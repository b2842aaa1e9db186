"""Running inputs tile by tile. The host cuts later tiles and joins earlier ones while the device works."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from itertools import product
from math import prod
from numbers import Integral
from typing import Any, Protocol

import numpy as np

from vkplan.runtime.copying import Job, do_together
from vkplan.runtime.format.errors import InputError
from vkplan.runtime.format.records import PlanRecord
from vkplan.runtime.joining import Joiner, Tile, part_of
from vkplan.runtime.memory import Array
from vkplan.runtime.progress import Progress
from vkplan.runtime.signature import Signature, as_array
from vkplan.runtime.tiles import cuts_for


class Pending(Protocol):
    def result(self) -> dict[str, Any]: ...


class TiledRun:
    def __init__(self, plan: PlanRecord, signature: Signature, inputs: Mapping[str, Any], overlap: object) -> None:
        if overlap is not None and (not isinstance(overlap, Integral) or isinstance(overlap, bool) or overlap < 0):
            raise InputError(f"the overlap must be a whole number of elements, 0 or more, not {overlap!r:.60}")
        signature.check_names(inputs)
        self._dtypes, self._inputs = signature.input_dtypes, dict(inputs)
        for name, value in inputs.items():
            if not hasattr(value, "shape"):
                self._inputs[name] = as_array(value, f"input '{name}'")
        shapes = {name: tuple(value.shape) for name, value in self._inputs.items()}
        has_ranks = all(len(shapes[port.name]) == len(port.shape) for port in plan.inputs)
        self.cuts = cuts_for(plan, shapes, None if overlap is None else int(overlap)) if has_ranks else []
        for name in {name for cuts in self.cuts for name, _ in cuts.tiling.inputs}:
            if not isinstance(value := self._inputs[name], np.ndarray):  # an array is converted a tile at a time
                self._inputs[name] = as_array(value, f"input '{name}'")

    def run(
        self,
        submit: Callable[[Mapping[str, Any]], Pending],
        staging: Callable[[tuple[int, ...], np.dtype[Any]], Array],
        depth: int,
        out: Mapping[str, Array],
        progress: Progress | None,
    ) -> dict[str, Array]:
        """`staging` gives an array that the device reads in place. `depth` is how many tiles may be in flight."""
        for (output, array), (name, value) in product(out.items(), self._inputs.items()):
            if isinstance(value, np.ndarray) and np.may_share_memory(array, value):
                raise InputError(f"out['{output}'] overlaps input '{name}', which later tiles still have to read")
        count, joiner = prod(len(cuts.starts) for cuts in self.cuts), Joiner(self.cuts, out)
        pending: deque[tuple[Tile, Pending]] = deque()
        tiles, done = product(*(range(len(cuts.starts)) for cuts in self.cuts)), 0
        while done < count:
            jobs: list[Job] = []
            if (tile := next(tiles, None)) is None or len(pending) == depth:
                finished, run = pending.popleft()
                jobs += joiner.jobs(finished, run.result())
                done += 1
            parts = dict(self._parts(tile)) if tile else {}
            staged = {name: staging(part.shape, part.dtype) for name, part in parts.items()}
            do_together([*jobs, *((np.copyto, (staged[name], part)) for name, part in parts.items())])
            if tile:
                pending.append((tile, submit(self._inputs | staged)))
            if progress and (done or len(pending) == 1):
                progress("tiles", done, count)
        return joiner.wholes

    def _parts(self, tile: Tile) -> Iterator[tuple[str, Array]]:
        parts: dict[str, Array] = {}
        for cuts, number in zip(self.cuts, tile, strict=True):
            for name, axis in cuts.tiling.inputs:
                start = cuts.starts[number]
                parts[name] = part_of(parts.get(name, self._inputs[name]), axis, slice(start, start + cuts.length))
        for name, part in parts.items():
            dtype = self._dtypes[name]
            yield name, part if part.dtype == dtype else as_array(part, f"input '{name}'", dtype)
