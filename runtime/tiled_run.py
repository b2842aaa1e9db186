"""Running inputs tile by tile. The host cuts later tiles and joins earlier ones while the device works."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import product
from math import prod
from numbers import Integral
from typing import Any, Protocol, TypeAlias

import numpy as np

from vkplan.runtime.destinations import check_array
from vkplan.runtime.format.errors import InputError
from vkplan.runtime.format.records import PlanRecord
from vkplan.runtime.memory import Array
from vkplan.runtime.progress import Progress
from vkplan.runtime.signature import Signature, as_array
from vkplan.runtime.teamwork import Work, spread, threads_for
from vkplan.runtime.tiles import Cuts, Piece, cuts_for

Tile: TypeAlias = tuple[int, ...]  # its number along each axis that is cut
Job: TypeAlias = tuple[Callable[..., object], tuple[Array, ...]]  # work on each element of arrays of one shape


class Pending(Protocol):
    def result(self) -> dict[str, Any]: ...


class Runner(Protocol):
    def submit(self, inputs: Mapping[str, Any]) -> Pending: ...
    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array: ...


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

    def run(self, session: Runner, depth: int, out: Mapping[str, Array], progress: Progress | None) -> dict[str, Array]:
        """`depth` is how many tiles may be in flight."""
        for (output, array), (name, value) in product(out.items(), self._inputs.items()):
            if isinstance(value, np.ndarray) and np.may_share_memory(array, value):
                raise InputError(f"out['{output}'] overlaps input '{name}', which later tiles still have to read")
        count, joiner = prod(len(cuts.starts) for cuts in self.cuts), _Joiner(self.cuts, out)
        pending: deque[tuple[Tile, dict[str, Array], Pending]] = deque()
        tiles, done = product(*(range(len(cuts.starts)) for cuts in self.cuts)), 0
        while done < count:
            jobs: list[Job] = []
            staged: dict[str, Array] = {}
            if (tile := next(tiles, None)) is None or len(pending) == depth:
                finished, staged, run = pending.popleft()
                jobs += joiner.jobs(finished, run.result())
                done += 1
            for name, part in self._parts(tile) if tile else ():
                if name not in staged:
                    staged[name] = session.empty(part.shape, part.dtype)
                jobs.append((np.copyto, (staged[name], part)))
            _do(jobs)
            if tile:
                pending.append((tile, staged, session.submit(self._inputs | staged)))
            if progress and (done or len(pending) == 1):
                progress("tiles", done, count)
        return joiner.wholes

    def _parts(self, tile: Tile) -> Iterator[tuple[str, Array]]:
        parts: dict[str, Array] = {}
        for cuts, number in zip(self.cuts, tile, strict=True):
            for name, axis in cuts.tiling.inputs:
                start = cuts.starts[number]
                parts[name] = _along(parts.get(name, self._inputs[name]), axis, slice(start, start + cuts.length))
        for name, part in parts.items():
            dtype = self._dtypes[name]
            yield name, part if part.dtype == dtype else as_array(part, f"input '{name}'", dtype)


class _Joiner:
    """Puts each tile's outputs in their places."""

    def __init__(self, cuts: list[Cuts], out: Mapping[str, Array]) -> None:
        self._cuts, self._out = cuts, out
        self.wholes: dict[str, Array] = {}
        self._pieces: dict[str, dict[int, tuple[int, list[Piece]]]] = {}  # by output, and by the number of a cut

    def jobs(self, tile: Tile, outputs: Mapping[str, Array]) -> Iterator[Job]:
        for name, source in outputs.items():
            if name not in self.wholes:
                self._begin(name, source)
            along, target, weights = self._pieces[name], self.wholes[name], None
            if any(number for cut, number in enumerate(tile) if cut not in along):
                continue  # it does not depend on that axis, so the first tile gave it
            for cut, (axis, pieces) in along.items():
                piece = pieces[tile[cut]]
                source, target = _along(source, axis, piece.source), _along(target, axis, piece.target)
                if piece.weights is not None:
                    factor = piece.weights.reshape(-1, *[1] * (source.ndim - axis - 1))
                    weights = factor if weights is None else weights * factor
            if weights is None:
                yield np.copyto, (target, source)
            else:
                yield _add_weighted, (target, source, np.broadcast_to(weights, source.shape))

    def _begin(self, name: str, first: Array) -> None:
        shape, along = list(first.shape), self._pieces.setdefault(name, {})
        for number, cuts in enumerate(self._cuts):
            for field in (field for field in cuts.tiling.fields if field.output == name):
                length = first.shape[field.axis]
                shape[field.axis] = cuts.whole_length(field, length)
                along[number] = field.axis, cuts.pieces(field, length, "float" in first.dtype.name)
        if name not in self._out:
            self.wholes[name] = np.zeros(shape, first.dtype)
            return
        self.wholes[name] = given = self._out[name]
        check_array(name, given, first.dtype, tuple(shape))
        if any(pieces[0].weights is not None for _, pieces in along.values()):
            given[...] = 0


def _along(array: Array, axis: int, part: slice) -> Array:
    return array[(slice(None),) * axis + (part,)]


def _add_weighted(target: Array, source: Array, weights: Array) -> None:
    target += (source * weights).astype(target.dtype, copy=False)


def _do(jobs: list[Job]) -> None:
    threads = threads_for(sum(arrays[0].nbytes for _, arrays in jobs))
    spread([share for job in jobs for share in _in_shares(*job)], threads)


def _in_shares(work: Callable[..., object], arrays: tuple[Array, ...]) -> Iterator[Work]:
    """Split along the outermost axis that is long enough."""
    shares = threads_for(arrays[0].nbytes)
    axis = next((axis for axis, size in enumerate(arrays[0].shape) if size >= 4 * shares), None)
    if axis is None or shares == 1:
        yield partial(work, *arrays)
        return
    for parts in zip(*(np.array_split(array, shares, axis) for array in arrays), strict=True):
        yield partial(work, *parts)
