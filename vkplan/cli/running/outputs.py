"""From the results of runs to files."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from vkplan.cli.files.arrays import standard, write_npy, write_npz
from vkplan.cli.files.images import ImageOptions, Rendering
from vkplan.cli.files.picture import Traits
from vkplan.cli.files.picture_files import PictureFile
from vkplan.cli.files.suffixes import Kind, written_kind
from vkplan.installation import needing_extra
from vkplan.runtime.format.atomic_write import atomic_write
from vkplan.runtime.format.errors import Error
from vkplan.runtime.memory import Array

Sink = Callable[[Mapping[str, Array], Traits], None]


@dataclass(frozen=True)
class Destination:
    """A file or a folder, and the outputs that go to it."""

    names: tuple[str, ...]
    path: Path

    def chosen(self, results: Mapping[str, Array]) -> dict[str, Array]:
        if self.path.suffix.lower() != ".npz" and (name := self.names[0]) not in results:
            raise Error(f"with these inputs the model gives no '{name}', so there is nothing to write to '{self.path}'")
        return {name: results[name] for name in self.names if name in results}


@contextmanager
def writing(destination: Destination, image: ImageOptions, span: tuple[float, float] | None) -> Iterator[Sink]:
    """Yield a function that takes each frame's results. The file appears if the block ends well."""
    path, name = destination.path, destination.names[0]
    path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        if (kind := written_kind(path)) is Kind.ARRAYS:
            arrays = stack.enter_context(closing(_ArrayFile(path)))
            yield lambda results, traits: arrays.add(destination.chosen(results), traits)
            arrays.finish()
            return
        file = stack.enter_context(atomic_write(path))
        if kind is Kind.VIDEO:
            with needing_extra("video", "av", f"writing '{path}'"):
                from vkplan.cli.files.video.writing import VideoFile
        frames = stack.enter_context(closing(VideoFile(path, file))) if kind is Kind.VIDEO else PictureFile(path, file)
        yield lambda results, traits: frames.add(
            Rendering(name, destination.chosen(results)[name], image, span), traits
        )
        frames.finish()


class _ArrayFile:
    """A clip's results gain a first axis, of frames. They wait on the disk, since they may not fit in memory."""

    def __init__(self, path: Path) -> None:
        self._path, self._count = path, 0
        self._first: dict[str, Array] | None = None
        self._spools: dict[str, BinaryIO] = {}

    def add(self, results: dict[str, Array], traits: Traits) -> None:
        if self._first is None:
            self._first = results
        if not traits.clip:
            return
        if {name: each.shape for name, each in results.items()} != {n: each.shape for n, each in self._first.items()}:
            raise Error(f"cannot write '{self._path}': the outputs' shapes change from frame to frame")
        for name, array in results.items():
            if name not in self._spools:
                self._spools[name] = tempfile.TemporaryFile(dir=self._path.parent, prefix=".vkplan-")  # noqa: SIM115
            self._spools[name].write(standard(array).tobytes())
        self._count += 1

    def finish(self) -> None:
        arrays = {name: self._stacked(name, standard(array)) for name, array in (self._first or {}).items()}
        if self._path.suffix.lower() == ".npz":
            write_npz(self._path, arrays)
        else:
            write_npy(self._path, *arrays.values())

    def close(self) -> None:
        for spool in self._spools.values():
            spool.close()

    def _stacked(self, name: str, first: Array) -> Array:
        if name not in self._spools:
            return first
        shape = (self._count, *first.shape)
        self._spools[name].flush()
        return np.memmap(self._spools[name], first.dtype, "r", shape=shape) if first.size else first.reshape(shape)
