"""What a plan records of its axes, held against onnxruntime's results for tiles and for the whole."""

import re

import numpy as np
import onnxruntime
import pytest

from support.local_networks import LocalNetwork, ints
from support.marks import seeds
from support.sketch import Sketch
from vkplan.compiler.api import Bindings, ImportedModel, load_model
from vkplan.runtime.format.tilings import Field

TILE = 96


def tilings_of(net, **dims):
    return ImportedModel(load_model(net.model()), Bindings(dims=dims)).tilings()


def check_claims(net, tilings):
    """Cut each axis that is said to be local at its start, at its end and at both."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(net.model().SerializeToString(), options)

    def run(x):
        return dict(zip(net.results, session.run(None, {"x0": x}), strict=True))

    for tiling in (each for each in tilings if not each.reason):
        assert tiling.least < 1000
        ((_, axis),), step = tiling.inputs, tiling.alignment
        lengths = dict.fromkeys(net.names, TILE)
        length = max(tiling.least, TILE) + int(net.generator.integers(12))
        length += -length % np.lcm(net.multiple, tiling.multiple)
        cut = step * net.multiple * int(net.generator.integers(1, 4) + 60 // (step * net.multiple))
        x = net.feed(**lengths | {net.names[axis - 2]: length + 2 * cut})["x0"]
        whole = run(x)
        for start, end in ((0, length), (cut, cut + length), (2 * cut, 2 * cut + length)):
            tile = run(x.take(range(start, end), axis))
            for field in tiling.fields:
                got, expected = (np.moveaxis(each[field.output], field.axis, 0) for each in (tile, whole))
                origin, rest = divmod(start * field.elements, field.per)
                first = -(-field.before * field.elements // field.per) if start else 0
                stop = len(got) if end == x.shape[axis] else -(-(length - field.after) * field.elements // field.per)
                assert rest == 0 and (end < x.shape[axis] or origin + len(got) == len(expected))
                if first < stop:
                    np.testing.assert_allclose(got[first:stop], expected[origin + first : origin + stop], atol=2e-4)


@pytest.mark.parametrize("seed", seeds(20, 400))
def test_a_local_network_is_found_to_be_local_and_its_margins_hold(seed):
    net = LocalNetwork(seed)
    size = TILE if seed % 2 else (net.multiple, TILE, net.multiple)
    tilings = tilings_of(net, **dict.fromkeys(net.names, size))
    assert [(each.inputs, each.reason) for each in tilings] == [((("x0", 2 + n),), "") for n in range(net.rank)]
    check_claims(net, tilings)


@pytest.mark.parametrize("seed", seeds(20, 400))
def test_no_claim_is_false_of_a_network_that_is_not_local(seed):
    net = LocalNetwork(seed, with_stranger=True)
    check_claims(net, tilings_of(net, **dict.fromkeys(net.names, TILE)))


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize(
    ("operator", "weights", "attributes", "field", "alignment"),
    [
        ("Relu", [], {}, (1, 1, 0, 0), 1),
        ("Conv", [ones(1, 1, 5)], {"pads": [2, 2]}, (1, 1, 2, 2), 1),
        ("Conv", [ones(1, 1, 5)], {}, (1, 1, 0, 4), 1),
        ("Conv", [ones(1, 1, 3)], {"pads": [8, 0], "dilations": [4]}, (1, 1, 8, 0), 1),
        ("Conv", [ones(1, 1, 4)], {"strides": [4]}, (1, 4, 0, 3), 4),
        ("ConvTranspose", [ones(1, 1, 4)], {"strides": [2], "pads": [1, 1]}, (2, 1, 2, 1), 1),
        ("Pad", [ints(0, 0, 3, 0, 0, 3)], {"mode": "reflect"}, (1, 1, 3, 0), 1),
    ],
)
def test_the_field_of_one_layer(operator, weights, attributes, field, alignment):
    net = Sketch()
    name = net.output(operator, net.input(1, 1, "n"), *weights, **attributes)
    (tiling,) = tilings_of(net, n=(5, 64))
    assert (tiling.fields, tiling.alignment, tiling.reason) == ((Field(name, 2, *field),), alignment, "")


@pytest.mark.parametrize("size", [64, (1, 64)])
@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda net, x: net.add("InstanceNormalization", x, ones(1), ones(1)), "sees the whole"),
        (lambda net, x: net.add("CumSum", x, np.int64(2)), "sees the whole"),
        (lambda net, x: net.add("Pad", x, ints(0, 0, 1, 0, 0, 1), mode="wrap"), "sees the whole|from afar"),
        (lambda net, x: net.add("Slice", x, ints(0), ints(5000), ints(2)), "limits its length"),
        (lambda net, x: net.add("Resize", x, "", "", ints(1, 1, 128), mode="linear"), "length"),
        (lambda net, x: net.add("Add", x, ones(64)), "length"),
    ],
)
def test_the_node_that_is_not_local_is_named(make, reason, size):
    net = Sketch()
    culprit = make(net, net.add("Relu", net.input(1, 1, "n")))
    net.output("Neg", culprit)
    (tiling,) = tilings_of(net, n=size)
    assert tiling.obstacle == culprit and re.search(reason, tiling.reason)


def test_a_model_that_declares_fixed_sizes_is_local_all_the_same():
    net = Sketch()
    name = net.output("Conv", net.input(1, 3, 32, 32), ones(2, 3, 3, 3), pads=[1] * 4)
    assert [each.fields for each in tilings_of(net)] == [(Field(name, axis, 1, 1, 1, 1),) for axis in (2, 3)]


def test_a_size_that_a_reshape_spells_out_leaves_only_blending():
    net = Sketch()
    name = net.output("Reshape", net.add("Relu", net.input(1, 2, 32)), ints(1, 2, 1, 32))
    (tiling,) = tilings_of(net)
    assert (tiling.obstacle, tiling.fields) == (name, (Field(name, 3, 1, 1),))


def test_axes_that_an_output_runs_together_cannot_be_joined():
    net = Sketch()
    net.output("Reshape", net.input(1, 2, "h", "w"), ints(1, 2, -1))
    assert [(each.fields, bool(each.reason)) for each in tilings_of(net, h=32, w=32)] == [((), True)] * 2


def test_a_picture_and_its_mask_are_cut_together():
    net = Sketch()
    net.output("Mul", net.input(1, 3, None, None), net.input(None, None))
    shapes = {"x0": (1, 3, (1, 32), (1, 32)), "x1": ((1, 32), (1, 32))}
    tilings = ImportedModel(load_model(net.model()), Bindings(shapes=shapes)).tilings()
    assert [(each.inputs, each.reason) for each in tilings] == [((("x0", n + 2), ("x1", n)), "") for n in range(2)]
