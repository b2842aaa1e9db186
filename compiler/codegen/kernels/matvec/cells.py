"""Which weights a thread takes at once, so that they are whole vectors and a subgroup's lie together."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from vkplan.compiler.codegen.kernels import shares
from vkplan.compiler.codegen.kernels.tensor_cores import fragment_of
from vkplan.compiler.codegen.registers import VECTOR_BITS
from vkplan.compiler.codegen.traversal import Lane, Traversal, is_contiguous, largest_load
from vkplan.compiler.ir.expr import TRUE, Expr
from vkplan.compiler.ir.nodes import Contract
from vkplan.runtime.format.target import Target

QUAD = 4  # elements of the row in a vector of shared memory
LINE = 8  # vectors that a cache delivers at once
MOST_COLUMNS = 8


@dataclass(frozen=True)
class InShares(Traversal):
    """The sum's axis, with each invocation's four elements of a fragment together."""

    def lanes(self, vector: Expr, present: Expr = TRUE) -> list[Lane]:
        return [
            replace(lane, places={axis: shares.depth_at(at) for axis, at in lane.places.items()})
            for lane in super().lanes(vector, present)
        ]


class Cell(NamedTuple):
    columns: int
    gap: int  # between its columns
    depth: int
    run: int  # cells that follow each other in memory along the sum, before the next column's
    bits: int  # of a weight
    is_shuffled: bool = False

    @staticmethod
    def of(node: Contract, target: Target) -> "Cell":
        field = shares.field_of(node)
        load = largest_load([field.holder if field else node.right])
        bits = field.bits if field else 32 if load is None else load.tensor.stored.bits
        lanes = VECTOR_BITS // bits
        if shares.lie_in_shares(node):
            return Cell(2, shares.APART, lanes // 2, 2 * shares.SIDE // lanes, bits, lanes < 2 * shares.SIDE)
        if node.packed:
            _, columns, depth = fragment_of(target)
            return Cell(1, columns, lanes, depth // lanes, bits, not node.half)
        if not field and is_contiguous([node.right], node.n):
            return Cell(max(min(lanes, MOST_COLUMNS) // 2, 1), 1, QUAD, 1, bits)  # half a vector, for few registers
        return Cell(1, 1, max(lanes, QUAD), LINE, bits)

    @property
    def whole(self) -> int:
        """The fewest columns whose reads are whole vectors."""
        return 2 * self.columns if self.gap == self.run == 1 else self.columns

    def along(self, node: Contract, width: int) -> Traversal:
        """The sum's axis in whole cells, as vectors of this width."""
        return InShares(node.k, width, shares.SIDE) if self.is_shuffled else Traversal(node.k, width, self.depth)
