"""Values as C99 source."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

_LONGEST_STRING = 4095  # that every C99 compiler takes
# Not ?, which starts a trigraph; nor * or @, so that a comment, or a tool that reads one, sees nothing in it.
_PLAIN = frozenset(range(32, 127)) - frozenset(b'"\\?*@')


class Code(str):
    """Text that is C already. Any other string becomes a literal."""

    __slots__ = ()


Value: TypeAlias = int | float | str | tuple["Value", ...] | Mapping[str, "Value"]

NONE = Code("VKP_NONE")


def string(text: str) -> str:
    """A literal of printable ASCII, whatever the text holds."""
    return '"' + "".join(chr(byte) if byte in _PLAIN else f"\\{byte:03o}" for byte in _bytes_of(text)) + '"'


def initialiser(value: Value) -> str:
    """For data at file scope."""
    match value:
        case Code():
            return value
        case str() if len(data := _bytes_of(value)) > _LONGEST_STRING:
            return "(const char[]){" + "".join(f"'\\{byte:03o}', " for byte in data) + "0}"
        case str():
            return string(value)
        case bool():
            return str(value).lower()
        case float():
            return value.hex()
        case int():
            return f"{value}u" if value >= 1 << 63 else str(value)
        case tuple():
            return "{" + ", ".join(map(initialiser, value)) + "}"
    return "{" + ", ".join(f".{field} = {initialiser(each)}" for field, each in value.items()) + "}"


def array(kind: str, name: str, rows: Iterable[Value]) -> str:
    lines = [""]
    for row in rows:
        text = f" {initialiser(row)},"
        if lines[-1] and (not isinstance(row, int) or len(lines[-1] + text) > 116):
            lines.append("")
        lines[-1] += text
    return f"static const {kind} {name}[] = {{\n" + "".join(f"   {line}\n" for line in lines) + "};\n"


def function(head: str, body: Iterable[str]) -> str:
    return f"static {head} {{\n" + "".join(f"{line}\n" for line in indented(body)) + "}\n"


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _bytes_of(text: str) -> bytes:
    return text.encode(errors="backslashreplace")
