"""What a session keeps from one run to the next."""

from dataclasses import dataclass

from vkplan.compiler.ir.expr import Dim
from vkplan.compiler.ir.values import Value


@dataclass(frozen=True)
class Carried:
    """An input of the model, and the output that takes its place once a run has succeeded."""

    past: Value
    present: Value
    optional: bool = False  # a present without elements leaves the past as it is
    overwritten: tuple[int, Dim, Dim] | None = None  # an axis of the past, and the first and end of the rows written

    @property
    def is_in_place(self) -> bool:
        return self.present.extends is self.past
