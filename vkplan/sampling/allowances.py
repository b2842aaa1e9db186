"""How far a right driver may be from the right answer.

No one tolerance serves: an ArgMax may jump where a sum barely moves, and a quantised network magnifies a rounding. So
the oracle runs again with the weights and inputs shaken by far more than any driver rounds. Whatever that moves, a
driver may move.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import onnx

from vkplan.compiler.api import Model, stored_tensors
from vkplan.runtime.driver_check import strided
from vkplan.runtime.format.errors import Error
from vkplan.runtime.format.records import Expected, Port
from vkplan.runtime.format.validation import COMPARABLE
from vkplan.runtime.memory import Array
from vkplan.runtime.plan import Plan
from vkplan.sampling.oracles import Oracle
from vkplan.verification.difference import is_float


@dataclass(frozen=True)
class Rounding:
    noise: float  # the relative standard deviation by which numbers are shaken
    tolerance: float  # the relative error that is allowed besides


FINE = Rounding(noise=2e-5, tolerance=1e-3)
COARSE = Rounding(noise=2e-3, tolerance=2e-2)  # for halves and quantised activations

_MARGIN = 1.5  # over the movement that was seen
_ABSOLUTE = 1e-6  # for each float: a sigmoid's tail has no correct digit below this, and a half no digit at all
_SWAMPED = 0.75  # of an output, an allowance with which nearly anything would pass
_PAIRS = 2  # of trials. Each pair shakes in opposite directions, so that one of them crosses a threshold that is near
_LONGEST_SHAPE = 8
_MOST_EXTERNAL = 1 << 14  # elements of an external tensor that is shaken, and so moves into the model
_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
_QUANTISES = re.compile(r"Quantize|^Q[A-Z]|NBits")  # onnxruntime's MatMulNBits may quantise its activations
_NARROW = re.compile(r"b?float(16|[468]_\w+)")


def rounding_of(model: Model, plan: Plan) -> Rounding:
    is_narrow = plan.precision == "fp16" or any(_NARROW.fullmatch(tensor.dtype) for tensor in plan.tensors)
    return COARSE if is_narrow or any(map(_QUANTISES.search, model.outline.operators())) else FINE


def shaken_outputs(
    oracle: Oracle, model: Model, inputs: Mapping[str, Array], noise: float
) -> Iterator[Mapping[str, Array]]:
    for seed in range(_PAIRS):
        for signed in (noise, -noise):
            random = np.random.default_rng(seed)
            feeds = {name: _shaken(array, random, signed) for name, array in inputs.items()}
            with suppress(Error):  # the shaking made the run invalid, as by moving an index
                yield oracle(_shaken_model(model, random, signed), feeds)


def _shaken_model(model: Model, random: np.random.Generator, noise: float) -> Model:
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    for tensor in stored_tensors(proto):
        stays_out = tensor.data_location == onnx.TensorProto.EXTERNAL and math.prod(tensor.dims) > _MOST_EXTERNAL
        if tensor.data_type in _FLOATS and not stays_out:
            with suppress(ValueError):  # no output needs it, or compiling would have failed
                tensor.CopyFrom(onnx.numpy_helper.from_array(_shaken(model.array(tensor), random, noise), tensor.name))
    return Model(proto, model.path)


def _shaken(array: Array, random: np.random.Generator, noise: float) -> Array:
    """What looks like a setting, a mask or a table of indices is exact, and stays so."""
    if not is_float(array) or (array.ndim <= 1 and array.size <= _LONGEST_SHAPE):
        return array
    with np.errstate(all="ignore"):
        if np.array_equal(array, np.rint(array)):
            return array
        shaken: Array = (array * (1 + noise * random.standard_normal(array.shape, np.float32))).astype(array.dtype)
        return np.where(np.isfinite(shaken), shaken, array)


def expectation(port: Port, right: Array, stride: int, trials: Sequence[Array], rounding: Rounding) -> Expected:
    """`trials` are the output's shaken forms, taken at the stride. If those say nothing sure, only the shape counts."""
    shape_alone = Expected(port.name, right.shape, 1, b"", 0.0)
    if not COMPARABLE.fullmatch(port.dtype):
        return shape_alone
    values = strided(right, stride)
    finite, movement = np.isfinite(values), np.zeros_like(values)
    if right.dtype.kind == "f" and float(np.finfo(right.dtype).min) in values:
        return shape_alone  # onnxruntime masks with the lowest number, where ONNX has an infinity
    with np.errstate(all="ignore"):
        for trial in trials:
            if not np.array_equal(trial[~finite], values[~finite], equal_nan=True):
                return shape_alone
            movement = np.maximum(movement, np.abs(trial - values))
        length = float(np.linalg.norm(values[finite]))
        allowance = _MARGIN * float(np.linalg.norm(movement[finite]))
    if is_float(right):
        allowance += rounding.tolerance * length + _ABSOLUTE * math.sqrt(values.size)
    elif right.dtype.kind != "b" and right.itemsize == 1:  # pixels and codes, which are rounded floats
        allowance += COARSE.tolerance * length
    is_swamped = allowance > _SWAMPED * length and finite.all()
    if is_swamped or not math.isfinite(allowance):
        return shape_alone
    return Expected(port.name, right.shape, stride, values.astype("<f8").tobytes(), allowance)


def can_show_a_fault(expected: Expected) -> bool:
    """Whether a driver would fail that wrote zeros, or the same number everywhere."""
    values = np.frombuffer(expected.data, "<f8")
    values = values[np.isfinite(values)]
    return values.size > 0 and float(np.linalg.norm(values - values.mean() * (values.size > 1))) > expected.allowance
