"""The conversions of types that optimum uses at each run."""

from importlib import import_module
from typing import Any

import numpy as np
from onnx import TensorProto

from vkplan.compat.ort.element_types import dtype_of


class TypeHelper:
    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        return int(TensorProto.DataType.Value(ort_type.removeprefix("tensor(").removesuffix(")").upper()))

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return dtype_of(TypeHelper.ort_type_to_onnx_type(ort_type)).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return TypeHelper.numpy_type_to_torch_type(TypeHelper.ort_type_to_numpy_type(ort_type))

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: Any) -> Any:
        return getattr(import_module("torch"), np.dtype(numpy_type).name)

    @staticmethod
    def torch_type_to_numpy_type(torch_type: Any) -> Any:
        return np.dtype(str(torch_type).removeprefix("torch.")).type

    @staticmethod
    def get_input_type(ort_session: Any, name: str) -> str:
        return _types(ort_session.get_inputs())[name]

    @staticmethod
    def get_output_type(ort_session: Any, name: str) -> str:
        return _types(ort_session.get_outputs())[name]

    @staticmethod
    def get_io_onnx_type_map(ort_session: Any) -> dict[str, int]:
        return {name: TypeHelper.ort_type_to_onnx_type(each) for name, each in _all_types(ort_session).items()}

    @staticmethod
    def get_io_numpy_type_map(ort_session: Any) -> dict[str, Any]:
        return {name: TypeHelper.ort_type_to_numpy_type(each) for name, each in _all_types(ort_session).items()}

    @staticmethod
    def get_io_torch_type_map(ort_session: Any) -> dict[str, Any]:
        return {name: TypeHelper.ort_type_to_torch_type(each) for name, each in _all_types(ort_session).items()}


def _types(arguments: Any) -> dict[str, str]:
    return {each.name: each.type for each in arguments}


def _all_types(session: Any) -> dict[str, str]:
    return _types([*session.get_inputs(), *session.get_outputs()])
