"""The scalar operations, each defined once with its NumPy and GLSL forms side by side."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from vkplan.compiler.ir.dtypes import BOOL, INDEX, Array, DType

# A value cast to an index saturates here, which leaves room to add an extent within 32 bits.
INDEX_LIMIT = 1 << 30


@dataclass(frozen=True)
class Operation:
    """Operands share one type, and arrive in its register type."""

    numpy: Callable[..., Any]
    # A format string over the operands and the GLSL type {T}, or one for each register type's name or
    # kind, with "" for the rest. Functions named vk_* come from shaders/maths.glsl.
    glsl: str | Mapping[str, str]
    cost: int = 1
    result: DType | None = None  # None: the operands' type

    def glsl_for(self, dtype: DType) -> str:
        if isinstance(self.glsl, str):
            return self.glsl
        for key in (dtype.register.name, dtype.kind, ""):
            if key in self.glsl:
                return self.glsl[key]
        raise NotImplementedError(f"this operation is not available for {dtype}")


def _divide(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


TRANSCENDENTAL = 8

OPERATIONS: dict[str, Operation] = {
    "add": Operation(np.add, "{0} + {1}"),
    "sub": Operation(np.subtract, "{0} - {1}"),
    "mul": Operation(np.multiply, "{0} * {1}"),
    "div": Operation(_divide, "{0} / {1}", cost=2),  # integers truncate
    "neg": Operation(np.negative, "-{0}"),
    "abs": Operation(np.abs, {"uint": "{0}", "": "abs({0})"}),
    "min": Operation(np.minimum, {"bool": "{0} && {1}", "float": "vk_min({0}, {1})", "": "min({0}, {1})"}),
    "max": Operation(np.maximum, {"bool": "{0} || {1}", "float": "vk_max({0}, {1})", "": "max({0}, {1})"}),
    "floor": Operation(np.floor, "floor({0})"),
    "sqrt": Operation(np.sqrt, "sqrt({0})", cost=2),
    "exp": Operation(np.exp, "exp({0})", cost=TRANSCENDENTAL),
    "erf": Operation(np.vectorize(math.erf, otypes=[float]), "vk_erf({0})", cost=TRANSCENDENTAL),
    "lt": Operation(np.less, "{0} < {1}", result=BOOL),
    "le": Operation(np.less_equal, "{0} <= {1}", result=BOOL),
    "eq": Operation(np.equal, "{0} == {1}", result=BOOL),
    "bit_and": Operation(np.bitwise_and, "{0} & {1}"),
    "bit_or": Operation(np.bitwise_or, "{0} | {1}"),
    "bit_xor": Operation(np.bitwise_xor, "{0} ^ {1}"),
    "shift_left": Operation(np.left_shift, "{0} << {1}"),  # by less than the register's width
    "shift_right": Operation(np.right_shift, "{0} >> {1}"),
}


def compute(name: str, dtype: DType, *operands: Array) -> Array:
    """Apply an operation whose result has this type."""
    with np.errstate(all="ignore"):
        result = np.asarray(OPERATIONS[name].numpy(*operands))
    return result.astype(dtype.register.numpy, copy=False) if dtype.is_float else convert(result, dtype)


def convert(values: Array, dtype: DType) -> Array:
    """Cast to the register type of `dtype`: floats round to even and overflow, integers truncate and wrap."""
    with np.errstate(all="ignore"):
        if dtype is INDEX:
            return np.asarray(np.clip(np.nan_to_num(values.astype(np.float64)), -INDEX_LIMIT, INDEX_LIMIT), np.int64)
        if values.dtype.kind == "f" and dtype.kind in ("int", "uint") and dtype.bits < 32:
            values = values.astype(np.int32)
        return values.astype(dtype.numpy, copy=False).astype(dtype.register.numpy, copy=False)
