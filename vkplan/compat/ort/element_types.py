"""Between NumPy's types, ONNX's numbers for them and onnxruntime's names."""

import re
from typing import Any

import numpy as np

from vkplan.compat.ort.errors import misuse
from vkplan.installation import needing_all
from vkplan.runtime.tensors import checked_form

_PACKED = re.compile(r"u?int[24]|float[46]_\w+")  # ONNX packs these, and NumPy gives each a byte


def dtype_of(element_type: Any) -> np.dtype[Any]:
    """Of a number in `onnx.TensorProto.DataType`, or of whatever NumPy takes for a type."""
    if isinstance(element_type, int):
        if element_type not in _onnx().helper.get_all_tensor_dtypes():
            raise misuse(f"{element_type} is not an ONNX element type")
        element_type = _onnx().helper.tensor_dtype_to_np_dtype(element_type)
    return checked_form((), element_type)[1]


def dtype_of_memory(element_type: Any) -> np.dtype[Any]:
    """The same, for memory that the caller has laid out."""
    if _PACKED.fullmatch((dtype := dtype_of(element_type)).name):
        raise misuse(f"packed {dtype.name} cannot be used in place; give ortvalue_from_numpy an array of that type")
    return dtype


def number_of(dtype: np.dtype[Any]) -> int:
    return int(_onnx().helper.np_dtype_to_tensor_dtype(dtype))


def name_of(number: int) -> str:
    """Such as "float", as in "tensor(float)"."""
    kinds = _onnx().TensorProto.DataType
    return str(kinds.Name(number if number in kinds.values() else 0).lower())


def _onnx() -> Any:
    with needing_all("naming ONNX's types"):
        import onnx
    return onnx
