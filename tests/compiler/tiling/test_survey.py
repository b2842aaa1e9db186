"""What a plan records of its axes, held against onnxruntime's results for tiles and for the whole."""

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
        ((_, axis),), step = tiling.inputs, tiling.alignment
        lengths = {name: 48 for name in net.names}
        length = max(tiling.least, 48) + int(net.generator.integers(12))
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


@pytest.mark.parametrize("seed", seeds(25, 1500))
def test_a_local_network_is_found_to_be_local_and_its_margins_hold(seed):
    net = LocalNetwork(seed)
    size = TILE if seed % 2 else (net.multiple, TILE, net.multiple)
    tilings = tilings_of(net, **dict.fromkeys(net.names, size))
    assert [(each.inputs, each.reason) for each in tilings] == [((("x0", 2 + n),), "") for n in range(net.rank)]
    check_claims(net, tilings)


@pytest.mark.parametrize("seed", seeds(25, 1500))
def test_no_claim_is_false_of_a_network_that_is_not_local(seed):
    net = LocalNetwork(seed, with_stranger=True)
    check_claims(net, tilings_of(net, **dict.fromkeys(net.names, TILE)))
