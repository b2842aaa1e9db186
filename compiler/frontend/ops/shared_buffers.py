"""onnxruntime's `past_present_share_buffer`: a cache of one size, and an input that counts its rows in use."""

from dataclasses import dataclass

from vkplan.compiler.frontend.appends import Append
from vkplan.compiler.frontend.builder import builder
from vkplan.compiler.frontend.ops.attention import require_shape
from vkplan.compiler.frontend.ops.gather import failure
from vkplan.compiler.frontend.ops.shapes import replaced
from vkplan.compiler.frontend.tensor import Tensor, compute, require
from vkplan.compiler.ir.conditionals import checked, where
from vkplan.compiler.ir.dtypes import I32, INDEX
from vkplan.compiler.ir.expr import Dim, Expr, lift
from vkplan.compiler.ir.indexing import Index, inside


@dataclass(frozen=True)
class SharedBuffer:
    """Rows run along a cache's last axis but one."""

    start: Tensor  # of the new rows
    covered: Dim  # the rows that attention looks at

    @staticmethod
    def of(past: Tensor, used: Tensor | None, count: Dim, *masks: Tensor | None) -> "SharedBuffer":
        if used is None:
            raise ValueError("past_present_share_buffer needs the input past_sequence_length")
        room = past.shape[-2]
        covered = next((mask.shape[-1] for mask in masks if mask is not None and mask.rank > 1), room)
        require(lift(covered) <= room, f"the cache is full: the total sequence length must be from 1 to {room}")

        def start(_: Index) -> Expr:
            """One that is out of range goes beyond the end, so that the failed run writes over no row."""
            first = used.item().cast(INDEX)
            fits = inside([first], [covered - count + 1])
            problem = f"the cache is full: past_sequence_length plus the new tokens must be from {count} to {covered}"
            return checked(fits, where(fits, first, room), failure(problem)).cast(I32)

        key = (SharedBuffer, used.value, count, covered, room)
        return builder().once(key, lambda: SharedBuffer(compute((), start), covered))

    @property
    def first(self) -> Expr:
        return self.start[()].cast(INDEX)

    def with_rows(self, past: Tensor, new: Tensor) -> Tensor:
        axis = past.rank - 2
        require_shape("the past state", past, replaced(new.shape, axis, past.shape[axis]))

        def element(i: Index) -> Expr:
            row = i[axis] - self.first
            return where(inside([row], [new.shape[axis]]), new[replaced(i, axis, row)], past[i])

        present = compute(past.shape, element)
        builder().facts.appends[present.value] = Append(past.value, new.value, axis, self.start.value)
        return present

    def in_use(self, present: Tensor) -> Tensor:
        return compute(replaced(present.shape, present.rank - 2, self.covered), present.__getitem__)
