"""What a lowering tells the importer about a cache, so that its new rows can be written in place."""

from dataclasses import dataclass

from vkplan.compiler.ir.dtypes import INDEX
from vkplan.compiler.ir.expr import TRUE, Dim, const
from vkplan.compiler.ir.indexing import Index, axes_for, variables_in
from vkplan.compiler.ir.nodes import Map, Store
from vkplan.compiler.ir.values import Value


@dataclass(frozen=True)
class Cache:
    """An input that is an earlier run's output."""

    is_state: bool  # the session keeps it
    growing_axes: frozenset[int]  # along which it holds nothing but rows in use, so that its size counts them


@dataclass(frozen=True)
class Append:
    """A tensor that is `past` with the rows of `new` put in from `start` on."""

    past: Value
    new: Value
    axis: int
    start: Dim | Value  # a tensor has one, or one for each place on axis 0. Rows beyond the end are dropped

    @property
    def overwritten(self) -> tuple[int, Dim, Dim] | None:
        """The rows of the past that are written, if the sizes tell and there are any."""
        if isinstance(self.start, Value) or self.start == self.past.shape[self.axis]:
            return None
        return self.axis, self.start, self.start + self.new.shape[self.axis]

    def in_place(self, present: Value, origin: tuple[str, ...]) -> Map:
        """The node that writes only what the past's memory lacks."""
        index = axes_for(self.new.shape)
        row, held, length = index[self.axis], self.past.shape[self.axis], present.shape[self.axis]

        def rows_from(start: Dim) -> Index:
            return (*index[: self.axis], start + row, *index[self.axis + 1 :])

        if not isinstance(self.start, Value):
            stores = [Store(present, rows_from(self.start), self.new[index], TRUE)]
        else:
            start = self.start[index[: len(self.start.shape)]].cast(INDEX)
            stores = [Store(present, rows_from(start), self.new[index], start + row < length)]
            if length != held:  # a shorter sequence leaves some of the added rows, which may hold anything
                is_left = start + self.new.shape[self.axis] <= held + row
                stores.append(Store(present, rows_from(held), const(0, present.dtype), is_left))
        return Map(axes=variables_in(index), stores=tuple(stores), origin=origin)
