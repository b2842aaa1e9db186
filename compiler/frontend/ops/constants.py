"""Operators that only name a value."""

from typing import Any

from vkplan.compiler.frontend.registry import lowers
from vkplan.compiler.frontend.structures import Item
from vkplan.compiler.frontend.tensor import Tensor, constant
from vkplan.compiler.ir.dtypes import F32, I64

_TYPES = {"value_float": F32, "value_floats": F32, "value_int": I64, "value_ints": I64}


@lowers("Constant")
def constant_node(**forms: Any) -> Tensor:
    if len(forms) != 1:
        raise ValueError("it must have exactly one value")
    ((form, value),) = forms.items()
    if form.startswith("value_string"):
        raise NotImplementedError("tensors of strings are not supported")
    return constant(value, _TYPES.get(form))


@lowers("Identity")
def identity(item: Item) -> Item:
    return item
