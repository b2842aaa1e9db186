"""The kinds of expression that exist only within a kernel, where loads and stores have become words of memory."""

from __future__ import annotations

from typing import Self

from vkplan.compiler.ir.dtypes import F16, F32, U32, DType
from vkplan.compiler.ir.expr import Expr, Result, const, lift
from vkplan.compiler.ir.indexing import Index
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.quantised import Field, Quantised
from vkplan.compiler.ir.values import Value


class Total(Result):
    """A stage's result for one lane: an element of the template's array `totalN`."""

    __slots__ = ("lane",)
    fields = ("stage", "lane")
    lane: int

    def __new__(cls, stage: int, lane: int, dtype: DType) -> Self:
        return cls._intern(dtype, (), (stage, lane))

    def _payload_rank(self) -> int:
        return hash(self.payload)


class MultiplyAdd(Expr):
    """a * b + c, which the device may round only once."""

    __slots__ = ()
    tag = "multiply_add"

    def __new__(cls, a: Expr, b: Expr, c: Expr) -> Self:
        return cls._intern(c.dtype, (a, b, c), ())


class OnePlusErf(Expr):
    """1 + erf(x), which takes half the instructions of erf alone."""

    __slots__ = ()
    tag = "one_plus_erf"

    def __new__(cls, x: Expr) -> Self:
        return cls._intern(F32, (x,), ())

    @staticmethod
    def standing_for(expr: Expr) -> Expr | None:
        """That sum, or the Gelu operator's 0.5 + 0.5 * erf(x), in terms of this."""
        one, half = const(1, F32), const(0.5, F32)
        for a, b in (expr.args, expr.args[::-1]) if expr.op is Op.ADD else ():
            if a is one and b.op is Op.ERF:
                return OnePlusErf(*b.args)
            if a is half and b.op is Op.MUL and b.args[0] is half and b.args[1].op is Op.ERF:
                return half * OnePlusErf(*b.args[1].args)
        return None


class Centred(Expr):
    """A field of a word, less a whole zero point. Placed in a float's mantissa, the code needs no conversion."""

    __slots__ = fields = ("bits",)
    tag = "centred"
    bits: int

    def __new__(cls, field: Field, zero: Expr) -> Self:
        return cls._intern(F32, (field.holder.cast(U32), field.shift, zero), (field.bits,))

    @staticmethod
    def standing_for(expr: Expr) -> Expr | None:
        parts = Quantised.of(expr) if expr.op is Op.SUB and expr.dtype in (F16, F32) else None
        return Centred(field, parts.zero) if parts and (field := Field.of(parts.code)) else None


class DecodedHalves(Expr):
    """A word of two halves: the numbers whose codes lie at one place in each half of a word, and in one block."""

    __slots__ = fields = ("bits",)
    tag = "decoded_halves"
    bits: int

    def __new__(cls, field: Field, zero: Expr, scale: HalfOf) -> Self:
        return cls._intern(U32, (field.holder, field.shift, zero, *scale.args, lift(scale.number)), (field.bits,))


class Read(Expr):
    """A vector of `words` from a buffer, or a texel. Unless its last operand holds, each word is the `fill`."""

    __slots__ = fields = ("tensor", "words", "fill")
    tag, needs_device, holds_tensor = "read", True, True
    tensor: Value
    words: int
    fill: int

    def __new__(cls, tensor: Value, words: int, place: Index, condition: Expr, fill: int = 0) -> Self:
        dtype = F32 if tensor.stored.storage == "image" else U32
        return cls._intern(dtype, (*place, condition), (tensor, words, fill))

    @property
    def is_texel(self) -> bool:
        return self.tensor.stored.storage == "image"


class _Part(Expr):
    __slots__ = fields = ("number",)
    number: int

    def __new__(cls, whole: Expr, number: int, dtype: DType) -> Self:
        return cls._intern(dtype, (whole,), (number,))

    def _payload_rank(self) -> int:
        return hash(self.number)


class Component(_Part):
    """One word of a read."""

    __slots__ = ()
    tag = "component"


class HalfOf(_Part):
    """One of the two fp16 numbers in a word."""

    __slots__ = ()
    tag = "unpack_half"


class ByteOf(_Part):
    """One of the four bytes of a word, signed if this is an int32."""

    __slots__ = ()
    tag = "unpack_byte"


class WordOf(_Part):
    """One of the two words of a 64-bit number."""

    __slots__ = ()
    tag = "split_words"


class _Pair(Expr):
    __slots__ = ()

    def __new__(cls, low: Expr, high: Expr, dtype: DType) -> Self:
        return cls._intern(dtype, (low, high), ())


class PackedHalves(_Pair):
    """A word of two numbers, each rounded to fp16."""

    __slots__ = ()
    tag = "pack_halves"


class PackedBytes(Expr):
    """A word of the low bytes of four int32."""

    __slots__ = ()
    tag = "pack_bytes"

    def __new__(cls, *numbers: Expr) -> Self:
        return cls._intern(U32, numbers, ())


class JoinedWords(_Pair):
    """The 64-bit number that two words hold."""

    __slots__ = ()
    tag = "join_words"
