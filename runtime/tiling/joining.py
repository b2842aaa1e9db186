"""Joining the outputs of tiles."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from vkplan.runtime.copying import Job
from vkplan.runtime.destinations import check_array
from vkplan.runtime.format.errors import DeviceError
from vkplan.runtime.memory import Array
from vkplan.runtime.signature import Tensor
from vkplan.runtime.tensors import DeviceTensor, Pool, locate
from vkplan.runtime.tiling.cuts import Cuts, Piece
from vkplan.runtime.tiling.placing import Box, Placer

Tile: TypeAlias = tuple[int, ...]  # its number along each axis that is cut


class Joiner:
    """The device writes the outputs that are `placed`, in memory from the host's pool. The host copies the others."""

    def __init__(
        self, cuts: list[Cuts], out: Mapping[str, Array], placed: set[str], pool: Pool, placer: Placer
    ) -> None:
        self._cuts, self._out, self._pool, self._placer = cuts, out, pool, placer
        self.placed = placed
        self.wholes: dict[str, Array] = {}
        self._pieces: dict[str, dict[int, tuple[int, list[Piece]]]] = {}  # by output, and by the number of a cut

    def join(self, tile: Tile, outputs: Mapping[str, Tensor]) -> list[Job]:
        """Start the device's part, and return the host's."""
        jobs: list[Job] = []
        copies = []
        for name, output in outputs.items():
            if name not in self.wholes:
                self._begin(name, output)
            along, whole = self._pieces[name], self.wholes[name]
            if any(number for cut, number in enumerate(tile) if cut not in along):
                continue  # it does not depend on that axis, so the first tile gave it
            chosen = {axis: pieces[tile[cut]] for cut, (axis, pieces) in along.items()}
            share = [chosen.get(axis, Piece(slice(0, n), slice(0, n))) for axis, n in enumerate(output.shape)]
            sources, targets = tuple(piece.source for piece in share), tuple(piece.target for piece in share)
            if not (target := whole[targets or ...]).size:
                continue
            if name in self.placed and isinstance(output, DeviceTensor) and (found := locate(whole, self._pool.device)):
                boxes = Box(output._lease, 0, output.shape, sources), Box(*found, whole.shape, targets)
                copies.append((*boxes, whole.itemsize))
                continue
            source = (output.numpy() if isinstance(output, DeviceTensor) else output)[sources or ...]
            weights = _weights(share)
            jobs.append(
                (np.copyto, (target, source)) if weights is None else (_add_weighted, (target, source, weights))
            )
        if copies:
            self._placer.start(copies)
        return jobs

    def _begin(self, name: str, first: Tensor) -> None:
        shape, along = list(first.shape), self._pieces.setdefault(name, {})
        for number, cuts in enumerate(self._cuts):
            for field in (field for field in cuts.tiling.fields if field.output == name):
                length = first.shape[field.axis]
                shape[field.axis] = cuts.whole_length(field, length)
                along[number] = field.axis, cuts.pieces(field, length, "float" in first.dtype.name)
        if name in self._out:
            check_array(name, whole := self._out[name], first.dtype, tuple(shape))
            if any(pieces[0].weights is not None for _, pieces in along.values()):
                whole[...] = 0
        else:
            whole = self._new(name, tuple(shape), first.dtype)
        found = locate(whole, self._pool.device)
        if not found or not found[0].buffer.is_coherent or found[1] % whole.itemsize:
            self.placed.discard(name)
        self.wholes[name] = whole

    def _new(self, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        if name in self.placed and self._pool.can_lend:
            with suppress(DeviceError):  # it is larger than a buffer can be, or than the driver can pin
                return self._pool.array(shape, dtype)
        return np.zeros(shape, dtype)


def _weights(share: list[Piece]) -> Array | None:
    """Of each element of a blended share."""
    product: Array | None = None
    for inner_axes, piece in enumerate(reversed(share)):
        if piece.weights is not None:
            factor = piece.weights.reshape(-1, *[1] * inner_axes)
            product = factor if product is None else product * factor
    return product if product is None else np.broadcast_to(product, [p.source.stop - p.source.start for p in share])


def _add_weighted(target: Array, source: Array, weights: Array) -> None:
    target += (source * weights).astype(target.dtype, copy=False)
