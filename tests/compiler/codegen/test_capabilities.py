"""The features that a plan asks for are those that its SPIR-V declares, no more and no fewer."""

import numpy as np
import pytest
from onnx import TensorProto

from support.compiling import compiled
from support.net import Net
from support.spirv import OP_CAPABILITY, OP_EXECUTION_MODE, instructions
from vkplan.runtime.format import target

FEATURES = {  # by the number of the SPIR-V capability
    9: target.FLOAT16,
    10: target.FLOAT64,
    11: target.INT64,
    12: target.INT64_ATOMICS,
    65: target.SUBGROUP_SHUFFLE,
    4433: target.STORAGE_16BIT,
    4448: target.STORAGE_8BIT,
    6022: target.COOPERATIVE_MATRIX,
}
FLOAT_CONTROLS = {  # by the number of the execution mode, and a width
    (4459, 16): target.KEEPS_TINY_HALVES,
    (4461, 16): target.KEEPS_SPECIAL_HALVES,
    (4461, 32): target.KEEPS_SPECIAL_SINGLES,
    (4461, 64): target.KEEPS_SPECIAL_DOUBLES,
    (4462, 16): target.ROUNDS_HALVES_EVENLY,
}


def declared(plan):
    for code, operands in (each for shader in plan.shaders for each in instructions(shader)):
        if code == OP_CAPABILITY and operands[0] in FEATURES:
            yield FEATURES[operands[0]]
        elif code == OP_EXECUTION_MODE and (mode := tuple(operands[1:])) in FLOAT_CONTROLS:
            yield FLOAT_CONTROLS[mode]


def through(net, element_type):
    """The wide type is in no tensor, only in the arithmetic."""
    wide = net.add("Cast", net.input(8), to=element_type)
    net.add("Cast", net.add("Pow", wide, wide), to=TensorProto.FLOAT)


def scattered(net):
    data = net.given(np.zeros(4, np.int64))
    net.add("ScatterElements", data, net.given(np.zeros(4, np.int32)), data, reduction="add")


@pytest.mark.parametrize(
    ("build", "features"),
    [
        (lambda net: net.add("Tanh", net.input(8)), set()),
        (lambda net: through(net, TensorProto.DOUBLE), {target.FLOAT64}),
        (lambda net: through(net, TensorProto.INT64), {target.INT64}),
        (lambda net: net.add("Expand", np.float64([2]), np.int64([3])), {target.FLOAT64}),
        (lambda net: net.add("Neg", net.given(np.zeros(3, np.int8))), {target.STORAGE_8BIT}),
        (lambda net: net.add("Neg", net.given(np.zeros(3, np.int16))), {target.STORAGE_16BIT}),
        (scattered, {target.INT64, target.INT64_ATOMICS}),
    ],
    ids=["none", "double", "int64", "double literal", "bytes", "shorts", "wide atomics"],
)
def test_features_are_those_of_the_spirv(build, features):
    build(net := Net())
    plan = compiled(net.model()).plan
    asked = set(plan.features) - {target.IEEE_BUILT_INS}  # which Vulkan has no word for
    assert asked == set(declared(plan))
    assert asked - set(FLOAT_CONTROLS.values()) == features
