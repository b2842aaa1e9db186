"""Expressions as GLSL statements, each operation in its own temporary."""

import math
from collections.abc import Callable

import numpy as np

from vkplan.compiler.ir.algebra import terms_of
from vkplan.compiler.ir.dtypes import BOOL, F32, F64, I32, I64, INDEX, U32, U64, DType
from vkplan.compiler.ir.expr import Expr
from vkplan.compiler.ir.number_formats import round_to
from vkplan.compiler.ir.scalar import INDEX_LIMIT, OPERATIONS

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


def type_of(dtype: DType) -> str:
    return _TYPES[dtype.register]


def literal(value: float, dtype: DType) -> str:
    register = dtype.register
    if register is BOOL:
        return "true" if value else "false"
    if register.is_float and not math.isfinite(value):
        return f"{type_of(dtype)}(uintBitsToFloat({np.float32(value).view(np.uint32):#x}u))"
    if register.is_float:
        text = f"{float(value)!r}lf" if register is F64 else f"{np.float32(value)!s}"
    else:
        suffix = "u" * (register.kind == "uint") + "l" * (register.bits == 64)
        wrapped = int(value) % (1 << register.bits)
        if register.kind != "uint" and not -(1 << register.bits - 1) < value < 1 << register.bits - 1:
            return f"{wrapped:#x}{suffix}"  # the least integer has no decimal literal
        text = f"{int(value)}{suffix}"
    return f"({text})" if text.startswith("-") else text


class Emitter:
    """The body of one function. `special` names or computes what involves the shader's surroundings."""

    def __init__(self, special: Callable[[Expr], str | Expr | None]) -> None:
        self.lines: list[str] = []
        self._special = special
        self._names: dict[Expr, str] = {}

    def __call__(self, expr: Expr) -> str:
        """An atom that holds the expression's value."""
        if (name := self._names.get(expr)) is None:
            found = self._special(expr)
            if found is None:
                found = self._emit(expr)
            name = self._names[expr] = found if isinstance(found, str) else self(found)
        return name

    def define(self, glsl_type: str, text: str) -> str:
        name = f"v{len(self.lines)}"
        self.lines.append(f"{glsl_type} {name} = {text};")
        return name

    def _emit(self, expr: Expr) -> str | Expr:
        match expr.op:
            case "const":
                return literal(expr.value, expr.dtype)
            case "var":
                return str(expr.value[0])
            case "result":
                return "total{}[{}]".format(*expr.value)
            case "cast":
                return self._cast(expr.args[0], expr.dtype)
            case "floordiv":
                return self._divide(*expr.args)
            case "mod":
                return self._remainder(*expr.args)
            case "lt" | "le" | "eq" if expr.args[0].dtype is I64 and all(map(_fits_32_bits, expr.args)):
                # It is cheaper, and Mesa 22.3 gets the wide comparison wrong.
                left, right = (self((arg.args[0] if arg.args else arg).cast(I32)) for arg in expr.args)
                return self.define("bool", OPERATIONS[expr.op].glsl_for(I32).format(left, right))
        glsl_type = "precise " * _scales_a_shift(expr) + type_of(expr.dtype)
        return self.define(glsl_type, self._operation(expr, [self(arg) for arg in expr.args]))

    def _operation(self, expr: Expr, args: list[str]) -> str:
        match expr.op:
            case "sum":
                terms, constant = terms_of(expr)
                parts = [
                    arg if weight == 1 else f"{arg} * {literal(weight, INDEX)}"
                    for arg, (_, weight) in zip(args, terms, strict=True)
                ]
                return " + ".join(parts + [literal(constant, INDEX)] * bool(constant))
            case "product" | "and" | "or":
                return {"product": " * ", "and": " && ", "or": " || "}[expr.op].join(args)
            case "not":
                return f"!{args[0]}"
            case "where":
                return "{} ? {} : {}".format(*args)
            case "bitcast":
                return f"{_BITCASTS.get((expr.args[0].dtype, expr.dtype), type_of(expr.dtype))}({args[0]})"
            case "unpack_half":
                return f"unpackHalf2x16({args[0]}).{'xy'[expr.value]}"
            case "pack_halves":
                return "packHalf2x16(vec2({}, {}))".format(*args)
            case "join_words":
                join = "packDouble2x32({})" if expr.dtype is F64 else type_of(expr.dtype) + "(packUint2x32({}))"
                return join.format("uvec2({}, {})".format(*args))
            case "split_words":
                whole = (
                    f"unpackDouble2x32({args[0]})"
                    if expr.args[0].dtype is F64
                    else f"unpackUint2x32(uint64_t({args[0]}))"
                )
                return f"{whole}.{'xy'[expr.value]}"
        operands = I32 if expr.args[0].dtype is INDEX else expr.args[0].dtype
        return _wrapped(OPERATIONS[expr.op].glsl_for(operands).format(*args, T=type_of(operands)), expr.dtype)

    def _cast(self, source: Expr, dtype: DType) -> str | Expr:
        if dtype.is_float and dtype.bits < 32:
            is_exact = dtype.bits == 16 and not source.dtype.is_float and source.dtype.bits <= 8
            return source.cast(F32) if is_exact else round_to(source.cast(F32), dtype)
        x, kind = self(source), source.dtype
        if dtype is BOOL:
            return self.define("bool", f"{x} != {literal(0, kind)}")
        if dtype is INDEX and kind.bits >= 32:
            low = 0 if kind.kind == "uint" else -INDEX_LIMIT
            x = f"clamp({x}, {literal(low, kind)}, {literal(INDEX_LIMIT, kind)})"
            if kind.is_float:  # NaN gets through the first clamp
                x = f"clamp(int({x}), {low}, {INDEX_LIMIT})"
        elif type_of(kind) == type_of(dtype) and dtype.bits >= 32:
            return x
        elif kind.is_float and not dtype.is_float and dtype.bits < 32:
            x = f"int({x})"
        return self.define(type_of(dtype), _wrapped(f"{type_of(dtype)}({x})", dtype))

    def _divide(self, dividend: Expr, divisor: Expr) -> str:
        x = self(dividend)
        if divisor.op == "const" and divisor.value.bit_count() == 1:
            return self.define("int", f"{x} >> {divisor.value.bit_length() - 1}")
        if dividend.low >= 0:
            return self.define("int", self._unsigned_quotient(x, dividend.high, divisor))
        sign = self.define("int", f"{x} >> 31")  # the floor of a negative quotient is ~(~x / d)
        largest = max(dividend.high, ~dividend.low)
        return self.define("int", f"{self._unsigned_quotient(f'{x} ^ {sign}', largest, divisor)} ^ {sign}")

    def _unsigned_quotient(self, x: str, largest: int, divisor: Expr) -> str:
        """By a constant, this is a multiplication and a shift."""
        if divisor.op != "const":
            return f"int(uint({x}) / uint({self(divisor)}))"
        for shift in range(1, 32):
            factor = -(-(1 << shift) // divisor.value)
            if factor * largest >= 1 << 32:
                break
            if (factor * divisor.value - (1 << shift)) * largest < 1 << shift:
                return f"int(uint({x}) * {factor}u >> {shift})"
        shift = divisor.value.bit_length() - 1
        return f"int(vk_mul_high(uint({x}), {-(-(1 << 32 + shift) // divisor.value)}u) >> {shift})"

    def _remainder(self, dividend: Expr, divisor: Expr) -> str:
        if divisor.op == "const" and divisor.value.bit_count() == 1:
            return self.define("int", f"{self(dividend)} & {divisor.value - 1}")
        return self.define("int", f"{self(dividend)} - {self(dividend // divisor)} * {self(divisor)}")


def _fits_32_bits(x: Expr) -> bool:
    if x.op == "const":
        return bool(-(1 << 31) <= x.value < 1 << 31)
    return x.op == "cast" and type_of(x.args[0].dtype) == "int"


def _scales_a_shift(expr: Expr) -> bool:
    """A driver may multiply `(x - a) * b` out, which loses every digit where x is near a."""
    if expr.op not in ("mul", "div") or not expr.dtype.is_float or all(arg.op != "const" for arg in expr.args):
        return False
    return any(part.op == "const" for arg in expr.args if arg.op in ("add", "sub") for part in arg.args)


def _wrapped(text: str, dtype: DType) -> str:
    narrow = dtype.kind in ("int", "uint") and dtype.bits < 32
    return f"bitfieldExtract({text}, 0, {dtype.bits})" if narrow else text
