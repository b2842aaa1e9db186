"""Made-up inputs for trials. They vary, so that a wrong kernel gives a wrong answer."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from vkplan.compiler.codegen.schedule import Sizes
from vkplan.compiler.ir.dtypes import BOOL, F32, I32, U32, DType
from vkplan.compiler.ir.expr import Expr, apply
from vkplan.compiler.ir.indexing import Index, flatten
from vkplan.compiler.ir.nodes import Map, Primitive
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.rewriting import find
from vkplan.compiler.ir.values import Load, Value

_INTEGERS = range(-32, 96)  # small, so that sums stay as far from saturating as real ones; most are valid as lengths


def stand_ins(nodes: Collection[Primitive], sizes: Sizes) -> dict[Value, Map]:
    """For each input that is not a constant, a node that fills a tensor like it."""
    lengths = _indexed_lengths(nodes, sizes)
    inputs = dict.fromkeys(value for node in nodes for value in node.inputs if value.data is None)
    return {value: _filled(value, seed, lengths.get(value)) for seed, value in enumerate(inputs)}


def _indexed_lengths(nodes: Iterable[Primitive], sizes: Sizes) -> dict[Value, int]:
    """For each tensor that supplies coordinates, the shortest axis that they run along."""
    lengths: dict[Value, int] = {}
    for load in (load for node in nodes for load in node.loads):
        for at, size in zip(load.args, load.tensor.shape, strict=True):
            for source in find(Load, [at]):
                length = max(sizes(size), 1)
                lengths[source.tensor] = min(length, lengths.get(source.tensor, length))
    return lengths


def _filled(value: Value, seed: int, indexed_length: int | None) -> Map:
    integers = _INTEGERS if indexed_length is None else range(indexed_length)

    def element(index: Index) -> Expr:
        return _drawn(_mixed(flatten(index, value.shape), seed), value.dtype, integers)

    return Map.filling(replace(value, layout=replace(value.stored)), element)


def _mixed(position: Expr, seed: int) -> Expr:
    """32 bits that look random. Each tensor has a seed of its own, or two of one shape would be equal."""
    bits = (position.cast(U32) + (seed + 1) * 0x632BE5AB % 2**32) * 0x9E3779B1
    bits = (bits ^ bits >> 15) * 0x85EBCA6B
    return bits ^ bits >> 13


def _drawn(bits: Expr, dtype: DType, integers: range) -> Expr:
    """A float between -1 and 1, a truth value, or one of the integers that the type can hold."""
    if dtype.is_float:
        return ((bits >> 16).cast(F32) / 2**15 - 1).cast(dtype)
    if dtype is BOOL:
        return bits < 1 << 31
    least, most = map(int, dtype.limits)
    first, last = max(integers[0], least), min(integers[-1], most)
    return (apply(Op.FMOD, bits, last - first + 1).cast(I32) + first).cast(dtype)
