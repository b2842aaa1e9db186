"""A convolution's channels as blocks of whole fragments."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from vkplan.compiler.codegen.kernels.quads import FRAGMENT, has_rows_in_quads
from vkplan.compiler.codegen.kernels.windows import NO_AXIS, Window, find_window
from vkplan.compiler.codegen.traversal import Lane
from vkplan.compiler.ir.expr import Dim, Expr, Var
from vkplan.compiler.ir.indexing import ceil_div, extents, size_of
from vkplan.compiler.ir.nodes import Contract
from vkplan.runtime.format.target import Target

QUAD = 4  # invocations that share a row of a fragment, and the elements that each has of it


class Blocks(NamedTuple):
    """A block is one group, padded, or as many as fit in a fragment."""

    node: Contract
    window: Window
    groups: int
    fan_in: int
    fan_out: int

    @staticmethod
    def of(node: Contract, target: Target) -> Blocks | None:
        """This can be asked before tensors have layouts."""
        is_plain = node.is_convolution and node.half and not node.packed and node.original is None
        if not (is_plain and has_rows_in_quads(target) and len(node.n) == 1 and len(node.k) > 1):
            return None
        groups, (fan_in, fan_out) = size_of(extents(node.batch)), extents([node.k[-1], *node.n])
        if not (isinstance(groups, int) and isinstance(fan_in, int) and isinstance(fan_out, int) and fan_in * fan_out):
            return None
        window = find_window(replace(node, k=(*node.k[:-1], Var("padded", FRAGMENT.k))))
        if window is None or window.planes or any(slide.axis is NO_AXIS for slide in window.slides):
            return None
        return Blocks(node, window, groups, fan_in, fan_out)

    @property
    def joined(self) -> int:
        """Groups in a block."""
        return 1 << max(min(FRAGMENT.k // max(self.fan_in, self.fan_out), self.groups), 1).bit_length() - 1

    @property
    def number(self) -> int:
        return ceil_div(self.groups, self.joined)

    @property
    def deep(self) -> int:
        """Fragments of summed channels."""
        return ceil_div(self.joined * self.fan_in, FRAGMENT.k)

    def written(self, block: Expr, at: Expr) -> Lane:
        return self._channel(block, at, self.node.n[0], self.fan_out)

    def summed(self, block: Expr, deep: Dim, quad: Expr) -> list[Lane]:
        """An invocation's channels of a fragment. Those of two fragments are neighbours, and so make one load."""
        together = 2 - self.deep % 2
        first = ((deep // together * QUAD + quad) * together + deep % together) * QUAD
        return [self._channel(block, first + each, self.node.k[-1], self.fan_in) for each in range(QUAD)]

    def _channel(self, block: Expr, at: Expr, axis: Expr, size: int) -> Lane:
        """Where a block's channel lies among the groups, and along an axis within its own. It may be beyond them."""
        if self.joined == 1:
            return Lane(dict.fromkeys(self.node.batch, block) | {axis: at}, padded_axis=axis)
        group = block * self.joined + at // size
        return Lane({self.node.batch[0]: group, axis: at % size}, (at < self.joined * size) & (group < self.groups))
