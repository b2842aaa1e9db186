"""Tensors, how one is held in memory, and the load of an element."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self

from vkplan.compiler.ir.dtypes import INDEX, Array, DType, from_numpy
from vkplan.compiler.ir.expr import Dim, Expr, Names, dim, lift
from vkplan.compiler.ir.indexing import Index, Shape, capacity, ceil_div, flatten, round_up, size_of
from vkplan.runtime.format.packing import Packing


class Why(NamedTuple):
    """The reason for each choice in a layout, for people."""

    storage: str
    elempack: str
    inner: str = ""  # none is needed for a single axis
    format: str = ""  # nor for the one that the precision implies


@dataclass(frozen=True)
class Layout:
    """Row-major, but with one axis moved innermost and padded to a whole number of `elempack` vectors."""

    format: DType
    bits: int  # that an element takes up
    inner: int
    elempack: int = 1
    storage: Literal["buffer", "image"] = "buffer"
    why: Why = field(kw_only=True)
    in_fragments: bool = False  # packed weights, whose order within a fragment may change at load
    room: tuple[int, ...] = ()  # the sizes that set the strides, if not its own: those of a cache at its largest

    @staticmethod
    def of_scalar(dtype: DType, why_buffer: str, why_format: str = "") -> Layout:
        return Layout(dtype, max(dtype.bits, 8), 0, why=Why(why_buffer, "a scalar", format=why_format))

    @property
    def reason(self) -> str:
        choices = self.storage, f"elempack {self.elempack}", f"inner axis {self.inner}", self.format.name
        return "; ".join(f"{choice}: {why}" for choice, why in zip(choices, self.why, strict=True) if why)

    def order(self, rank: int) -> list[int]:
        return sorted(range(rank), key=lambda axis: axis == self.inner)

    def padded(self, shape: Shape) -> Shape:
        return tuple(round_up(size, self.elempack) if axis == self.inner else size for axis, size in enumerate(shape))

    def stored_shape(self, shape: Shape) -> Shape:
        padded = self.padded(self.room or shape)
        return tuple(padded[axis] for axis in self.order(len(shape)))

    def address(self, index: Sequence[Expr], shape: Shape) -> Expr:
        """In elements."""
        return flatten([index[axis] for axis in self.order(len(shape))], self.stored_shape(shape))

    def nbytes(self, shape: Shape) -> int:
        """At the largest size, in whole 16-byte vectors."""
        return max(ceil_div(capacity(*self.padded(self.room or shape)) * self.bits, 128), 1) * 16


@dataclass(eq=False, repr=False)
class Value:
    """A tensor: a graph's input, a constant (it has `data`), or a node's output."""

    name: str
    shape: Shape
    dtype: DType
    data: Array | None = None
    fp32_reason: str = ""  # why it must not be stored as fp16
    layout: Layout | None = None  # chosen after fusion, for the tensors that reach memory
    shown_rank: Dim | None = None  # of a model's output, if it varies: how many of its last axes a run has, or -1
    # The input whose memory it takes over. Its stores write only the new rows, so they do not define the whole of it.
    extends: Value | None = None
    only_checks: bool = False  # nothing reads it, and it is computed all the same for the checks on the way
    packing: Packing | None = None  # of a constant that a pass has rearranged for the target

    def __post_init__(self) -> None:
        self.shape = tuple(dim(size) for size in self.shape)

    def __repr__(self) -> str:
        return f"{self.name}: {self.dtype}{list(self.shape)}"

    @staticmethod
    def constant(name: str, data: Array) -> Value:
        return Value(name, data.shape, from_numpy(data.dtype), data)

    @property
    def size(self) -> Dim:
        return size_of(self.shape)

    @property
    def capacity(self) -> int:
        return capacity(*self.shape)

    @property
    def stored(self) -> Layout:
        assert self.layout is not None, f"{self.name} has no layout yet"
        return self.layout

    def __getitem__(self, index: Dim | Sequence[Dim]) -> Load:
        """The element at these coordinates. Out of range it is garbage, never a fault."""
        args = tuple(lift(at) for at in (index if isinstance(index, Sequence) else [index]))
        if len(args) != len(self.shape) or any(arg.dtype is not INDEX for arg in args):
            raise TypeError(f"{list(args)} does not index {self}")
        return Load(self, args)


class Load(Expr):
    """An element of a tensor. The operands are its coordinates."""

    __slots__ = fields = ("tensor",)
    tag, needs_device, holds_tensor = "load", True, True
    tensor: Value

    def __new__(cls, tensor: Value, index: Index) -> Self:
        return cls._intern(tensor.dtype, index, (tensor,))

    def format(self, named: Names) -> str:
        return f"{format_name(self.tensor)}[{self._format_args(named)}]"


def format_name(value: Value) -> str:
    return "%" + (value.name if re.fullmatch(r"[\w./:-]+", value.name) else json.dumps(value.name, ensure_ascii=False))
