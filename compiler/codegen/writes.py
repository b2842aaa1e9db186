"""Stores as writes to memory, joined into vectors wherever lanes provably fill one."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from vkplan.compiler.codegen.images import channels_of, image_place, texel_of
from vkplan.compiler.codegen.kernel import Access
from vkplan.compiler.codegen.kernel_expressions import WordOf
from vkplan.compiler.codegen.reads import Reads, Run, per_word, run_of
from vkplan.compiler.ir.byte_codes import BYTES
from vkplan.compiler.ir.dtypes import F16, U32
from vkplan.compiler.ir.expr import FALSE, Expr, const
from vkplan.compiler.ir.nodes import Store
from vkplan.compiler.ir.number_formats import encode
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.values import Layout, Value
from vkplan.runtime.format.target import STORAGE_8BIT, STORAGE_16BIT, Target

_PUTS = {1: Access.PUT1, 2: Access.PUT2, 4: Access.PUT4}  # by words
_NARROW_PUTS = {8: (Access.PUT8BITS, STORAGE_8BIT), 16: (Access.PUT16BITS, STORAGE_16BIT)}  # by bits


class Write(NamedTuple):
    """A call of one of a tensor's access functions: `access(*place, vector(*parts))` if the condition holds."""

    value: Value
    access: Access
    condition: Expr
    place: tuple[Expr, ...]
    parts: tuple[Expr, ...]


def writes_for(stores: Iterable[Store], reads: Reads, target: Target) -> Iterator[Write]:
    runs: defaultdict[Run, dict[int, Store]] = defaultdict(dict)
    for store in stores:
        if store.guard is not FALSE:
            value = store.target
            run, offset = run_of(value, value.stored.address(store.index, value.shape), store.guard)
            runs[run][offset] = store
    for run, lanes in runs.items():
        if run.value.stored.storage == "image":
            yield from _texel_writes(run, lanes)
        else:
            yield from _buffer_writes(run, lanes, range(run.length), reads, target)


def _texel_writes(run: Run, lanes: dict[int, Store]) -> Iterator[Write]:
    layout = run.value.stored
    channels = channels_of(layout)
    for first in sorted({offset - offset % channels for offset in lanes}):
        across, row = image_place(lanes[first].index, run.value.shape, layout)
        parts = tuple(lanes[first + channel].body for channel in range(channels))
        yield Write(run.value, Access.PAINT, run.condition, (across // channels, row), texel_of(parts, layout))


def _buffer_writes(run: Run, lanes: dict[int, Store], span: range, reads: Reads, target: Target) -> Iterator[Write]:
    layout = run.value.stored
    if len(span) >= per_word(layout) and all(offset in lanes for offset in span):
        words = words_of([lanes[offset].body for offset in span], layout, reads)
        yield Write(run.value, _PUTS[len(words)], run.condition, ((run.start + span.start) // len(span),), words)
    elif len(span) > 1:
        for half in (span[: len(span) // 2], span[len(span) // 2 :]):
            yield from _buffer_writes(run, lanes, half, reads, target)
    elif span.start in lanes:
        address, (bits,) = run.start + span.start, words_of([lanes[span.start].body], layout, reads)
        put, feature = _NARROW_PUTS[layout.bits]
        if feature in target.features:
            yield Write(run.value, put, run.condition, (address,), (bits,))
        else:  # other threads own the rest of the word
            shift = (address % per_word(layout) * layout.bits).cast(U32)
            mask = const((1 << layout.bits) - 1, U32) << shift
            yield Write(run.value, Access.MERGE, run.condition, (address // per_word(layout),), (mask, bits << shift))


def words_of(elements: Sequence[Expr], layout: Layout, reads: Reads) -> tuple[Expr, ...]:
    """Neighbouring elements as they lie in memory."""
    if layout.bits == 64:
        return tuple(WordOf(element, half, U32) for element in elements for half in (0, 1))
    words = []
    for start in range(0, len(elements), per_word(layout)):
        group = elements[start : start + per_word(layout)]
        if layout.format is F16 and not any(map(_is_raw_bits, group)):
            words.append(reads.pack_halves(group[0], group[1] if len(group) > 1 else const(0, group[0].dtype)))
        elif layout.format in BYTES and len(group) == 4 and group[0].dtype in BYTES:
            words.append(reads.pack_bytes(group))
        else:
            word: Expr = const(0, U32)
            for number, element in enumerate(group):
                word |= encode(element, layout.format) << number * layout.bits
            words.append(word)
    return tuple(words)


def _is_raw_bits(x: Expr) -> bool:
    """Whether a BitCast made it. A device's own conversion to half may change the payload of a NaN."""
    return x.op is Op.CAST and x.args[0].op is Op.BITCAST
