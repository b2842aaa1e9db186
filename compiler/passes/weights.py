"""A layer's constant right factor as arrays, whose columns a pass can reorder and join. Codes stay codes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Self

import numpy as np

from vkplan.compiler.ir.dense_copy import copy_into, dense_copy
from vkplan.compiler.ir.dtypes import F16, F32, I32, U8, Array, DType
from vkplan.compiler.ir.evaluate import Evaluator
from vkplan.compiler.ir.expr import Const, Expr, IndexConst, Var, const
from vkplan.compiler.ir.indexing import Index, ceil_div, extent, extents
from vkplan.compiler.ir.nodes import Contract
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.quantised import WORD_BITS, Field, Quantised
from vkplan.compiler.ir.rewriting import find, substitution, walk
from vkplan.compiler.ir.values import Layout, Load, Value, Why
from vkplan.compiler.passes.fusion import is_constant
from vkplan.runtime.format.packing import Move, Packing

CODE_BITS = (4, 8)


@dataclass(frozen=True)
class Numbers:
    """Weights that are stored as they are, with the columns last."""

    name: str
    numbers: Array
    fp32_reason: str
    dtype: DType  # of the factor: int32 if they are bytes

    @property
    def format(self) -> object:
        return self.numbers.dtype, self.dtype, bool(self.fp32_reason)

    def taken(self, columns: Array) -> Self:
        return replace(self, numbers=self.numbers.take(columns, axis=-1))

    def at(self, column: Expr, k: Index) -> Expr:
        value = Value.constant(self.name, _dense(self.numbers))
        value.fp32_reason = self.fp32_reason
        return value[*k, column].cast(self.dtype)


@dataclass(frozen=True)
class Codes:
    """Weights in a quantised format. Each array has a row for each column of the product."""

    name: str
    words: Array  # of unsigned codes, filled from the low bits
    bits: int
    scales: Array  # for each block, and finite
    zeros: Array | int  # for each block, or for all
    block: int  # codes along the sum
    dtype: DType
    code_moves: tuple[Move, ...] = ()  # if the codes no longer lie in rows
    block_moves: tuple[Move, ...] = ()  # the same of the scales and the zero points

    @property
    def format(self) -> object:
        return self.bits, self.block, self.dtype, self.zeros if isinstance(self.zeros, int) else None

    def taken(self, columns: Array) -> Self:
        zeros = self.zeros if isinstance(self.zeros, int) else self.zeros[columns]
        return replace(self, words=self.words[columns], scales=self.scales[columns], zeros=zeros)

    def at(self, column: Expr, k: Index) -> Expr:
        (depth,), per_word = k, WORD_BITS // self.bits
        return self.number_at((column, depth // per_word), depth % per_word, (column, depth // self.block))

    def number_at(self, word: Index, position: Expr, block: Index) -> Expr:
        """From the place of its word and of its block in the arrays, and its own within the word."""
        held = f"holds {WORD_BITS // self.bits} codes of {self.bits} bits"
        words = _stored(f"{self.name}.codes", self.words, 4, "a 16-byte vector, the widest load", held)
        words.packing = Packing(self.bits, self.code_moves)

        def of_block(name: str, numbers: Array) -> Expr:
            run, why_run = (2, "two columns are read together") if numbers.ndim > 2 else (1, "read one at a time")
            value = _stored(f"{self.name}.{name}", numbers, run, why_run, f"one for each block of {self.block} codes")
            value.packing = Packing(value.dtype.bits, self.block_moves)
            return value[block].cast(self.dtype)

        zero = const(self.zeros, self.dtype) if isinstance(self.zeros, int) else of_block("zeros", self.zeros)
        return Quantised(Field.at(words[word], position, self.bits).code, zero, of_block("scales", self.scales)).number


Weights = Numbers | Codes


def is_layer(node: Contract) -> bool:
    """Whether it multiplies by one constant matrix."""
    is_matrix = not node.is_convolution and not node.batch and len(node.n) == 1 and bool(node.k)
    return is_matrix and all(isinstance(size, int) for size in extents(node.n + node.k)) and is_constant(node.right)


def weights_of(node: Contract) -> Weights | None:
    if not is_layer(node):
        return None
    right = node.right.args[0] if node.in_bytes and node.right.op is Op.CAST else node.right
    if not isinstance(right, Load):
        return codes_of(node)
    numbers = Evaluator().stored(right, node.k + node.n)
    return Numbers(right.tensor.name, numbers, right.tensor.fp32_reason, node.right.dtype)


def codes_of(node: Contract) -> Codes | None:
    """None unless the node is a layer whose weights are in blocks along the sum, or have a scale for each column."""
    right = node.right.args[0] if node.right.op is Op.CAST and node.right.args[0].dtype is F32 else node.right
    if not is_layer(node) or len(node.k) > 1 or node.right.dtype not in (F16, F32):
        return None
    if not (parts := Quantised.of(right)) or not (loads := find(Load, [parts.code])):
        return None
    (column,), (k,) = node.n, node.k
    if (block := _block_size(parts, k)) is None or (found := _words_of(parts.code, column, k)) is None:
        return None
    number = Var("block", ceil_div(extent(k), block))
    in_blocks, (words, bits, bias) = substitution({k: number * block}), found
    scales = Evaluator().stored(in_blocks(parts.scale), (column, number))
    if isinstance(parts.zero, Const):
        zeros: Array | int = int(parts.zero.value) + bias
    else:
        zeros = Evaluator().tabulate(in_blocks(parts.zero).cast(I32), (column, number)) + bias
        if zeros.min() < 0 or zeros.max() > U8.limits[1]:
            return None
        zeros = int(zeros.min()) if zeros.min() == zeros.max() else zeros.astype(np.uint8)
    codes = Codes(loads[0].tensor.name.removesuffix(".codes"), words, bits, scales, zeros, block, node.right.dtype)
    return codes if math.isfinite(peak_of(scales)) else None


def joined(parts: Sequence[Weights], in_turn: bool = False) -> Weights:
    """Weights of one format side by side, or with a column from each in turn."""
    first, name = parts[0], "+".join(each.name for each in parts)

    def whole(field: str, axis: int) -> Array:
        arrays = [getattr(each, field) for each in parts]
        shape = list(arrays[0].shape)
        ends = list(accumulate(array.shape[axis] for array in arrays))
        shape[axis] = ends[-1]
        result = np.empty(shape, np.result_type(*arrays))
        for number, (array, end) in enumerate(zip(arrays, ends, strict=True)):
            columns = slice(number, None, len(arrays)) if in_turn else slice(end - array.shape[axis], end)
            copy_into(result[..., columns] if axis else result[columns], array)
        return result

    if isinstance(first, Numbers):
        return replace(first, name=name, numbers=whole("numbers", -1))
    zeros = first.zeros if isinstance(first.zeros, int) else whole("zeros", 0)
    return replace(first, name=name, words=whole("words", 0), scales=whole("scales", 0), zeros=zeros)


def peak_of(numbers: Array) -> float:
    """The largest magnitude, or NaN. It is found from the bits, since NumPy computes slowly with halves."""
    bits = numbers.view(f"u{numbers.itemsize}")
    return float((bits & np.iinfo(bits.dtype).max >> 1).max(keepdims=True, initial=0).view(numbers.dtype).item())


def _block_size(parts: Quantised, k: Expr) -> int | None:
    """How many neighbours along the sum share a scale and a zero point."""
    divisions = (part.args[1] for part in walk([parts.scale, parts.zero]) if part.op is Op.FLOORDIV)
    size = min((each.value for each in divisions if isinstance(each, IndexConst)), default=int(extent(k)))
    member = Var("member", size)
    within = substitution({k: Var("block", ceil_div(extent(k), size)) * size + member})
    return size if all(member not in within(part).variables for part in (parts.scale, parts.zero)) else None


def _words_of(code: Expr, column: Expr, k: Expr) -> tuple[Array, int, int] | None:
    """The codes as words, their bits, and what was added to make them unsigned."""
    field = Field.of(code) or Field(code, const(0, U8), code.dtype.bits)
    holder, bits = field.holder, field.bits
    if bits not in CODE_BITS or not isinstance(holder, Load) or holder.dtype.bits % bits:
        return None
    # A holder has codes that are neighbours along the sum, in order; and so they need not be unpacked.
    count = holder.dtype.bits // bits
    number = Var("holder", ceil_div(extent(k), count))
    places = [substitution({k: number * count + position}) for position in range(count)]
    if any(at(holder) is not places[0](holder) or at(field.shift) != n * bits for n, at in enumerate(places)):
        return None
    held: Array = _dense(Evaluator().stored(places[0](holder), (column, number))).view(np.uint8)
    if bias := (code.dtype.kind == "int") << bits - 1:
        held = held ^ np.uint8(bias)
    if holder.dtype.bits == 4:  # NumPy gives each a byte
        held = _padded(held & 15, 2)
        held = held[:, ::2] | held[:, 1::2] << 4
    return _padded(held, 4).view("<u4"), bits, bias


def _dense(data: Array) -> Array:
    return data if data.flags.c_contiguous else dense_copy(data, data.dtype)


def _padded(rows: Array, multiple: int) -> Array:
    return np.pad(rows, [(0, 0), (0, extra)]) if (extra := -rows.shape[1] % multiple) else rows


def _stored(name: str, data: Array, elempack: int, why_pack: str, why_format: str) -> Value:
    value, why = Value.constant(name, _dense(data)), Why("quantised weights", why_pack, format=why_format)
    value.layout = Layout(value.dtype, value.dtype.bits, data.ndim - 1, elempack, why=why)
    return value
