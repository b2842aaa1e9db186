"""GLSL's words for types, numbers and operations, with a record of what those that were used require."""

import math

import numpy as np

from vkplan.compiler.codegen.capabilities import Capability
from vkplan.compiler.ir.dtypes import BOOL, F32, F64, I32, I64, INDEX, U32, U64, DType
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.scalar import OPERATIONS

_TYPES = {
    BOOL: "bool",
    INDEX: "int",
    I32: "int",
    U32: "uint",
    I64: "int64_t",
    U64: "uint64_t",
    F32: "float",
    F64: "double",
}
_WIDE = {I64: Capability.INT64, U64: Capability.INT64, F64: Capability.FLOAT64}
_BITCASTS = {
    (F32, U32): "floatBitsToUint",
    (F32, I32): "floatBitsToInt",
    (U32, F32): "uintBitsToFloat",
    (I32, F32): "intBitsToFloat",
    (F64, U64): "doubleBitsToUint64",
    (F64, I64): "doubleBitsToInt64",
    (U64, F64): "uint64BitsToDouble",
    (I64, F64): "int64BitsToDouble",
}


class Vocabulary:
    """All the code of one kernel takes its words from one of these."""

    def __init__(self) -> None:
        self.capabilities: set[Capability] = set()
        self.helpers: set[str] = set()  # the functions of the maths library that are called

    def type_of(self, dtype: DType) -> str:
        self._note(dtype)
        return _TYPES[dtype.register]

    def literal(self, value: float, dtype: DType) -> str:
        self._note(dtype)
        register = dtype.register
        if register is BOOL:
            return "true" if value else "false"
        if register.is_float and not math.isfinite(value):
            return f"{self.type_of(dtype)}(uintBitsToFloat({np.float32(value).view(np.uint32):#x}u))"
        if register.is_float:
            text = f"{float(value)!r}lf" if register is F64 else f"{np.float32(value)!s}"
        else:
            suffix = "u" * (register.kind == "uint") + "l" * (register.bits == 64)
            wrapped = int(value) % (1 << register.bits)
            if register.kind != "uint" and not -(1 << register.bits - 1) < value < 1 << register.bits - 1:
                return f"{wrapped:#x}{suffix}"  # the least integer has no decimal literal
            text = f"{int(value)}{suffix}"
        return f"({text})" if text.startswith("-") else text

    def operation(self, op: Op, dtype: DType, *operands: str) -> str:
        """A scalar operation on operands of this type."""
        form = OPERATIONS[op].glsl_for(dtype)
        if form.helper:
            self.helpers.add(form.helper)
        return form.text.format(*operands, T=self.type_of(dtype))

    def converted(self, x: str, source: DType, dtype: DType) -> str:
        return f"{self.type_of(dtype)}({x})"

    def reinterpreted(self, x: str, source: DType, dtype: DType) -> str:
        return f"{_BITCASTS.get((source, dtype), self.type_of(dtype))}({x})"

    def joined(self, low: str, high: str, dtype: DType) -> str:
        """The 64-bit number that two words hold."""
        words = f"uvec2({low}, {high})"
        return f"packDouble2x32({words})" if dtype is F64 else f"{self.type_of(dtype)}(packUint2x32({words}))"

    def word(self, x: str, dtype: DType, number: int) -> str:
        """One of the two words of a 64-bit number."""
        words = f"unpackDouble2x32({x})" if dtype is F64 else f"unpackUint2x32({self.type_of(U64)}({x}))"
        return f"{words}.{'xy'[number]}"

    def helper(self, name: str, *operands: str) -> str:
        """A call of a function of the maths library."""
        self.helpers.add(name)
        return f"{name}({', '.join(operands)})"

    def _note(self, dtype: DType) -> None:
        if dtype in _WIDE:
            self.capabilities.add(_WIDE[dtype])


def share_a_type(a: DType, b: DType) -> bool:
    return _TYPES[a.register] == _TYPES[b.register]
