"""The way out of an error, in the words of the interface that the user called."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, TypeAlias

Interface: TypeAlias = Literal["command", "python", "InferenceSession"]
Size: TypeAlias = int | str | tuple[int | str, ...]  # or a range. A letter stands for a number that the user chooses

_interface: ContextVar[Interface] = ContextVar("interface", default="python")
_FLAGS = {"shapes": "shape", "dims": "dim", "constants": "const"}


@contextmanager
def speaking_for(interface: Interface) -> Iterator[None]:
    token = _interface.set(interface)
    try:
        yield
    finally:
        _interface.reset(token)


def advised(problem: str, *ways: str, in_session: str = "") -> str:
    """The problem and its ways out, less the empty ones. An InferenceSession's user has only the way `in_session`."""
    open_ways = [in_session] if _interface.get() == "InferenceSession" else ways
    return "; ".join(filter(None, [problem, ", or ".join(filter(None, open_ways))]))


def spelt(*, command: str, python: str) -> str:
    return command if _interface.get() == "command" else python


def option(name: str, value: str | Literal[True] | None = None) -> str:
    """One of the options of `compile`, by its name in Python."""
    flag = "--" + _FLAGS.get(name, name).replace("_", "-")
    if value is None:
        return spelt(command=flag, python=name)
    return spelt(command=flag if value is True else f"{flag} {shlex.quote(value)}", python=f"{name}={value!r}")


def dims(sizes: Mapping[str, Size]) -> str:
    return _by_name("dims", {name: extent(size) for name, size in sizes.items()})


def shapes(sizes: Mapping[str, Sequence[Size]]) -> str:
    def shape(axes: list[str]) -> str:
        return spelt(command=",".join(axes), python=f"({', '.join(axes)}{',' * (len(axes) == 1)})")

    return _by_name("shapes", {name: shape(list(map(extent, axes))) for name, axes in sizes.items()})


def constants(names: Sequence[str]) -> str:
    return _by_name("constants", dict.fromkeys(names, "..."))


def extent(size: Size) -> str:
    if not isinstance(size, tuple):
        return str(size)
    return spelt(command=":".join(map(str, size)), python=f"({', '.join(map(str, size))})")


def _by_name(name: str, values: Mapping[str, str]) -> str:
    flags = " ".join(option(name, f"{key}={value}") for key, value in values.items())
    entries = ", ".join(f"{key!r}: {value}" for key, value in values.items())
    return spelt(command=flags, python=f"{name}={{{entries}}}")


def one_size_for(dimensions: Sequence[str]) -> str:
    return f"give one size for {', '.join(dimensions)} with {option('dims')} or {option('shapes')}"


def with_wider_bound(problem: str, dimension: str) -> str:
    """A plan's messages hold no advice, since any interface may run it. This is for a size beyond its bound."""
    return advised(problem, dimension and f"compile with a wider {dims({dimension: ('LOW', 'HIGH')})}")


def with_remedy(fault: str, dimension: str, high: int) -> str:
    return advised(fault, f"let it shorten with {dims({dimension: (0, high)})}")


def for_lack_of_memory(problem: str, can_halve: bool = False) -> str:
    halves = f" or {option('precision', 'fp16')}" * can_halve
    in_session = f"drop other sessions, or use smaller inputs{halves}"
    return advised(problem, "close other sessions", f"compile with smaller sizes{halves}", in_session=in_session)


def in_tiles() -> str:
    """Not "add --tile", since `bench`, `verify` and a sample meet the same error."""
    return f"{spelt(command='`vkplan run --tile`', python='run_tiled')} takes it in pieces"


def for_lost_device(problem: str) -> str:
    return advised(problem, spelt(command="try again", python="load the plan again"), in_session="run again")
