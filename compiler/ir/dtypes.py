"""Number types."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """Floats narrower than 32 bits are computed as float32; only a store or a cast rounds them."""

    name: str
    kind: Literal["bool", "int", "uint", "float", "index"]
    bits: int
    numpy: np.dtype[Any]

    def __repr__(self) -> str:
        return self.name

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def register(self) -> "DType":
        """The type that holds a value of this one while it is being computed."""
        if self.bits >= 32 or self.kind == "bool":
            return self
        return {"float": F32, "int": I32, "uint": U32}[self.kind]

    @property
    def limits(self) -> tuple[float, float]:
        """The values below and above all others."""
        if self.is_float:
            return -np.inf, np.inf
        if self.kind == "bool":
            return False, True
        if self.kind == "uint":
            return 0, (1 << self.bits) - 1
        return -(1 << self.bits - 1), (1 << self.bits - 1) - 1


_BY_NUMPY: dict[np.dtype[Any], DType] = {}


def _define(kind: Literal["bool", "int", "uint", "float"], bits: int, scalar: DTypeLike) -> DType:
    numpy = np.dtype(scalar)
    _BY_NUMPY[numpy] = DType(numpy.name, kind, bits, numpy)
    return _BY_NUMPY[numpy]


def from_numpy(dtype: DTypeLike) -> DType:
    if np.dtype(dtype) not in _BY_NUMPY:
        raise NotImplementedError(f"tensors of type {np.dtype(dtype).name} are not supported")
    return _BY_NUMPY[np.dtype(dtype)]


# Dimensions and coordinates: exact in the compiler and 32 bits on the device. No tensor has this type.
INDEX = DType("index", "index", 32, np.dtype(np.int64))

BOOL = _define("bool", 8, np.bool_)
I2 = _define("int", 2, ml_dtypes.int2)
I4 = _define("int", 4, ml_dtypes.int4)
I8 = _define("int", 8, np.int8)
I16 = _define("int", 16, np.int16)
I32 = _define("int", 32, np.int32)
I64 = _define("int", 64, np.int64)
U2 = _define("uint", 2, ml_dtypes.uint2)
U4 = _define("uint", 4, ml_dtypes.uint4)
U8 = _define("uint", 8, np.uint8)
U16 = _define("uint", 16, np.uint16)
U32 = _define("uint", 32, np.uint32)
U64 = _define("uint", 64, np.uint64)
F4_E2M1 = _define("float", 4, ml_dtypes.float4_e2m1fn)
F6_E2M3 = _define("float", 8, ml_dtypes.float6_e2m3fn)  # six bits in a byte, which divides a word
F6_E3M2 = _define("float", 8, ml_dtypes.float6_e3m2fn)
F8_E4M3FN = _define("float", 8, ml_dtypes.float8_e4m3fn)
F8_E4M3FNUZ = _define("float", 8, ml_dtypes.float8_e4m3fnuz)
F8_E5M2 = _define("float", 8, ml_dtypes.float8_e5m2)
F8_E5M2FNUZ = _define("float", 8, ml_dtypes.float8_e5m2fnuz)
F8_E8M0 = _define("float", 8, ml_dtypes.float8_e8m0fnu)
BF16 = _define("float", 16, ml_dtypes.bfloat16)
F16 = _define("float", 16, np.float16)
F32 = _define("float", 32, np.float32)
F64 = _define("float", 64, np.float64)

HALF_MAX = 65504.0
