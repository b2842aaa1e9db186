"""From a plan, or its file, to a session."""

import importlib
import os

import numpy as np

from vkplan.runtime.format.errors import PlanError
from vkplan.runtime.plan import Plan, read_plan
from vkplan.runtime.session import Session


def load(plan: str | os.PathLike[str] | Plan, device: int | str | None = None) -> Session:
    """Make a plan, or a plan file, ready to run.

    `device` is an index into `devices()` or a part of a device's name. The default is VKPLAN_DEVICE, or the best.
    """
    if isinstance(plan, str | os.PathLike):
        plan = read_plan(plan)
    if not isinstance(plan, Plan):
        raise PlanError(f"load takes a Plan or the path of one, not {type(plan).__name__}; compile a model first")
    if any(port.dtype not in np.sctypeDict for port in plan.inputs + plan.outputs):
        importlib.import_module("ml_dtypes")  # teaches NumPy the names of bfloat16, float8 and the like
    return Session(plan, device)
