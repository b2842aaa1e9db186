"""Connects a kernel's raw access functions to descriptors.

A tensor has a binding of its own. It has several if it is larger than one may be, and shares one with its
neighbours if the target has too few.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from vkplan.compiler.codegen.images import format_of
from vkplan.compiler.ir.values import Value
from vkplan.runtime.plan import Binding, Span
from vkplan.runtime.target import Target


class _Access(NamedTuple):
    element: str
    nbytes: int
    qualifiers: str
    returns: str
    arguments: str
    statement: str  # over the array {name} and the index {at}


def _get(element: str, nbytes: int, qualifiers: str = "restrict readonly") -> _Access:
    return _Access(element, nbytes, qualifiers, element, "", "return {name}[{at}];")


def _put(element: str, nbytes: int, given: str = "", qualifiers: str = "restrict writeonly") -> _Access:
    return _Access(
        element, nbytes, qualifiers, "void", f", {given or element} value", f"{{name}}[{{at}}] = {element}(value);"
    )


def _swap(element: str, nbytes: int) -> _Access:
    arguments = f", {element} expected, {element} value"
    return _Access(element, nbytes, "", element, arguments, "return atomicCompSwap({name}[{at}], expected, value);")


_ACCESSES = {
    "get1": _get("uint", 4),
    "get2": _get("uvec2", 8),
    "get4": _get("uvec4", 16),
    "put1": _put("uint", 4),
    "put2": _put("uvec2", 8),
    "put4": _put("uvec4", 16),
    "put8bits": _put("uint8_t", 1, "uint"),
    "put16bits": _put("uint16_t", 2, "uint"),
    "merge": _Access(
        "uint", 4, "", "void", ", uvec2 bits", "atomicAnd({name}[{at}], ~bits.x); atomicOr({name}[{at}], bits.y);"
    ),
    "swap32": _swap("uint", 4),
    "swap64": _swap("uint64_t", 8),
    "send": _put("uvec4", 16, qualifiers="coherent"),
    "receive": _get("uvec4", 16, "coherent"),
    "count": _Access("uint", 4, "coherent", "uint", ", uint amount", "return atomicAdd({name}[{at}], amount);"),
    "fragment": _Access(
        "uvec4", 16, "restrict readonly", "RIGHT", "",
        "RIGHT fragment; coopMatLoad(fragment, {name}, {at}, FRAGMENT_K / 8, COLUMN_MAJOR); return fragment;",
    ),
    "raise": _Access("uint", 4, "", "void", ", uint fault", "atomicMax({name}[{at}], fault);"),
}  # fmt: skip


class Binder:
    """The declarations of one dispatch. What differs between like layers goes into specialisation constants."""

    def __init__(self) -> None:
        self.bindings: list[Binding] = []
        self.constants: list[int] = []
        self.lines: list[str] = []

    def specialise(self, name: str, value: int) -> str:
        self.lines.append(f"layout(constant_id = {len(self.constants)}) const int {name} = 0;")
        self.constants.append(value)
        return name

    def bind(self, binding: Binding) -> int:
        self.bindings.append(binding)
        return len(self.bindings) - 1

    def bind_image(self, number: int, value: Value, image: int, kind: str) -> None:
        slot, name = self.bind(Binding(image, written=kind == "paint")), f"image{number}"
        if kind == "paint":
            self.lines.append(
                f"layout(binding = {slot}, {format_of(value.stored)}) uniform restrict writeonly image2D {name};"
            )
            self.lines.append(
                f"void paint_{number}(int x, int y, vec4 texel) {{ imageStore({name}, ivec2(x, y), texel); }}"
            )
        else:
            self.lines.append(f"layout(binding = {slot}) uniform texture2D {name};")
            self.lines.append(f"vec4 fetch_{number}(int x, int y) {{ return texelFetch({name}, ivec2(x, y), 0); }}")

    def bind_buffers(self, spans: Mapping[int, Span], kinds: Mapping[int, Sequence[str]], target: Target) -> None:
        """Both mappings are by operand."""
        chunk = target.max_binding_bytes
        if any(span.nbytes > chunk for span in spans.values()):
            chunk = 1 << chunk.bit_length() - 1
        groups = [[number] for number in spans]
        if sum(-(-span.nbytes // chunk) for span in spans.values()) > target.max_storage_buffers:
            by_block: defaultdict[int, list[int]] = defaultdict(list)
            for number, span in spans.items():
                by_block[span.block].append(number)
            groups = list(by_block.values())
        for group in groups:
            start = min(spans[number].offset for number in group)
            end = max(spans[number].offset + spans[number].nbytes for number in group)
            written = any("readonly" not in _ACCESSES[kind].qualifiers for number in group for kind in kinds[number])
            block = spans[group[0]].block
            slots = [
                self.bind(Binding(Span(block, at, min(chunk, end - at)), written)) for at in range(start, end, chunk)
            ]
            for number in group:
                offset = self.specialise(f"OFFSET{number}", spans[number].offset - start) if len(group) > 1 else ""
                for kind in kinds[number]:
                    self._declare(f"{kind}_{number}", _ACCESSES[kind], slots, chunk, offset)

    def _declare(self, function: str, access: _Access, slots: Sequence[int], chunk: int, offset: str) -> None:
        cases = []
        for part, slot in enumerate(slots):
            name, first = f"{function}_part{part}", part * chunk // access.nbytes
            self.lines.append(
                f"layout(binding = {slot}) {access.qualifiers} buffer {name.title()} {{ {access.element} {name}[]; }};"
            )
            statement = access.statement.format(name=name, at=f"uint(at - {first})" if first else "uint(at)")
            cases.append(
                f"if (at < {first + chunk // access.nbytes}) {{ {statement} }} else"
                if slot != slots[-1]
                else f"{{ {statement} }}"
            )
        shift = f"at += {offset} / {access.nbytes}; " if offset else ""
        self.lines.append(f"{access.returns} {function}(int at{access.arguments}) {{ {shift}{' '.join(cases)} }}")
