"""Connects a kernel's raw access functions to descriptors.

A tensor has a binding of its own. It has several if it is larger than one may be, and shares one with its
neighbours if the target has too few. Operands that lie in too many buffers for that are first gathered in one.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from vkplan.compiler.codegen.capabilities import Capability
from vkplan.compiler.codegen.images import format_of
from vkplan.compiler.codegen.kernel import Access
from vkplan.compiler.ir.indexing import ceil_div, round_up
from vkplan.compiler.ir.values import Value
from vkplan.compiler.plan.access_code import ACCESS_CODE, AccessCode, Use
from vkplan.runtime.format.records import Binding, Span
from vkplan.runtime.format.target import Target

_GATHERED_ALIGNMENT = 1024  # so that no matrix fragment straddles two bindings


class _Window(NamedTuple):
    """A range of one block, bound a chunk at a time."""

    operands: list[int]
    start: int
    end: int
    chunk: int

    @staticmethod
    def over(operands: list[int], spans: Mapping[int, Span], target: Target) -> "_Window":
        start = min(spans[number].offset for number in operands)
        end = max(spans[number].offset + spans[number].nbytes for number in operands)
        most = target.max_binding_bytes
        return _Window(operands, start, end, most if end - start <= most else 1 << most.bit_length() - 1)

    @property
    def bindings(self) -> int:
        return ceil_div(self.end - self.start, self.chunk)


def _windows(spans: Mapping[int, Span], target: Target) -> list[_Window]:
    separate = [_Window.over([number], spans, target) for number in spans]
    if sum(window.bindings for window in separate) <= target.max_storage_buffers:
        return separate
    by_block: defaultdict[int, list[int]] = defaultdict(list)
    for number, span in spans.items():
        by_block[span.block].append(number)
    return [_Window.over(operands, spans, target) for operands in by_block.values()]


def gathered(spans: Mapping[int, Span], block: int, target: Target) -> dict[int, Span] | None:
    """New places, side by side in `block`, for as few of the smallest operands as lets a dispatch bind them all.

    None if even that takes more bindings than the target has.
    """
    moved: dict[int, Span] = {}
    waiting, offset = sorted(spans, key=lambda number: -spans[number].nbytes), 0
    while sum(window.bindings for window in _windows({**spans, **moved}, target)) > target.max_storage_buffers:
        if not waiting or offset + (nbytes := spans[waiting[-1]].nbytes) > target.max_allocation_bytes:
            return None
        moved[waiting.pop()] = Span(block, offset, nbytes)
        offset += round_up(nbytes, _GATHERED_ALIGNMENT)
    return moved


class Binder:
    """The declarations of one dispatch. What differs between like layers goes into specialisation constants."""

    def __init__(self) -> None:
        self.bindings: list[Binding] = []
        self.constants: list[int] = []
        self.lines: list[str] = []
        self.capabilities: set[Capability] = set()  # that the lines use
        self.shares = False  # whether any binding serves several operands

    def specialise(self, name: str, value: int) -> str:
        self.lines.append(f"layout(constant_id = {len(self.constants)}) const int {name} = 0;")
        self.constants.append(value)
        return name

    def bind(self, binding: Binding) -> int:
        self.bindings.append(binding)
        return len(self.bindings) - 1

    def bind_image(self, number: int, value: Value, image: int, kind: Access) -> None:
        slot, name = self.bind(Binding(image, written=kind is Access.PAINT)), f"image{number}"
        if kind is Access.PAINT:
            self.lines.append(
                f"layout(binding = {slot}, {format_of(value.stored)}) uniform restrict writeonly image2D {name};"
            )
            self.lines.append(
                f"void paint_{number}(int x, int y, vec4 texel) {{ imageStore({name}, ivec2(x, y), texel); }}"
            )
        else:
            self.capabilities.add(Capability.TEXTURES)
            self.lines.append(f"layout(binding = {slot}) uniform texture2D {name};")
            self.lines.append(f"vec4 fetch_{number}(int x, int y) {{ return texelFetch({name}, ivec2(x, y), 0); }}")

    def bind_buffers(self, spans: Mapping[int, Span], kinds: Mapping[int, Sequence[Access]], target: Target) -> None:
        """Both mappings are by operand."""
        for group, start, end, chunk in _windows(spans, target):
            written = any(ACCESS_CODE[kind].use is not Use.READ for number in group for kind in kinds[number])
            block = spans[group[0]].block
            self.shares |= len(group) > 1
            slots = [
                self.bind(Binding(Span(block, at, min(chunk, end - at)), written)) for at in range(start, end, chunk)
            ]
            for number in group:
                offset = self.specialise(f"OFFSET{number}", spans[number].offset - start) if len(group) > 1 else ""
                for kind in kinds[number]:
                    self._declare(f"{kind}_{number}", ACCESS_CODE[kind], slots, chunk, offset)

    def _declare(self, function: str, access: AccessCode, slots: Sequence[int], chunk: int, offset: str) -> None:
        self.capabilities.update(access.capabilities)
        cases = []
        for part, slot in enumerate(slots):
            name, first = f"{function}_part{part}", part * chunk // access.nbytes
            self.lines.append(
                f"layout(binding = {slot}) {access.use} buffer {name.title()} {{ {access.element} {name}[]; }};"
            )
            statement = access.statement.format(name=name, at=f"uint(at - {first})" if first else "uint(at)")
            cases.append(
                f"if (at < {first + chunk // access.nbytes}) {{ {statement} }} else"
                if slot != slots[-1]
                else f"{{ {statement} }}"
            )
        shift = f"at += {offset} / {access.nbytes}; " if offset else ""
        self.lines.append(f"{access.returns} {function}(int at{access.arguments}) {{ {shift}{' '.join(cases)} }}")
