"""From a plan, or its file, to a session."""

import os

from vkplan.runtime.format.errors import Error, PlanError
from vkplan.runtime.format.file import PlanFile
from vkplan.runtime.plan import Plan, open_plan
from vkplan.runtime.session import Session


def load(plan: str | os.PathLike[str] | Plan, device: int | str | None = None, variant: str | None = None) -> Session:
    """Make a plan, or a plan file, ready to run.

    `device` is an index into `devices()` or a part of a device's name. The default is VKPLAN_DEVICE, or the best.
    `variant` names one of the plan's targets. The default is the first that suits the device.
    """
    if isinstance(plan, str | os.PathLike):
        try:
            return _from_file(plan, device, variant)
        except Error as error:
            _drop_tracebacks(error)
            raise
    if not isinstance(plan, Plan):
        raise PlanError(f"load takes a Plan or the path of one, not {type(plan).__name__}; compile a model first")
    return Session(plan, device, variant)


def _from_file(path: str | os.PathLike[str], device: int | str | None, variant: str | None) -> Session:
    """The weights go to the device while other threads test their checksums."""
    made: list[Session] = []

    def load_early(plan: PlanFile[Plan]) -> None:
        if not plan.has_sample:  # or the driver would be blamed for damaged weights
            made.append(Session(plan, device, variant))

    try:
        plan = open_plan(path, meanwhile=load_early)
    except BaseException:
        for session in made:
            session.close()
        raise
    return made[0] if made else Session(plan, device, variant)


def _drop_tracebacks(error: BaseException | None) -> None:
    """Their frames keep the file mapped, and Windows would not let the error's handler save a new plan over it."""
    while error:
        error.__traceback__ = None
        error = error.__cause__
