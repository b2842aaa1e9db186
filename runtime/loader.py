"""From a plan, or its file, to a session."""

import importlib
import os

import numpy as np

from vkplan.runtime.format.errors import Error, PlanError
from vkplan.runtime.plan import Plan, read_plan
from vkplan.runtime.session import Session


def load(plan: str | os.PathLike[str] | Plan, device: int | str | None = None) -> Session:
    """Make a plan, or a plan file, ready to run.

    `device` is an index into `devices()` or a part of a device's name. The default is VKPLAN_DEVICE, or the best.
    """
    if isinstance(plan, str | os.PathLike):
        try:
            return _from_file(plan, device)
        except Error as error:
            _drop_tracebacks(error)
            raise
    if not isinstance(plan, Plan):
        raise PlanError(f"load takes a Plan or the path of one, not {type(plan).__name__}; compile a model first")
    if any(port.dtype not in np.sctypeDict for port in plan.inputs + plan.outputs):
        importlib.import_module("ml_dtypes")  # teaches NumPy the names of bfloat16, float8 and the like
    return Session(plan, device)


def _from_file(path: str | os.PathLike[str], device: int | str | None) -> Session:
    """The weights go to the device while other threads test their checksums."""
    made: list[Session] = []
    try:
        read_plan(path, meanwhile=lambda plan: made.append(load(plan, device)))
    except BaseException:
        for session in made:
            session.close()
        raise
    return made[0]


def _drop_tracebacks(error: BaseException | None) -> None:
    """Their frames keep the file mapped, and Windows would not let the error's handler save a new plan over it."""
    while error:
        error.__traceback__ = None
        error = error.__cause__
