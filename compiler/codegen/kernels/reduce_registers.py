"""What a thread of reduce.comp keeps in registers."""

from typing import NamedTuple

from vkplan.compiler.codegen.registers import Registers, most_held_words, words_read
from vkplan.compiler.ir.expr import Dim, Expr
from vkplan.compiler.ir.nodes import Reduce
from vkplan.compiler.ir.rewriting import find, walk
from vkplan.compiler.ir.values import Load
from vkplan.runtime.format.target import Target

ADDRESS_REGISTERS = 28  # with the temporaries of a term
STEP_ADDRESSES = 2  # where a step's vector lies, and whether it is within the row
MAX_HELD_STEPS = 2  # whose stores read ahead, while the row is summed
MAX_KEPT_STEPS = 16


def held_steps(steps: Dim) -> int:
    return steps if isinstance(steps, int) and steps <= MAX_HELD_STEPS else 0


class RowLoop(NamedTuple):
    """A thread's passes over its part of a row, whatever their length. Counts are of registers."""

    totals: int
    loads: float  # of one step
    held: float  # what the store of one step reads ahead
    kept: int  # of one step, from one pass to a later one

    @staticmethod
    def of(node: Reduce, axis: Expr | None, width: int, target: Target) -> "RowLoop":
        passes = [[stage.body] for stage in node.stages] + [[store.body for store in node.row_stores]]
        values = max(_values_kept(passes[:count], passes[count:]) for count in range(1, len(passes)))
        return RowLoop(
            totals=len(node.stages) * (1 if axis in node.row else width),
            loads=max(words_read(bodies, axis, width) for bodies in [*passes, [each.body for each in node.stores]]),
            held=min(words_read(passes[-1], axis, width), most_held_words(target)),
            kept=values and max(values * width, int(words_read(node.operands(), axis, width))) + STEP_ADDRESSES,
        )

    def keeps(self, steps: Dim, registers: int) -> bool:
        """Whether a thread reads all of its part once, before the first pass. Not every driver would think of that."""
        is_short = isinstance(steps, int) and 0 < steps <= MAX_KEPT_STEPS
        return self.kept > 0 and is_short and self.registers(int(steps), held_steps(steps)) <= registers

    def registers(self, kept_steps: int, held_steps: int) -> Registers:
        """Once a loop is unrolled, a driver keeps what a later pass would read or work out again."""
        return Registers(
            addresses=ADDRESS_REGISTERS,
            totals=self.totals,
            loads=self.loads,
            held=held_steps * self.held,
            kept=kept_steps * self.kept,
        )


def _values_kept(earlier: list[list[Expr]], later: list[list[Expr]]) -> int:
    """How many values from memory the later passes take from the earlier."""
    known = set(walk([body for bodies in earlier for body in bodies]))
    roots = [body for bodies in later for body in bodies]
    taken = {*roots, *(arg for part in walk(roots) if part not in known for arg in part.args)} & known
    return sum(bool(find(Load, [part])) for part in taken)
