"""64-bit integer arithmetic in 32 bits, wherever ranges allow it or only the low word is wanted."""

from vkplan.compiler.codegen.kernel_expressions import JoinedWords
from vkplan.compiler.codegen.reads import Reads
from vkplan.compiler.ir.conditionals import where
from vkplan.compiler.ir.dtypes import BOOL, I32, I64, U64
from vkplan.compiler.ir.expr import Apply, Expr, apply
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.ranges import Ranges

_WIDE = (I64, U64)
_MODULAR = {Op.ADD, Op.SUB, Op.MUL, Op.NEG, Op.BIT_AND, Op.BIT_OR, Op.BIT_XOR}  # low words give the low word
_SHIFTS = {Op.SHIFT_LEFT, Op.SHIFT_RIGHT}


class Narrowing:
    """Each step moves a cast to int32 one operation nearer to the leaves, where it meets a cast from 32 bits."""

    def __init__(self, reads: Reads) -> None:
        self._reads, self._ranges = reads, Ranges()

    def __call__(self, x: Apply) -> Expr | None:
        """A cheaper way to compute an operation, if there is one."""
        source = x.args[-1]
        if source.dtype not in _WIDE:
            return None
        if x.op is Op.CAST and x.dtype is I32:
            return self._low_word(source)
        if x.op is Op.CAST:
            wraps = x.dtype.kind in ("int", "uint") and x.dtype not in _WIDE
            return source.cast(I32).cast(x.dtype) if wraps or self._ranges.fit(source) else None
        if x.dtype is BOOL:  # besides, Mesa 22.3 gets a wide comparison of narrow numbers wrong
            return _in_int32(x) if self._ranges.fit(*x.args) else None
        low = self._low_word(x) if x.dtype in _WIDE and self._ranges.fit(x) else None
        return None if low is None else low.cast(x.dtype)

    def _low_word(self, x: Expr) -> Expr | None:
        if (element := self._reads.lower(x)) is not None:
            return element.cast(I32)
        if isinstance(x, JoinedWords):
            return x.args[0].bitcast(I32)
        if not isinstance(x, Apply):
            return None
        if x.op in (Op.CAST, Op.BITCAST):
            return None if x.args[0].dtype.is_float else x.args[0].cast(I32)
        if x.op is Op.WHERE:
            return where(x.args[0], x.args[1].cast(I32), x.args[2].cast(I32))
        if x.op in _SHIFTS and self._ranges(x.args[1])[1] >= I32.bits:
            return None
        return _in_int32(x) if x.op in _MODULAR or self._ranges.fit(*x.args) else None


def _in_int32(x: Apply) -> Expr:
    return apply(x.op, *(arg.cast(I32) for arg in x.args))
