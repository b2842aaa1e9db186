"""64-bit integers on a device that has none, as vectors of two words. shaders/words.glsl has their arithmetic."""

from vkplan.compiler.codegen.vocabulary import Vocabulary
from vkplan.compiler.ir.dtypes import F64, I64, U32, U64, DType
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.scalar import OPERATIONS
from vkplan.runtime.format.target import INT64, Target

_VECTORS = {I64: "ivec2", U64: "uvec2"}
# Their usual forms are right for a vector too.
_UNCHANGED = {Op.EQ, Op.BIT_AND, Op.BIT_OR, Op.BIT_XOR, Op.FLOOR, Op.CEIL, Op.TRUNC, Op.ROUND, Op.IS_NAN, Op.IS_INF}


class TwoWordVocabulary(Vocabulary):
    def type_of(self, dtype: DType) -> str:
        return _VECTORS.get(dtype) or super().type_of(dtype)

    def literal(self, value: float, dtype: DType) -> str:
        if dtype not in _VECTORS:
            return super().literal(value, dtype)
        high, low = divmod(int(value) % (1 << 64), 1 << 32)
        return self.joined(self.literal(low, U32), self.literal(high, U32), dtype)

    def operation(self, op: Op, dtype: DType, *operands: str) -> str:
        if dtype not in _VECTORS or op in _UNCHANGED:
            return super().operation(op, dtype, *operands)
        return f"{self.type_of(OPERATIONS[op].result or dtype)}({self.helper(f'vk_wide_{op.text}', *operands)})"

    def converted(self, x: str, source: DType, dtype: DType) -> str:
        if source in _VECTORS and dtype.is_float:
            return self.helper(f"vk_wide_to_{self.type_of(dtype)}", x)
        if dtype in _VECTORS and source.is_float:
            x = self.helper("vk_wide_truncate", x)
        elif dtype in _VECTORS and source not in _VECTORS:
            return self.joined(x, "0" if source.limits[0] == 0 else f"{x} >> 31", dtype)
        return super().converted(x, source, dtype)  # a scalar's constructor takes a vector's first word

    def reinterpreted(self, x: str, source: DType, dtype: DType) -> str:
        if F64 in (source, dtype):
            return self.joined(self.word(x, source, 0), self.word(x, source, 1), dtype)
        return super().reinterpreted(x, source, dtype)

    def joined(self, low: str, high: str, dtype: DType) -> str:
        return f"{_VECTORS[dtype]}({low}, {high})" if dtype in _VECTORS else super().joined(low, high, dtype)

    def word(self, x: str, dtype: DType, number: int) -> str:
        return f"uint({x}.{'xy'[number]})" if dtype in _VECTORS else super().word(x, dtype, number)


def vocabulary_for(target: Target) -> Vocabulary:
    return Vocabulary() if INT64 in target.features else TwoWordVocabulary()
