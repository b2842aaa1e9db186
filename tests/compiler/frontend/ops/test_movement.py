"""Shapes, slices, joins and pads."""

import itertools

import numpy as np
import pytest
from onnx import helper

import vkplan
from support.oracle import check, declare, graph_of, run
from support.sketch import Sketch
from vkplan.compiler.ir.nodes import Bind, Require

LEAST, MOST = -(2**63), 2**63 - 1
EXACT = {"rtol": 0, "atol": 0}


def imported(sketch, **dims):
    return graph_of(sketch.model(), dims=dims)


def size_of(sketch, x, axis):
    return sketch.add("Shape", x, start=axis, end=axis + 1)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int64, np.uint8, np.bool_])
def test_rearranging_keeps_every_value(dtype):
    sketch = Sketch()
    x = sketch.input(2, 1, 3, 4, dtype=dtype)
    sketch.output("Reshape", x, [0, -1, 2])
    sketch.output("Flatten", x, axis=-1)
    sketch.output("Squeeze", x)
    sketch.output("Unsqueeze", x, [-1, 0])
    sketch.output("Transpose", x, perm=[2, 0, 3, 1])
    sketch.output("Expand", x, [2, 1, 5, 1, 1])
    sketch.output("Tile", x, [1, 3, 2, 1])
    sketch.output("Split", x, [1, 0, 3], axis=-1, outputs=3)
    sketch.output("Concat", x, sketch.input(2, 1, 0, 4, dtype=dtype), x, axis=2)
    sketch.check(**EXACT)


def test_reshape_of_empty_tensors():
    sketch = Sketch()
    x = sketch.input(0, 3, 4)
    sketch.output("Reshape", x, [3, 4, 0], allowzero=1)
    sketch.output("Reshape", x, [-1, 6])
    sketch.output("Flatten", x, axis=2)
    sketch.check()


def test_reshape_divides_symbolic_sizes_exactly():
    sketch = Sketch()
    x = sketch.add("Concat", sketch.input("b", "past", 12), sketch.input("b", "seq", 12), axis=1)
    heads = sketch.output("Reshape", x, [0, 0, -1, 4])
    flat = sketch.output("Reshape", heads, [-1, 6])
    sketch.output("Reshape", flat, sketch.add("Concat", [-1], size_of(sketch, x, 1), [3], axis=0))
    graph = imported(sketch, b=(1, 3), past=(0, 9), seq=(1, 5))
    assert not any(isinstance(node, Require) for node in graph)
    assert graph.outputs[0].shape[2:] == (3, 4)
    sketch.check({"b": (1, 3, 2), "past": (0, 9, 4), "seq": (1, 5, 2)}, **EXACT)


@pytest.mark.parametrize("step", [1, 3, -1, -2, 2**31 - 1, -MOST])
@pytest.mark.parametrize("size", [5, "n"])
def test_slice_clamps_its_bounds(step, size):
    sketch = Sketch()
    x = sketch.input(size, 2)
    pairs = list(itertools.product([LEAST, -7, -2, 0, 1, 6, MOST], [LEAST, -3, -1, 0, 4, MOST - 1]))
    parts = [sketch.add("Slice", x, [start], [end], [0], [step]) for start, end in pairs[abs(step) % 2 :: 2]]
    sketch.output("Concat", *parts, axis=0)
    sketch.check({"n": (1, 2, 5, 9)} if size == "n" else {}, **EXACT)


def test_slice_between_symbolic_bounds():
    sketch = Sketch()
    x, table = sketch.input("n", 3), sketch.input(12, 3)
    n = size_of(sketch, x, 0)
    sketch.output("Add", x, sketch.add("Slice", table, [0], n))
    sketch.output("Slice", table, sketch.add("Neg", n), [MOST])
    sketch.output("Slice", x, sketch.add("Div", n, [2]), sketch.add("Sub", n, [3]))
    sketch.check({"n": (1, 12, 7)})


def test_slice_between_bounds_in_the_data():
    sketch = Sketch()
    x = sketch.input(7, 3)
    for start, end, step in [(1, MOST, 2), (-2, LEAST, -1), (5, 2, 1)]:
        sketch.output("Slice", x, sketch.data([start]), sketch.data([end]), [0], [step])
    sketch.check(**EXACT)


def test_a_window_that_the_data_moves_keeps_its_length():
    sketch = Sketch()
    x, start = sketch.input(9, 2), sketch.data([3])
    y = sketch.output("Slice", x, start, sketch.add("Add", start, [4]))
    sketch.output("Range", first := sketch.data(2**40), sketch.add("Add", first, 5), 2)
    assert not any(isinstance(node, Bind) for node in imported(sketch))
    sketch.check(**EXACT)
    late = sketch.feed() | {start: np.array([6])}
    with pytest.raises(vkplan.Error, match=f"runs past an end.*dims=..{y}.: .0, 4"):
        run(sketch.model(), late)
    check(sketch.model(), late, dims={y: (0, 4)})


@pytest.mark.parametrize(("length", "binds"), [(160, 0), (158, 1)])
def test_a_loop_over_chunks_binds_only_if_the_last_is_short(length, binds):
    body = Sketch()
    start = body.add("Mul", "turn", [4])
    total = body.add("Add", "total", body.add("ReduceSum", body.add("Slice", "x0", start, body.add("Add", start, [4]))))
    go, state = declare("go", True), np.zeros(1, np.float32)
    inputs, outputs = [declare("turn", 0), go, declare("total", state)], [go, declare(total, state)]
    sketch = Sketch()
    sketch.input(length)
    graph = helper.make_graph(body.nodes, "body", inputs, outputs, body.constants)
    sketch.output("Loop", sketch.add("Constant", value_int=40), "", sketch.data(state), body=graph)
    assert sum(isinstance(node, Bind) for region in imported(sketch).nested() for node in region) == binds
    sketch.check()


def test_concat_of_many_unaligned_pieces():
    sketch = Sketch()
    sketch.output("Concat", *(sketch.input(2, number % 4, 3) for number in range(90)), axis=-2)
    sketch.check(**EXACT)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad(mode):
    sketch = Sketch()
    x = sketch.input(4, "n", 5)
    sketch.output("Pad", x, [1, 2, 0, 3, 0, 2], sketch.data(1.5, np.float32), mode=mode)
    sketch.output("Pad", x, [-1, 2, 2, -1], "", [-1, 0], mode=mode)
    sketch.output("Pad", x, [-1, -1], np.float32(-np.inf), [1], mode=mode)
    sketch.check({"n": (3, 4, 9)}, **EXACT)


@pytest.mark.parametrize("mode", ["reflect", "wrap"])
def test_pad_wider_than_the_axis(mode):
    sketch = Sketch()
    x = sketch.input("n")
    y = sketch.output("Pad", x, [7, 9], mode=mode)
    for size in (1, 3):
        feed = sketch.feed(n=size)
        np.testing.assert_array_equal(run(sketch.model(), feed, dims={"n": (1, 9)})[y], np.pad(feed[x], (7, 9), mode))


def test_blocks_triangles_and_centres_at_ranged_sizes():
    sketch = Sketch()
    x = sketch.input(2, 12, "h", 3)
    sketch.output("SpaceToDepth", sketch.output("DepthToSpace", x, blocksize=2, mode="CRD"), blocksize=2)
    sketch.output("DepthToSpace", x, blocksize=2)
    sketch.output("Trilu", x, sketch.data(-1))
    sketch.output("Trilu", x, 1, upper=0)
    sketch.output("CenterCropPad", x, [4, 7], axes=[2, 1])
    sketch.output("EyeLike", sketch.add("Flatten", x, axis=3), k=-2, dtype=7)
    sketch.output("ConstantOfShape", sketch.add("Shape", x, start=2))
    sketch.output("Size", x)
    sketch.check({"h": (1, 4, 7)}, **EXACT)


def test_range():
    sketch = Sketch()
    n = sketch.add("Squeeze", sketch.add("Shape", sketch.input("n")))
    sketch.output("Range", 2, n, 3)
    sketch.output("Range", n, -1, -2)
    sketch.output("Range", np.float32(0), sketch.add("Cast", n, to=1), np.float32(0.5))
    sketch.output("Range", np.float32(1), np.float32(0), np.float32(-0.3))
    sketch.output("Range", 2**40, 2**42, 2**40 - 1)
    bounded = sketch.output("Range", sketch.data(9), sketch.data(-4), sketch.data(-3))
    sketch.check({"n": (1, 2, 11)}, dims={bounded: (0, 8)})


def test_one_hot_and_reverse_sequence():
    sketch = Sketch()
    sketch.output("OneHot", sketch.data([[0, -1, 4], [-5, 2, -4]]), 4, sketch.data([2, 5], np.float32), axis=1)
    sketch.output("ReverseSequence", sketch.input(4, 3, 2), sketch.data([4, 1, 3]))
    sketch.check(**EXACT)


@pytest.mark.parametrize(("mode", "starts"), [("linear", [0, 3]), ("circular", [4, 7])])
def test_tensor_scatter(mode, starts):
    sketch = Sketch(opset=24)
    sketch.output("TensorScatter", sketch.input(2, 3, 5, 4), sketch.input(2, 3, "n", 4), sketch.data(starts), mode=mode)
    sketch.check({"n": (1, 2)}, **EXACT)


def test_old_opsets_take_attributes():
    sketch = Sketch(opset=9)
    x = sketch.input(4, 1, 6)
    sketch.output("Slice", x, starts=[1, -4], ends=[MOST, -1], axes=[0, 2])
    sketch.output("Pad", x, pads=[0, 1, 2, 0, 0, -1], value=3.0)
    sketch.output("Split", x, split=[2, 4], axis=2, outputs=2)
    sketch.output("Unsqueeze", sketch.output("Squeeze", x, axes=[1]), axes=[0, 3])
    sketch.output("TopK", x, k=2, outputs=2)
    sketch.check(**EXACT)


@pytest.mark.parametrize(
    ("operator", "operands", "message"),
    [
        ("Reshape", [[5, -1]], "cannot reshape"),
        ("Reshape", [[-1, -1]], "cannot reshape"),
        ("Squeeze", [[0]], "cannot squeeze"),
        ("Unsqueeze", [[1, -3]], "twice"),
        ("Expand", [[4, 3]], "cannot broadcast"),
        ("Slice", [[0], [1], [0], [0]], "zero"),
        ("Pad", [[0, -2, 0, -2]], "negative"),
        ("Gather", [[0, 2]], "do not fit"),
        ("TopK", [[4]], "cannot take"),
    ],
)
def test_an_invalid_node_is_named(operator, operands, message):
    sketch = Sketch()
    sketch.output(operator, sketch.input(2, 3), *operands, outputs=2 if operator == "TopK" else 1)
    with pytest.raises(vkplan.Error, match=f"{operator}0.*{message}"):
        imported(sketch)
