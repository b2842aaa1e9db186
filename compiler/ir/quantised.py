"""Numbers in a quantised format, as expressions: a code of a few bits, less a zero point, times a scale."""

from typing import NamedTuple

from vkplan.compiler.ir.dtypes import U8, U32
from vkplan.compiler.ir.expr import Apply, Const, Expr, const
from vkplan.compiler.ir.opcodes import Op

WORD_BITS = 32


class Field(NamedTuple):
    """Some bits of a byte or of a word, as an unsigned code."""

    holder: Expr
    shift: Expr
    bits: int

    @staticmethod
    def at(holder: Expr, position: Expr, bits: int) -> "Field":
        """Of a holder that is filled from its low bits."""
        return Field(holder, (position * bits).cast(U32), bits)

    @property
    def code(self) -> Expr:
        return (self.holder.cast(U32) >> self.shift & (1 << self.bits) - 1).cast(U8)

    @staticmethod
    def of(code: Expr) -> "Field | None":
        match code:
            case Apply(op=Op.CAST, args=(Apply(op=Op.BIT_AND, args=(shifted, Const(value=int(mask)))),)):
                word, shift = shifted.args if shifted.op is Op.SHIFT_RIGHT else (shifted, const(0, U32))
                found = Field(word.args[0] if word.op is Op.CAST else word, shift, mask.bit_length())
                return found if found.bits <= U8.bits and found.code is code else None
        return None


class Quantised(NamedTuple):
    """(code - zero) * scale. The zero point is a whole number; it and the scale are of the float type."""

    code: Expr
    zero: Expr
    scale: Expr

    @property
    def centred(self) -> Expr:
        return self.code.cast(self.scale.dtype) - self.zero

    @property
    def number(self) -> Expr:
        return self.centred * self.scale

    @staticmethod
    def of(x: Expr) -> "Quantised | None":
        if not x.dtype.is_float:
            return None
        centred, scale = x.args if x.op is Op.MUL else (x, const(1, x.dtype))
        number, zero = centred.args if centred.op is Op.SUB else (centred, const(0, x.dtype))
        is_whole = (
            float(zero.value).is_integer() and abs(zero.value) < 256 if isinstance(zero, Const) else _is_code(zero)
        )
        return Quantised(number.args[0], zero, scale) if _is_code(number) and is_whole else None


def _is_code(x: Expr) -> bool:
    return x.op is Op.CAST and x.args[0].dtype.kind in ("int", "uint") and x.args[0].dtype.bits <= U8.bits
