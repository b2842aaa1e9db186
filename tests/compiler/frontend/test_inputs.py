"""Shapes, ranges and constants for a model's inputs."""

import re

import numpy as np
import pytest
from onnx.helper import make_node as node

from support.oracle import check, graph_of, model_of, run
from vkplan import InputError, ModelError
from vkplan.compiler.frontend.loading import load_model
from vkplan.compiler.ir.expr import lift
from vkplan.runtime.format.records import Symbol


def declaring(dtype=np.float32, **shapes):
    nodes = [node("Identity", [name], [f"{name}_out"]) for name in shapes]
    inputs = {name: (dtype, shape or ()) for name, shape in shapes.items()}
    model = model_of(nodes, inputs, outputs=[each.output[0] for each in nodes])
    for info, shape in zip(model.graph.input, shapes.values(), strict=True):
        if shape is None:
            info.type.tensor_type.ClearField("shape")
    return model


def shapes_of(model, **bindings):
    def plain(size):
        return next((atom.symbol for atom in lift(size).variables), size)

    return [[plain(size) for size in value.shape] for value in graph_of(model, **bindings).inputs]


def test_a_name_is_one_size():
    model, seq = declaring(a=["batch", "seq"], b=["seq", 4]), Symbol("seq", 1, 9)
    assert shapes_of(model, dims={"batch": 2, "seq": (1, 9)}) == [[2, seq], [seq, 4]]
    assert shapes_of(model, shapes={"a": (2, (1, 9))}) == [[2, seq], [seq, 4]]
    assert shapes_of(model, shapes={"a": (2, (1, 9)), "b": ((1, 9), 4)}) == [[2, seq], [seq, 4]]


def test_explicit_shapes_part_the_axes_of_one_name():
    model = declaring(a=["n", "n"], b=["n"])
    apart = shapes_of(model, shapes={"a": ((1, 9), (1, 9)), "b": (3,)})
    assert apart == [[Symbol("a.0", 1, 9), Symbol("a.1", 1, 9)], [3]]
    assert shapes_of(model, shapes={"a": (2, 5)}, dims={"n": 7}) == [[2, 5], [7]]


def test_axes_without_names():
    model = declaring(x=[-1, "?", "?", None], y=None)
    given = {"x.0": 1, "x.1": (30, 100, 32), "x.2": (4, 4), "x.3": np.int64(0)}
    found = shapes_of(model, dims=given, shapes={"y": [[1, 2]]})
    assert found == [[1, Symbol("x.1", 32, 96, 32), 4, 0], [Symbol("y.0", 1, 2)]]


@pytest.mark.parametrize(
    ("bindings", "expected"),
    [
        ({}, "input 'x' has shape [batch, 3, ?, ?]; give its size with shapes={'x': (1, 3, H, W)}"),
        ({"dims": {"batch": (1, 4)}}, "shapes={'x': ((1, 4), 3, H, W)}"),
        ({"dims": {"bach": 1}}, "no such dimension; did you mean 'batch'?"),
        ({"shapes": {"image": (1,)}}, "no such input; its inputs are 'x'"),
        ({"constants": {"image": 1}}, "no such input"),
        ({"shapes": {"x": (1, 3, 8)}}, "so it cannot be [1, 3, 8]"),
        ({"shapes": {"x": (1, (1, 4), 8, 8)}}, "so it cannot be [1, 1:4, 8, 8]"),
        ({"shapes": {"x": (1, 3, (9, 2), 8)}}, "holds no size"),
        ({"shapes": {"x": (1, 3, (33, 63, 32), 8)}}, "holds no size"),
        ({"shapes": {"x": (1, 3, (1, 9, 0), 8)}}, "holds no size"),
        ({"shapes": {"x": (1, 3, -1, 8)}}, "axis 2 of input 'x' is given as -1"),
        ({"shapes": {"x": (1, 3, 2.5, 8)}}, "give a size, (low, high)"),
        ({"shapes": {"x": "1,3,8,8"}}, "give a tuple of sizes"),
        ({"dims": {"batch": -1, "x.2": 1, "x.3": 1}}, "cannot be negative"),
        ({"shapes": {"x": (1, 3, (1, 2**16), 2**16)}}, "from (1, 65536) to (1, 10922)"),
        ({"constants": {"x": np.zeros((1, 4, 2, 2))}}, "but its constant has [1, 4, 2, 2]"),
    ],
)
def test_bad_bindings(bindings, expected):
    with pytest.raises(ModelError, match=re.escape(expected)):
        shapes_of(declaring(x=["batch", 3, -1, None]), **bindings)


def test_every_unbound_input_is_reported():
    with pytest.raises(ModelError, match=r"'a' has shape \[n\].*\n.*'b' has no declared shape"):
        shapes_of(declaring(a=["n"], b=None))


def test_constants_take_the_declared_type_if_that_changes_nothing():
    model = declaring(np.int32, rate=[1])
    assert repr(run(model, {}, constants={"rate": 16000.0})["rate_out"]) == repr(np.int32([16000]))
    for wrong in (0.5, 2**31, "fast"):
        with pytest.raises(ModelError, match="'rate'"):
            shapes_of(model, constants={"rate": wrong})


def test_an_initializer_that_is_listed_as_an_input():
    x, w = np.float32([1, 2]), np.float32([10, 20])
    model = model_of([node("Add", ["x", "w"], ["y"])], {"w": w, "x": x}, {"w": w})
    assert [each.name for each in load_model(model).description.inputs] == ["x"]
    assert run(model, {"x": x})["y"].tolist() == [11, 22]
    assert run(model, {"x": x}, constants={"w": [3, 4]})["y"].tolist() == [4, 6]
    assert run(model, {"x": x, "w": x}, shapes={"w": (2,)})["y"].tolist() == [2, 4]


def test_a_range_is_served_to_its_ends_and_no_further():
    model, options = declaring(x=["n"]), {"dims": {"n": (0, 12, 4)}}
    check(model, [{"x": np.arange(n, dtype=np.float32)} for n in (0, 4, 12)], **options)
    with pytest.raises(InputError, match="multiple of 4"):
        run(model, {"x": np.zeros(6, np.float32)}, **options)
