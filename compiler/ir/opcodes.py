"""The names of the operations that need nothing but their operands."""

from enum import Enum, auto
from typing import Literal, TypeAlias


class Op(Enum):
    """A member's text orders operands and is in the keys of tuning records, so it must not change."""

    @staticmethod
    def _generate_next_value_(name: str, *_: object) -> str:
        return name.lower()

    def __init__(self, text: str) -> None:
        self.text = text

    __hash__ = object.__hash__  # Enum's own is in Python, and interning hashes an Op for each expression

    # On indices alone. `algebra` simplifies them.
    PRODUCT = auto()
    FLOORDIV = auto()
    MOD = auto()

    AND = auto()
    OR = auto()
    NOT = auto()
    WHERE = auto()  # both sides are computed
    CAST = auto()  # to the expression's type, as is the next
    BITCAST = auto()

    # `scalar` defines the rest.
    ADD = auto()
    SUB = auto()
    MUL = auto()
    MUL_HIGH = auto()
    MULTIPLY_ADD = auto()
    DIV = auto()
    EXACT_DIV = auto()
    FMOD = auto()
    FLOOR_MOD = auto()
    POW = auto()
    NEG = auto()
    ABS = auto()
    SIGN = auto()
    MIN = auto()
    MAX = auto()
    FLOOR = auto()
    CEIL = auto()
    TRUNC = auto()
    ROUND = auto()
    SATURATE = auto()
    SQRT = auto()
    RSQRT = auto()
    EXP = auto()
    EXPM1 = auto()
    LOG = auto()
    LOG1P = auto()
    SIGMOID = auto()
    ERF = auto()
    SIN = auto()
    COS = auto()
    TAN = auto()
    ASIN = auto()
    ACOS = auto()
    ATAN = auto()
    SINH = auto()
    COSH = auto()
    TANH = auto()
    ASINH = auto()
    ACOSH = auto()
    ATANH = auto()
    IS_NAN = auto()
    IS_INF = auto()
    LT = auto()
    LE = auto()
    EQ = auto()
    BIT_AND = auto()
    BIT_OR = auto()
    BIT_XOR = auto()
    SHIFT_LEFT = auto()
    SHIFT_RIGHT = auto()


Combiner: TypeAlias = Literal[Op.ADD, Op.MUL, Op.MIN, Op.MAX]  # on truth values, MIN is "all" and MAX is "any"
