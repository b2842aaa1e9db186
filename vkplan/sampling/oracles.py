"""Where a sample's right outputs come from."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from vkplan.compiler.api import Model, Options
from vkplan.feeds import Feeder
from vkplan.request.compilation import Request
from vkplan.runtime.device import open_device
from vkplan.runtime.format.errors import DeviceError, Error, InputError, ModelError
from vkplan.runtime.format.target import FLOAT64, KEEPS_SPECIAL_DOUBLES, PORTABLE
from vkplan.runtime.memory import Array
from vkplan.runtime.plan import Plan
from vkplan.runtime.session import Session
from vkplan.verification.reference import reference

_ABSENT = "onnxruntime is not installed (pip install onnxruntime)"

# From a model, and a plan's inputs with its empty state, to its outputs.
Oracle: TypeAlias = Callable[[Model, Mapping[str, Array]], Mapping[str, Array]]


def consult(
    request: Request, model: Model, plan: Plan, inputs: Mapping[str, Array]
) -> tuple[Oracle, Mapping[str, Array]]:
    """The best oracle that can run the model, and its answer."""
    why = "onnxruntime draws other random numbers"
    if not plan.counts_runs:
        try:
            oracle = partial(_by_onnxruntime, Feeder(model.description), request)
            return oracle, oracle(model, inputs)
        except Error as error:
            is_absent = isinstance(error.__cause__, ImportError)
            why = _ABSENT if is_absent else f"onnxruntime says: {error.__cause__!s:.600}"
    logging.getLogger("vkplan").info("the sample's outputs come from the portable fp32 variant, since %s", why)
    try:
        oracle = partial(_by_portable_variant, _portable(request, plan))
        return oracle, oracle(model, inputs)
    except InputError as error:
        raise InputError(f"the model cannot run the sample: {error}") from error
    except (DeviceError, ModelError) as error:
        raise Error(
            f"nothing can find the sample's right outputs.\nThe portable variant: {error}\nAnd {why}"
        ) from error


def _by_onnxruntime(feeder: Feeder, request: Request, model: Model, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
    return reference(model, feeder.as_the_model_takes(inputs, request.bindings.constants))


def _portable(request: Request, plan: Plan) -> Request:
    """With fp64 if the plan has it, since no target can do without that."""
    doubles = tuple(each for each in plan.features if each in (FLOAT64, KEEPS_SPECIAL_DOUBLES))
    plain = Options(target=replace(PORTABLE, features=doubles), tune_for=request.options.tune_for)
    return Request(request.bindings, plain)


def _by_portable_variant(request: Request, model: Model, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
    open_device()  # if that fails, compiling would be wasted
    with Session(request.compile(model)) as session:
        return session.run({port.name: inputs[port.name] for port in session.inputs})
