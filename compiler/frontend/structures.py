"""What an ONNX name can stand for besides a tensor."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from vkplan.compiler.frontend.limits import MAX_SEQUENCE
from vkplan.compiler.frontend.tensor import Tensor
from vkplan.compiler.ir.expr import Dim, Expr


@dataclass(frozen=True)
class TensorList:
    """An ONNX sequence whose tensors are known one by one."""

    items: tuple[Tensor, ...]

    def __post_init__(self) -> None:
        if len(self.items) > MAX_SEQUENCE:
            raise ValueError(f"a sequence has {len(self.items):,} tensors; the limit is {MAX_SEQUENCE:,}")


@dataclass(frozen=True)
class TensorStack:
    """An ONNX sequence as the rows of one tensor, so that its length, and a position in it, can wait for the run.

    Along the `ragged` axes its tensors may be smaller than a row. `sizes` then has the int32 shape of each.
    """

    rows: Tensor
    sizes: Tensor | None = None
    ragged: frozenset[int] = frozenset()

    @property
    def length(self) -> Dim:
        return self.rows.shape[0]

    @property
    def room(self) -> tuple[Dim, ...]:
        return self.rows.shape[1:]


@dataclass(frozen=True)
class Absent:
    """An empty optional. A full one is simply what it holds."""


class Case(NamedTuple):
    condition: Expr  # a fact about sizes
    item: Item  # garbage unless the condition holds
    is_essential: bool = True  # if it cannot be compiled, the model is refused, and not only the runs that take it


@dataclass(frozen=True)
class Alternatives:
    """Something whose form, such as its rank, differs between runs. In each run exactly one case holds."""

    cases: tuple[Case, ...]


Item: TypeAlias = Tensor | TensorList | TensorStack | Absent | Alternatives


def tensors_in(item: Item) -> tuple[Tensor, ...]:
    match item:
        case Tensor():
            return (item,)
        case TensorList():
            return item.items
        case TensorStack():
            return (item.rows,) if item.sizes is None else (item.rows, item.sizes)
        case Alternatives():
            return tuple(tensor for case in item.cases for tensor in tensors_in(case.item))
    return ()


def with_each_tensor(item: Item, change: Callable[[Tensor], Tensor]) -> Item:
    """In the order of `tensors_in`. Alternatives stay as they are, since only some of their tensors exist."""
    match item:
        case Tensor():
            return change(item)
        case TensorList():
            return TensorList(tuple(map(change, item.items)))
        case TensorStack():
            return TensorStack(change(item.rows), None if item.sizes is None else change(item.sizes), item.ragged)
    return item


def form_of(item: Item) -> Hashable:
    """Two items of one form differ only in their sizes and values."""
    if isinstance(item, Alternatives):
        return item
    ragged = item.ragged if isinstance(item, TensorStack) else None
    return type(item).__name__, ragged, tuple((tensor.dtype, tensor.rank) for tensor in tensors_in(item))
