"""From `-i` options to arrays by input name."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from vkplan.cli.arrays import SUFFIXES, read_array, read_arrays
from vkplan.cli.images import ImageOptions, read_image
from vkplan.cli.parsing import named_path
from vkplan.request.checks import listing
from vkplan.runtime.format.errors import InputError
from vkplan.runtime.memory import Array
from vkplan.samples import Slot


def read_inputs(arguments: Sequence[str], slots: Sequence[Slot], image: ImageOptions) -> dict[str, Array]:
    by_name = {slot.name: slot for slot in slots}
    inputs: dict[str, Array] = {}
    for argument in arguments:
        for name, array in _read(argument, by_name, image):
            if name in inputs:
                raise InputError(f"input '{name}' is given twice")
            inputs[name] = array
    return inputs


def _read(argument: str, slots: dict[str, Slot], image: ImageOptions) -> Iterator[tuple[str, Array]]:
    name, path = named_path(argument, slots)
    if name is None and "=" in argument and not os.path.exists(path):
        raise InputError(f"there is no input {argument.rpartition('=')[0]!r}; the inputs are {listing(slots)}")
    if path.suffix.lower() not in SUFFIXES:
        name = name or _only(slots, path)
        yield name, read_image(path, slots[name], image)
    elif name is not None:
        yield name, read_array(path, name)
    else:
        arrays = read_arrays(path)
        if matching := [name for name in slots if name in arrays]:
            yield from ((name, arrays[name]) for name in matching)
        elif len(arrays) == 1:
            yield _only(slots, path), next(iter(arrays.values()))
        else:
            raise InputError(f"'{path}' holds {listing(arrays)}, but the inputs are {listing(slots)}")


def _only(slots: dict[str, Slot], path: Path) -> str:
    if len(slots) != 1:
        raise InputError(f"say which input '{path}' is for, as in -i NAME={path}; the inputs are {listing(slots)}")
    return next(iter(slots))
