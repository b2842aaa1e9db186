"""Joining the outputs of tiles."""

import mmap
from collections.abc import Iterator, Mapping
from math import prod
from typing import TypeAlias

import numpy as np

from vkplan.runtime.copying import Job
from vkplan.runtime.destinations import check_array
from vkplan.runtime.memory import Array
from vkplan.runtime.rounding import ceil_div
from vkplan.runtime.tiles import Cuts, Piece

Tile: TypeAlias = tuple[int, ...]  # its number along each axis that is cut


class Joiner:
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
                source, target = part_of(source, axis, piece.source), part_of(target, axis, piece.target)
                if piece.weights is not None:
                    factor = piece.weights.reshape(-1, *[1] * (source.ndim - axis - 1))
                    weights = factor if weights is None else weights * factor
            if weights is None:
                yield np.copyto, (target, source)
            else:
                yield _add_weighted, (target, source, np.broadcast_to(weights, source.shape))
            if name not in self._out and len(tile) > 1 and 0 in along:
                yield from self._readying(self.wholes[name], *along[0], tile)

    def _readying(self, whole: Array, axis: int, pieces: list[Piece], tile: Tile) -> Iterator[Job]:
        """Fault in a share of the next row of tiles. Its first tile would meet every page, and the device run dry."""
        if tile[0] + 1 < len(pieces):
            inner, counts = prod(whole.shape[axis + 1 :]), [len(cuts.starts) for cuts in self._cuts[1:]]
            first, end = (inner * piece.target.stop for piece in pieces[tile[0] : tile[0] + 2])
            rows = whole.reshape(prod(whole.shape[:axis]), whole.shape[axis] * inner)[:, first:end]
            number, step = int(np.ravel_multi_index(tile[1:], counts)), ceil_div(end - first, prod(counts))
            yield _touch, (rows[:, number * step : (number + 1) * step],)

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


def part_of(array: Array, axis: int, part: slice) -> Array:
    return array[(slice(None),) * axis + (part,)]


def _add_weighted(target: Array, source: Array, weights: Array) -> None:
    target += (source * weights).astype(target.dtype, copy=False)


def _touch(rows: Array) -> None:
    rows[..., :: mmap.PAGESIZE // rows.itemsize] = 0
