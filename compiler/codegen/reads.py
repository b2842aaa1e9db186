"""Loads as reads of memory.

Every lane is written as a scalar load. Those that provably fall in one aligned vector become one read, which the
emitter then shares, so that no template has to know a tensor's layout, elempack, storage or number format.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from vkplan.compiler.codegen.images import channels_of, image_place
from vkplan.compiler.codegen.kernel_expressions import (
    ByteOf,
    Component,
    DecodedHalves,
    HalfOf,
    JoinedWords,
    PackedBytes,
    PackedHalves,
    Read,
)
from vkplan.compiler.ir.algebra import alignment_of
from vkplan.compiler.ir.byte_codes import BYTES
from vkplan.compiler.ir.conditionals import where
from vkplan.compiler.ir.dtypes import F8_E8M0, F16, F32, I8, I32, U32, DType
from vkplan.compiler.ir.expr import FALSE, TRUE, Const, Expr, IndexConst, const, equal
from vkplan.compiler.ir.indexing import inside
from vkplan.compiler.ir.number_formats import decode
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.quantised import Field, Quantised
from vkplan.compiler.ir.spans import terms_of
from vkplan.compiler.ir.values import Layout, Load, Value


class Run(NamedTuple):
    """An aligned run of elements that one access can cover."""

    value: Value
    start: Expr
    length: int
    condition: Expr
    fill: int = 0  # the byte that stands for each one that is not read


def run_of(value: Value, address: Expr, condition: Expr) -> tuple[Run, int]:
    """The longest run that the layout and the address's known divisor allow, and the offset within it."""
    layout, constant = value.stored, terms_of(address)[1]
    is_widest = layout.elempack == 8 and layout.format in BYTES  # two of its vectors fit in one access
    length = min(16 if is_widest else max(layout.elempack, per_word(layout)), 128 // layout.bits)
    while alignment_of(address) % length:
        length //= 2
    return Run(value, address - constant % length, length, condition), constant % length


def per_word(layout: Layout) -> int:
    return max(32 // layout.bits, 1)


def _is_zero(x: Expr) -> bool:
    return isinstance(x, Const) and x.value == 0 and x.dtype is not F8_E8M0  # which has no zero


def _as_guarded_load(x: Expr) -> tuple[Load, Expr, int] | None:
    """With what a read that is skipped has to give: zeros, or for signed bytes any code, such as their zero point."""
    if isinstance(x, Load):
        return x, TRUE, 0
    if x.op is not Op.WHERE:
        return None
    guard, load, fill = x.args
    if isinstance(load, Load) and _is_zero(fill):
        return load, guard, 0
    load = load.args[0] if load.op is Op.CAST and load.dtype is I32 else load
    if isinstance(load, Load) and load.dtype is I8 and isinstance(fill, Const) and -128 <= fill.value < 128:
        return load, guard, int(fill.value)
    return None


class Reads:
    """Sees all the expressions of a function first, to know which loads are neighbours."""

    def __init__(self, roots: Iterable[Expr]) -> None:
        self._runs: dict[Expr, tuple[Run, int]] = {}
        self._offsets: defaultdict[Run, list[int]] = defaultdict(list)
        pending, seen = list(roots), set()
        while pending:
            if (part := pending.pop()) in seen:
                continue
            seen.add(part)
            if guarded := _as_guarded_load(part):
                self._note(part, *guarded)
                pending += [*guarded[0].args, guarded[1]]
            else:
                pending += part.args

    def _note(self, part: Expr, load: Load, guard: Expr, fill: int) -> None:
        value = load.tensor
        # Whatever cannot be proved in range is tested, so no load can fault.
        condition = guard & inside(load.args, value.stored.padded(value.shape))
        run, offset = run_of(value, value.stored.address(load.args, value.shape), condition)
        run, _ = self._runs[part] = run._replace(fill=fill), offset
        self._offsets[run].append(offset)

    def lower(self, part: Expr) -> Expr | None:
        """The element that a load, or a guarded load, gives."""
        if part not in self._runs:
            return None
        run, _ = self._runs[part]
        layout = run.value.stored
        if run.condition is FALSE:
            return const(run.fill, part.dtype.register)
        if layout.storage == "image" and (guarded := _as_guarded_load(part)):
            return _texel_element(guarded[0], run.condition)
        words, shift = self._words(part)
        if layout.bits == 64:
            return JoinedWords(words[0], words[1], layout.format)
        if layout.format is F16:
            if isinstance(shift, IndexConst):
                return HalfOf(words[0], shift.value // 16, F32)
            return HalfOf(words[0] >> shift.cast(U32), 0, F32)
        if layout.format in BYTES and part.dtype.bits <= 32:
            if isinstance(shift, IndexConst):
                return ByteOf(words[0], shift.value // 8, layout.format.register)
            return ByteOf(words[0] >> shift.cast(U32), 0, layout.format.register)
        bits = (
            words[0]
            if layout.bits == 32
            else words[0] >> shift.cast(U32) & (1 << min(layout.format.bits, layout.bits)) - 1
        )
        element = decode(bits, layout.format)
        return element.cast(part.dtype) if part.dtype.bits == 64 else element

    def _words(self, part: Expr) -> tuple[tuple[Expr, ...], Expr]:
        """The words that hold an element, from the narrowest read that serves its neighbours too; and its first bit."""
        run, offset = self._runs[part]
        layout, offsets = run.value.stored, self._offsets[run]
        length = max(1 << (min(offsets) ^ max(offsets)).bit_length(), per_word(layout))
        address, count = run.start + offset, length * layout.bits // 32
        read = Read(run.value, count, (address // length,), run.condition, run.fill % 256 * 0x01010101)
        first = offset % length * layout.bits // 32 if count > 1 else 0
        words = tuple(Component(read, first + n, U32) if count > 1 else read for n in range(max(layout.bits // 32, 1)))
        return words, address % per_word(layout) * layout.bits

    def pack_halves(self, a: Expr, b: Expr) -> Expr:
        """A word of two fp16 numbers. Halves that were read together pass through untouched."""
        a, b = self._unwrapped(a), self._unwrapped(b)
        if isinstance(a, HalfOf) and isinstance(b, HalfOf) and a.args == b.args and (a.number, b.number) == (0, 1):
            return a.args[0]
        if (decoded := self._decoded(a, b)) is not None:
            return decoded
        if a.op is b.op is Op.WHERE and a.args[0] is b.args[0]:
            return where(a.args[0], self.pack_halves(a.args[1], b.args[1]), self.pack_halves(a.args[2], b.args[2]))
        return const(0, U32) if a is b is const(0, a.dtype) else PackedHalves(a, b, U32)

    def _decoded(self, a: Expr, b: Expr) -> Expr | None:
        """Two quantised numbers at once, if they lie in shares. Only kernels on tensor cores meet those."""
        if not (first := Quantised.of(a)) or not (second := Quantised.of(b)) or first[1:] != second[1:]:
            return None
        low, high, scale = Field.of(first.code), Field.of(second.code), self._unwrapped(first.scale)
        if not low or not high or not isinstance(scale, HalfOf) or not isinstance(low.shift, Const):
            return None
        is_pair = high == low._replace(shift=low.shift + F16.bits)
        return DecodedHalves(low, first.zero, scale) if is_pair else None

    def pack_bytes(self, numbers: Sequence[Expr]) -> Expr:
        """A word of the low bytes of four integers. Bytes that were read together pass through untouched."""
        a, *_ = numbers = [self._low_byte(each) for each in numbers]
        if all(isinstance(each, ByteOf) and each.args == a.args and each.number == n for n, each in enumerate(numbers)):
            return a.args[0]
        if all(isinstance(each, Const) for each in numbers):
            return const(sum(int(each) % 256 << 8 * n for n, each in enumerate(numbers)), U32)
        if all(each.op is Op.WHERE and each.args[0] is a.args[0] for each in numbers):
            return where(a.args[0], *(self.pack_bytes([each.args[side] for each in numbers]) for side in (1, 2)))
        if all(each.op is Op.SUB and each.args[1] == 128 for each in numbers):  # unsigned bytes, as signed ones
            return self.pack_bytes([each.args[0] for each in numbers]) ^ 0x80808080
        return PackedBytes(*(each.cast(I32) for each in numbers))

    def _low_byte(self, x: Expr) -> Expr:
        while x.op is Op.CAST and all(each.kind in ("int", "uint") and 8 <= each.bits <= 32 for each in _types(x)):
            x = x.args[0]
        lowered = self.lower(x)
        return x if lowered is None else lowered

    def _unwrapped(self, x: Expr) -> Expr:
        if x.op is Op.CAST and _is_exact(x.args[0].dtype, x.dtype):
            return self._unwrapped(x.args[0])
        lowered = self.lower(x)
        return x if lowered is None else lowered


def _types(cast: Expr) -> tuple[DType, DType]:
    return cast.args[0].dtype, cast.dtype


def _is_exact(source: DType, destination: DType) -> bool:
    """Whether the cast changes nothing once its result is packed as a half."""
    return {source, destination} == {F16, F32}


def _texel_element(load: Load, condition: Expr) -> Expr:
    value = load.tensor
    across, row = image_place(load.args, value.shape, value.stored)
    channels = channels_of(value.stored)
    texel = Read(value, 4, (across // channels, row), condition)
    channel = across % channels
    element: Expr = Component(texel, 0, F32)
    for number in range(1, channels):
        element = where(equal(channel, number), Component(texel, number, F32), element)
    return element
