"""A plan as its user holds it."""

from __future__ import annotations

import io
import os
from dataclasses import dataclass

from vkplan.runtime.format import file as plan_file
from vkplan.runtime.format.atomic_write import atomic_write
from vkplan.runtime.format.errors import PlanError
from vkplan.runtime.format.records import PlanRecord


@dataclass(frozen=True)
class Plan(PlanRecord):
    """A compiled model."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the plan to a file. If that fails, an earlier file stays whole."""
        with atomic_write(path) as file:
            plan_file.write(self, file)

    def to_bytes(self) -> bytes:
        """What `save` writes."""
        file = io.BytesIO()
        plan_file.write(self, file)
        return file.getvalue()

    @staticmethod
    def from_bytes(data: bytes) -> Plan:
        return plan_file.read(io.BytesIO(data), Plan, "the data")

    def __reduce__(self) -> tuple[object, ...]:
        # Stored pickles name this module, so the class must stay in it.
        return Plan.from_bytes, (self.to_bytes(),)

    def __repr__(self) -> str:
        inputs, outputs = ([port.name for port in ports] for ports in (self.inputs, self.outputs))
        return f"<Plan {inputs} -> {outputs}: {len(self.dispatches)} dispatches, {self.precision}, {self.target.name}>"


def read_plan(path: str | os.PathLike[str]) -> Plan:
    try:
        with open(path, "rb") as file:
            return plan_file.read(file, Plan, f"'{os.fspath(path)}'")
    except (OSError, ValueError) as error:
        raise PlanError(f"cannot read '{os.fspath(path)}': {getattr(error, 'strerror', None) or error}") from error
