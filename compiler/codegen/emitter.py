"""Expressions as GLSL statements, each operation in its own temporary."""

from collections.abc import Callable

from vkplan.compiler.codegen.kernel_expressions import (
    ByteOf,
    Centred,
    DecodedHalves,
    HalfOf,
    JoinedWords,
    MultiplyAdd,
    OnePlusErf,
    PackedBytes,
    PackedHalves,
    Total,
    WordOf,
)
from vkplan.compiler.codegen.special_values import Temptations
from vkplan.compiler.codegen.vocabulary import Vocabulary, share_a_type
from vkplan.compiler.codegen.wide_indices import without_wrapping
from vkplan.compiler.ir.conditionals import clamp, where
from vkplan.compiler.ir.dtypes import BF16, BOOL, F16, F32, F64, I32, I64, INDEX, U32, U64, DType
from vkplan.compiler.ir.expr import Const, Expr, IndexConst, Sum, Var, const, equal
from vkplan.compiler.ir.indexing import ceil_div
from vkplan.compiler.ir.number_formats import round_to
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.ranges import Ranges
from vkplan.compiler.ir.scalar import INDEX_LIMIT

_JOINERS = {Op.PRODUCT: " * ", Op.AND: " && ", Op.OR: " || "}


class Emitter:
    """The body of one function. `special` names or computes what involves the shader's surroundings."""

    def __init__(self, glsl: Vocabulary, special: Callable[[Expr], str | Expr | None]) -> None:
        self.lines: list[str] = []
        self._glsl, self._special = glsl, special
        self._names: dict[Expr, str] = {}
        self._temptations = Temptations()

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
        if isinstance(expr, Const):
            return self._glsl.literal(expr.value, expr.dtype)
        if isinstance(expr, Var):
            return expr.name
        if isinstance(expr, Total):
            return f"total{expr.stage}[{expr.lane}]"
        if (exact := without_wrapping(expr)) is not None:
            return exact
        if (shorter := OnePlusErf.standing_for(expr)) is not None:
            return shorter
        if (shorter := Centred.standing_for(expr)) is not None:
            return shorter
        match expr.op:
            case None:
                return self._compute(expr, self._combination(expr, *map(self, expr.args)))
            case Op.CAST:
                return self._cast(expr.args[0], expr.dtype)
            case Op.FLOORDIV:
                return self._divide(*expr.args)
            case Op.MOD:
                return self._remainder(*expr.args)
            case Op.SATURATE if expr.args[0].op is Op.EXACT_DIV:
                operands = self._operands(Op.DIV, expr.args[0].args) + [self(end) for end in expr.args[1:]]
                return self.define("int", self._glsl.helper("vk_saturate_quotient", *operands))
        return self._compute(expr, self._operation(expr.op, expr, self._operands(expr.op, expr.args)))

    def _compute(self, expr: Expr, text: str) -> str:
        """Without `precise`, a driver may treat floats as real numbers, for which (x + c) - c is x."""
        if not expr.dtype.is_float:
            return self.define(self._glsl.type_of(expr.dtype), text)
        name = self.define(f"precise {self._glsl.type_of(expr.dtype)}", text)
        self._temptations.note(name, expr.args, [self(arg) for arg in expr.args])
        return name

    def _operands(self, op: Op, operands: tuple[Expr, ...]) -> list[str]:
        names = [self(operand) for operand in operands]
        for number in self._temptations.among(op, operands, names):
            names[number] = self._glsl.helper("vk_hidden", names[number])
        return names

    def _operation(self, op: Op, expr: Expr, args: list[str]) -> str:
        source = expr.args[0].dtype
        if op in _JOINERS:
            return _JOINERS[op].join(args)
        match op:
            case Op.NOT:
                return f"!{args[0]}"
            case Op.WHERE:
                return "{} ? {} : {}".format(*args)
            case Op.BITCAST:
                return self._glsl.reinterpreted(args[0], source, expr.dtype)
        return _wrapped(self._glsl.operation(op, I32 if source is INDEX else source, *args), expr.dtype)

    def _combination(self, expr: Expr, *args: str) -> str:
        glsl = self._glsl
        match expr:
            case Sum():
                weighted = zip(args, expr.coefficients, strict=True)
                terms = [arg if weight == 1 else f"{arg} * {glsl.literal(weight, INDEX)}" for arg, weight in weighted]
                return " + ".join(terms + [glsl.literal(expr.constant, INDEX)] * bool(expr.constant))
            case MultiplyAdd():
                return f"fma({', '.join(self._operands(Op.MUL, expr.args[:2]))}, {args[2]})"
            case OnePlusErf():
                return glsl.helper("vk_one_plus_erf", *args)
            case Centred() | DecodedHalves():
                return glsl.helper(f"vk_{expr.tag}", *args, f"{expr.bits}u")
            case HalfOf():
                # A driver takes the way there and back for no change at all.
                word = glsl.helper("vk_hidden", *args) if isinstance(expr.args[0], PackedHalves) else args[0]
                return f"{glsl.helper('vk_unpack_halves', word)}.{'xy'[expr.number]}"
            case PackedHalves():
                return glsl.helper("vk_pack_halves", *args)
            case ByteOf():
                return f"bitfieldExtract({glsl.type_of(expr.dtype)}({args[0]}), {8 * expr.number}, 8)"
            case PackedBytes():
                return glsl.helper("vk_pack_bytes", *args)
            case JoinedWords():
                return glsl.joined(args[0], args[1], expr.dtype)
            case WordOf():
                return glsl.word(args[0], expr.args[0].dtype, expr.number)
        raise AssertionError(f"{expr} has no GLSL")

    def _cast(self, source: Expr, dtype: DType) -> str | Expr:
        is_long = dtype is BF16 and not source.dtype.is_float and max(map(abs, Ranges()(source))) > 1 << 24
        if is_long or (dtype is F16 and source.dtype is F64):
            return round_to(_rounded_to_odd(source), dtype)
        if dtype.is_float and dtype.bits < 32:
            is_exact = dtype.bits == 16 and not source.dtype.is_float and source.dtype.bits <= 8
            if dtype is F16 and not is_exact and source.op is not Op.BITCAST:  # quicker, but for the payload of a NaN
                return HalfOf(PackedHalves(source.cast(F32), const(0, F32), U32), 0, F32)
            return source.cast(F32) if is_exact else round_to(source.cast(F32), dtype)
        if dtype is F32 and source.op is Op.SATURATE and source.args[0].op is not Op.EXACT_DIV:
            return self.define("float", self._glsl.helper("vk_saturate_float", *map(self, source.args)))
        x, kind, glsl = self(source), source.dtype, self._glsl
        if kind.is_float and source.op is Op.CAST and all(map(_is_finer, (source.args[0].dtype, dtype))):
            x = glsl.helper("vk_hidden", x)  # or a driver takes the way there and back for no change at all
        if dtype is BOOL:
            return self.define("bool", f"{x} != {glsl.literal(0, kind)}")
        if dtype is INDEX and kind.bits >= 32:
            low = 0 if kind.kind == "uint" else -INDEX_LIMIT
            if kind in (I64, U64):
                return clamp(source, low, INDEX_LIMIT).cast(I32)
            x = f"clamp({x}, {glsl.literal(low, kind)}, {glsl.literal(INDEX_LIMIT, kind)})"
            if kind.is_float:  # NaN gets through the first clamp
                x = f"clamp(int({x}), {low}, {INDEX_LIMIT})"
        elif share_a_type(kind, dtype) and dtype.bits >= 32:
            return x
        elif kind.is_float and not dtype.is_float and dtype.bits < 32:
            x = f"int({x})"
        return self.define(glsl.type_of(dtype), _wrapped(glsl.converted(x, kind, dtype), dtype))

    def _divide(self, dividend: Expr, divisor: Expr) -> str:
        x = self(dividend)
        if isinstance(divisor, IndexConst) and divisor.value.bit_count() == 1:
            return self.define("int", f"{x} >> {divisor.value.bit_length() - 1}")
        if dividend.low >= 0:
            return self.define("int", self._unsigned_quotient(x, dividend.high, divisor))
        sign = self.define("int", f"{x} >> 31")  # the floor of a negative quotient is ~(~x / d)
        largest = max(dividend.high, ~dividend.low)
        return self.define("int", f"{self._unsigned_quotient(f'{x} ^ {sign}', largest, divisor)} ^ {sign}")

    def _unsigned_quotient(self, x: str, largest: int, divisor: Expr) -> str:
        """By a constant, this is a multiplication and a shift."""
        if not isinstance(divisor, IndexConst):
            return f"int(uint({x}) / uint({self(divisor)}))"
        for shift in range(1, 32):
            factor = ceil_div(1 << shift, divisor.value)
            if factor * largest >= 1 << 32:
                break
            if (factor * divisor.value - (1 << shift)) * largest < 1 << shift:
                return f"int(uint({x}) * {factor}u >> {shift})"
        shift = divisor.value.bit_length() - 1
        factor = ceil_div(1 << 32 + shift, divisor.value)
        return f"int({self._glsl.operation(Op.MUL_HIGH, U32, f'uint({x})', f'{factor}u')} >> {shift})"

    def _remainder(self, dividend: Expr, divisor: Expr) -> str:
        if isinstance(divisor, IndexConst) and divisor.value.bit_count() == 1:
            return self.define("int", f"{self(dividend)} & {divisor.value - 1}")
        return self.define("int", f"{self(dividend)} - {self(dividend // divisor)} * {self(divisor)}")


def _is_finer(dtype: DType) -> bool:
    """Whether it may hold numbers that a float32 has to round."""
    return dtype is F64 or not dtype.is_float


def _rounded_to_odd(wide: Expr) -> Expr:
    """A float32 that can be rounded again: its last bit says whether any were lost, so it is never a false tie."""
    x = wide if wide.dtype is not INDEX else wide.cast(I32 if Ranges().fit(wide) else I64)
    bits, back = x.cast(F32).bitcast(U32), x.cast(F32).cast(x.dtype)
    truncated = bits - where(x < 0, back < x, back > x).cast(U32)
    return where(equal(back, x), bits, truncated | 1).bitcast(F32)


def _wrapped(text: str, dtype: DType) -> str:
    narrow = dtype.kind in ("int", "uint") and dtype.bits < 32
    return f"bitfieldExtract({text}, 0, {dtype.bits})" if narrow else text
