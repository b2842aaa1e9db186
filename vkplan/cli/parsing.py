"""The text of option values. A name may hold any character, "=" too, so the value is what is found last."""

import json
import math
import os
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, TypeVar

import click

from vkplan.cli.files.arrays import SUFFIXES

T = TypeVar("T")


class Parsed(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    """An option's type, from a function that raises ValueError for text that it does not take."""

    def __init__(self, parse: Callable[[str], Any], example: str) -> None:
        self.name = parse.__name__
        self._parse, self._example = parse, example

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except (ValueError, RecursionError):
            self.fail(f"cannot read {value!r:.80}; write it like {self._example}", param, ctx)


def size(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text.strip()):
        raise ValueError(text)
    return int(text)


def extent(text: str) -> int | tuple[int, ...]:
    parts = tuple(map(size, text.split(":")))
    if len(parts) > 3:
        raise ValueError(text)
    return parts[0] if len(parts) == 1 else parts


def shape(text: str) -> tuple[int | tuple[int, ...], ...]:
    """Brackets are allowed, since shapes are printed with them."""
    inner = text.strip().strip("[]()").strip().removesuffix(",")
    return tuple(map(extent, inner.split(","))) if inner else ()


def named(parse: Callable[[str], T]) -> Callable[[str], tuple[str, T]]:
    def assignment(text: str) -> tuple[str, T]:
        name, _, value = text.rpartition("=")
        if not name:
            raise ValueError(text)
        return name, parse(value)

    return assignment


def constant(text: str) -> tuple[str, Any]:
    """A name with a number, a list, or the Path of an array."""
    for name, value in reversed(list(_splits(text))):
        if os.path.isfile(value) and Path(value).suffix.lower() in SUFFIXES:
            return name, Path(value)
    return named(_literal)(text)


def array_file(text: str) -> tuple[str | None, Path]:
    """NAME=PATH for any name, or a bare path."""
    if Path(text).suffix.lower() not in SUFFIXES:
        raise ValueError(text)
    return named_path(text, [name for name, _ in _splits(text)])


def _literal(text: str) -> Any:
    bare_list = "," in text and not text.lstrip().startswith("[")
    if not re.fullmatch(r"(true|false|[-+0-9.e,\[\]\s])+", text.lower()):
        raise ValueError(text)
    return json.loads(f"[{text.lower()}]" if bare_list else text.lower())


def numbers(text: str) -> tuple[float, ...]:
    """Each may be a fraction, as in 1/255."""
    found = []
    for part in text.split(","):
        above, slash, below = part.partition("/")
        divisor = float(below) if slash else 1.0
        found.append(float(above) / divisor if divisor else math.inf)
    if not all(map(math.isfinite, found)):
        raise ValueError(text)
    return tuple(found)


def interval(text: str) -> tuple[float, float]:
    low, high = numbers(text)
    if low == high:
        raise ValueError(text)
    return low, high


def image_size(text: str) -> tuple[int, int] | str:
    if text == "fit":
        return text
    width, height = map(size, re.split("[x×]", text.lower()))
    if not width or not height:
        raise ValueError(text)
    return width, height


def named_path(text: str, names: Collection[str]) -> tuple[str | None, Path]:
    """NAME=PATH for one of these names, or else a bare path. Of two readings, the one whose file exists wins."""
    readings: list[tuple[str | None, str]] = [(name, path) for name, path in _splits(text) if name in names]
    readings = [*reversed(readings), (None, text)]
    name, path = next((reading for reading in readings if os.path.exists(reading[1])), readings[0])
    return name, Path(path)


def _splits(text: str) -> Iterator[tuple[str, str]]:
    return ((text[:at], text[at + 1 :]) for at, character in enumerate(text) if character == "=" and at)


def state(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> str | dict[str, str]:
    if set(texts) == {"auto"}:
        return "auto"
    for text in texts:
        if not all(text.rpartition("=")):
            raise click.BadParameter(f"cannot read {text!r:.80}; write auto by itself, or pairs like h=next_h")
    return to_dictionary(context, option, tuple(map(named(str), texts)))


def to_dictionary(context: click.Context, option: click.Parameter, pairs: tuple[tuple[str, T], ...]) -> dict[str, T]:
    found: dict[str, T] = {}
    for name, value in pairs:
        if found.setdefault(name, value) != value:
            raise click.BadParameter(f"{name!r} is given twice, with different values")
    return found
