"""From `-i` options to arrays by input name."""

import os
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from vkplan.cli.files.arrays import check_readable, read_array, read_arrays
from vkplan.cli.files.images import ImageOptions, channels_of, tensor_of
from vkplan.cli.files.picture import Traits
from vkplan.cli.files.pixels import decode
from vkplan.cli.files.suffixes import Kind, kind_of
from vkplan.cli.parsing import named_path
from vkplan.installation import needing_extra
from vkplan.request.checks import listing
from vkplan.runtime.format.errors import InputError
from vkplan.runtime.memory import Array
from vkplan.samples import Slot


@dataclass(frozen=True)
class Source:
    name: str | None
    path: Path


@dataclass(frozen=True)
class Frame:
    """The inputs of one run, and the traits of the picture among them."""

    inputs: dict[str, Array]
    traits: Traits | None = None

    @property
    def moves(self) -> bool:
        return bool(self.traits and self.traits.clip)


def read_inputs(arguments: Sequence[str], slots: Sequence[Slot], image: ImageOptions) -> dict[str, Array]:
    reader = Reader(slots, image, [slot.name for slot in slots])
    return merged(reader.still(reader.source(argument)) for argument in arguments)


def merged(parts: Iterable[Mapping[str, Array]]) -> dict[str, Array]:
    inputs: dict[str, Array] = {}
    for part in parts:
        if twice := [name for name in part if name in inputs]:
            raise InputError(f"input '{twice[0]}' is given twice")
        inputs.update(part)
    return inputs


class Reader:
    """A file that is given without a name is for the only one of `unnamed`."""

    def __init__(self, slots: Sequence[Slot], image: ImageOptions, unnamed: Sequence[str]) -> None:
        self._slots, self._image, self._unnamed = {slot.name: slot for slot in slots}, image, unnamed

    def source(self, argument: str) -> Source:
        name, path = named_path(argument, self._slots)
        if name is None and "=" in argument and not os.path.exists(path):
            unknown = argument.rpartition("=")[0]
            raise InputError(f"there is no input {unknown!r}; the inputs are {listing(self._slots)}")
        return Source(name, path)

    def slot(self, source: Source) -> Slot:
        if source.name is None and len(self._unnamed) != 1:
            path, names = source.path, listing(self._slots)
            raise InputError(f"say which input '{path}' is for, as in -i NAME={path}; the inputs are {names}")
        return self._slots[self._unnamed[0] if source.name is None else source.name]

    def still(self, source: Source) -> dict[str, Array]:
        with closing(self._frames(source, keep_alpha=False)) as frames:
            frame = next(frames)
        if frame.moves:
            raise InputError(f"'{source.path}' has several frames, and only one picture can be used here")
        return frame.inputs

    def frames(self, sources: Sequence[Source], keep_alpha: bool) -> Generator[Frame]:
        """Files of several frames go in step, and the others stay. Traits are the first clip's, or picture's."""
        with ExitStack() as stack:
            streams = [stack.enter_context(closing(self._frames(source, keep_alpha))) for source in sources]
            parts = [next(stream) for stream in streams]
            moving = [place for place, part in enumerate(parts) if part.moves]
            while True:
                traits = [part.traits for part in [*(parts[place] for place in moving), *parts] if part.traits]
                yield Frame(merged(part.inputs for part in parts), traits[0] if traits else None)
                following = {place: part for place in moving if (part := next(streams[place], None))}
                if not following:
                    return
                if len(following) < len(moving):
                    raise InputError(f"{listing(str(sources[place].path) for place in moving)} differ in length")
                parts = [following.get(place, part) for place, part in enumerate(parts)]

    def _frames(self, source: Source, keep_alpha: bool) -> Generator[Frame]:
        if (kind := kind_of(source.path)) is Kind.ARRAYS:
            yield Frame(dict(self._arrays(source)))
            return
        slot = self.slot(source)
        channels = channels_of(slot, self._image)
        if kind is Kind.VIDEO:
            check_readable(source.path)
            with needing_extra("video", "av", f"reading '{source.path}'"):
                from vkplan.cli.files.video.reading import decode_video
        pictures = (decode_video if kind is Kind.VIDEO else decode)(source.path, channels, keep_alpha)
        with closing(pictures):
            for picture in pictures:
                yield Frame({slot.name: tensor_of(picture.pixels, slot, self._image)}, picture.traits)

    def _arrays(self, source: Source) -> Iterator[tuple[str, Array]]:
        if source.name is not None:
            yield source.name, read_array(source.path, source.name)
            return
        arrays = read_arrays(source.path)
        if matching := [name for name in self._slots if name in arrays]:
            yield from ((name, arrays[name]) for name in matching)
        elif len(arrays) == 1:
            yield self.slot(source).name, next(iter(arrays.values()))
        else:
            raise InputError(f"'{source.path}' holds {listing(arrays)}, but the inputs are {listing(self._slots)}")
