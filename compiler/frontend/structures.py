"""What an ONNX name can stand for besides a tensor. The structure is always known at compile time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from vkplan.compiler.frontend.limits import MAX_SEQUENCE
from vkplan.compiler.frontend.tensor import Tensor


@dataclass(frozen=True)
class TensorList:
    """An ONNX sequence."""

    items: tuple[Tensor, ...]

    def __post_init__(self) -> None:
        if len(self.items) > MAX_SEQUENCE:
            raise ValueError(f"a sequence has {len(self.items):,} tensors; the limit is {MAX_SEQUENCE:,}")


@dataclass(frozen=True)
class Absent:
    """An empty optional. A full one is simply what it holds."""


Item: TypeAlias = Tensor | TensorList | Absent


def tensors_in(item: Item) -> tuple[Tensor, ...]:
    if isinstance(item, Tensor):
        return (item,)
    return item.items if isinstance(item, TensorList) else ()


def with_each_tensor(item: Item, change: Callable[[Tensor], Tensor]) -> Item:
    if isinstance(item, TensorList):
        return TensorList(tuple(map(change, item.items)))
    return change(item) if isinstance(item, Tensor) else item
