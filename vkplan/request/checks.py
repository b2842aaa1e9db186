"""Checking the values of options, so that a mistake is named before any work is done."""

import operator
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np

from vkplan.runtime.format.errors import Error
from vkplan.runtime.format.records import Symbol
from vkplan.runtime.rounding import round_up

T = TypeVar("T")

MAX_SIZE = (1 << 31) - 1  # sizes are 32-bit integers on the device
_LISTED = 12


def listing(names: Iterable[object]) -> str:
    shown = [repr(name) for name in names]
    rest = f" and {len(shown) - _LISTED} more" if len(shown) > _LISTED else ""
    return ", ".join(shown[:_LISTED]) + rest if shown else "none"


def choice(value: Any, what: str, choices: tuple[Any, ...]) -> Any:
    if not any(type(value) is type(each) and value == each for each in choices):
        raise Error(f"{what} must be one of {listing(choices)}, not {value!r:.60}")
    return value


def integer(value: Any, what: str, low: int = 0, high: int = MAX_SIZE) -> int:
    if not isinstance(value, int | np.integer) or isinstance(value, bool) or not low <= value <= high:
        raise Error(f"{what} must be a whole number from {low} to {high}, not {value!r:.60}")
    return operator.index(value)


def positive(value: Any, what: str) -> float:
    if not isinstance(value, int | float | np.floating) or isinstance(value, bool) or not 0 < value < 1e300:
        raise Error(f"{what} must be a number above 0, not {value!r:.60}")
    return float(value)


def extent(value: Any, what: str) -> int | tuple[int, ...]:
    """A size, or a range whose ends are both multiples of its step."""
    if not isinstance(value, tuple | list):
        return integer(value, what)
    if len(value) not in (2, 3):
        raise Error(f"{what} must be a size, (min, max) or (min, max, multiple), not {value!r:.60}")
    low, high = integer(value[0], f"the minimum of {what}"), integer(value[1], f"the maximum of {what}")
    multiple = integer(value[2], f"the multiple of {what}", low=1) if len(value) == 3 else 1
    first, last = round_up(low, multiple), high // multiple * multiple
    if first > last:
        kind = "size" if multiple == 1 else f"multiple of {multiple}"
        raise Error(f"{what} is an empty range: there is no {kind} from {low} to {high}")
    return first if first == last else (first, last) if multiple == 1 else (first, last, multiple)


def shape(value: Any, what: str) -> tuple[int | tuple[int, ...], ...]:
    if not isinstance(value, tuple | list):
        raise Error(f"{what} must be a sequence of sizes, such as (1, 3, 224, 224), not {value!r:.60}")
    return tuple(extent(size, f"axis {axis} of {what}") for axis, size in enumerate(value))


def by_name(value: Any, what: str, check: Callable[[Any, str], T]) -> dict[str, T]:
    if value is None:
        return {}
    if not isinstance(value, Mapping) or not all(isinstance(name, str) for name in value):
        raise Error(f"{what} must be a dictionary by name, not {value!r:.60}")
    return {name: check(item, f"{what}[{name!r}]") for name, item in value.items()}


def names(value: Any, what: str) -> frozenset[str]:
    """One name or several."""
    several = [value] if isinstance(value, str) else value
    if not isinstance(several, Collection) or not all(isinstance(name, str) for name in several):
        raise Error(f"{what} must be a name or a list of names, not {value!r:.60}")
    return frozenset(several)


def state(value: Any) -> Literal["auto"] | dict[str, str]:
    if isinstance(value, str) and value == "auto":
        return "auto"
    pairs = {} if value is None else value
    if not isinstance(pairs, Mapping) or not all(isinstance(name, str) for pair in pairs.items() for name in pair):
        raise Error(f"state must be 'auto' or a dictionary of output names by input name, not {value!r:.60}")
    return dict(pairs)


def among(given: Iterable[str], known: Collection[str], what: str) -> None:
    if unknown := sorted(set(given).difference(known)):
        close = get_close_matches(unknown[0], known) if len(known) > _LISTED else []
        hint = f"did you mean {listing(close)}?" if close else f"the choices are: {listing(known)}"
        raise Error(f"there is no {what} {listing(unknown)}; {hint}")


def within(sizes: Mapping[str, int], symbols: Iterable[Symbol]) -> None:
    ranges = {symbol.name: symbol for symbol in symbols}
    among(sizes, ranges, "ranged dimension")
    for name, size in sizes.items():
        if not ranges[name].allows(size):
            raise Error(f"dimension '{name}' is {ranges[name].range_text}, so it cannot be {size}")


def path(value: Any, what: str) -> Path | None:
    if value is None:
        return None
    if not isinstance(value, str | os.PathLike) or not os.fspath(value) or "\0" in os.fsdecode(value):
        raise Error(f"{what} must be a path, not {value!r:.60}")
    return Path(os.fsdecode(value))


def destination(file: Path, sources: Iterable[Path] = ()) -> Path:
    """A file that will be written after long work, which a mistyped path would waste."""
    if os.path.isdir(file):
        raise Error(f"cannot write '{file}': it is a folder")
    if not os.path.isdir(file.parent):
        raise Error(f"cannot write '{file}': there is no folder '{file.parent}'")
    if os.path.isfile(file) and any(os.path.isfile(source) and file.samefile(source) for source in sources):
        raise Error(f"cannot write '{file}': it is what this command reads")
    return file
