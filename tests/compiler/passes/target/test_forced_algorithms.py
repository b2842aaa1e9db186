"""A forced algorithm is used wherever it applies, and the user hears of every other place."""

import numpy as np
import pytest

import vkplan
from support.compiling import LARGE_GPU, compiled
from support.environment import require_matrices
from support.net import Net
from vkplan.runtime.format.target import PORTABLE


def convolution(output, window, batch=1, channels=16, groups=1, seed=0, **attributes):
    net = Net(seed=seed)
    pads = attributes.get("pads", [0] * 2 * len(window))
    space = np.add(output, window) - 1 - np.reshape(pads, (2, -1)).sum(axis=0)
    weights = net.normal(5 * groups, channels, *window) / 8
    net.add(
        "Conv", net.input(batch, groups * channels, *space.tolist()), weights, name="it", group=groups, **attributes
    )
    return net


def kernels(net, **options):
    return compiled(net.model(), **{"precision": "fp16"} | options).kernels


@pytest.mark.parametrize(
    "net",
    [
        convolution((1, 19), (3, 2), batch=2),
        convolution((5, 1), (2, 3), groups=2, pads=[1, 1, 0, 0]),
        convolution((1, 1), (2, 2), channels=13),
        convolution((1, 6), (3, 1), batch=2),
        convolution((1,), (3,), batch=3),
    ],
)
def test_halo_takes_an_output_of_one_row_or_column_only_on_request(net):
    assert kernels(net) == ["matrix"]
    require_matrices()
    plan, (expected,) = vkplan.compile(net.model(), precision="fp16", algorithm="halo"), net.expected()
    assert [dispatch.kernel for dispatch in plan.dispatches] == ["halo"]
    with vkplan.load(plan) as session:
        (actual,) = session.run(net.feeds).values()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=6e-3 * np.abs(expected).max(), strict=True)


@pytest.mark.parametrize("seed", range(20))
def test_halo_is_used_on_a_drawn_geometry(caplog, seed):
    pick = np.random.default_rng(seed).choice
    window = pick([(1, 2), (5, 1), (3, 3), (7, 7), (2, 4)]).tolist()
    net = convolution(pick([1, 1, 2, 17], 2), window, *(int(pick(n)) for n in ([1, 2], [8, 13, 40], [1, 2])))
    assert kernels(net, algorithm="halo") == ["halo"] and not caplog.records


def attention():
    net = Net()
    shares = net.add("Softmax", net.add("MatMul", net.input(2, 45, 16), net.input(2, 16, 150)))
    net.add("MatMul", shares, net.input(2, 150, 16))
    return net


def doubles():
    net = Net()
    net.add("MatMul", net.given(np.ones((8, 8))), np.ones((8, 8)) + np.eye(8))
    return net


PLAIN = convolution((4, 4), (3, 3))


@pytest.mark.parametrize(
    ("net", "algorithm", "options", "why"),
    [
        (convolution((4, 4), (3, 3), channels=3), "halo", {}, "at least 8 channels"),
        (convolution((4, 4), (1, 1)), "halo", {}, "needs a window"),
        (PLAIN, "matrix", {"precision": "fp32"}, "not fp16"),
        (PLAIN, "halo", {"target": PORTABLE}, "no tensor cores"),
        (PLAIN, "halves", {"precision": "fp32"}, "not fp16"),
        (PLAIN, "halves", {"target": PORTABLE}, "no fp16 arithmetic"),
        (convolution((4, 4), (3, 2)), "winograd", {}, "3×3 window"),
        (convolution((6, 6), (3, 3), dilations=[2, 2]), "winograd", {}, "no stride or dilation"),
        (doubles(), "tiled", {}, "does not multiply"),
        (attention(), "serial", {}, "fused into one attention kernel"),
    ],
)
def test_a_kernel_that_does_not_apply_is_reported(caplog, net, algorithm, options, why):
    plan = compiled(net.model(), algorithm=algorithm, **{"precision": "fp16", "target": LARGE_GPU} | options).plan
    (message,) = caplog.messages
    assert f"'{algorithm}' is not used" in message and why in message and why in plan.dispatches[0].reason


@pytest.mark.parametrize(("algorithms", "unused"), [(["phases"], "phases"), (["halo", "matrix"], "matrix")])
def test_an_algorithm_that_no_node_takes_is_reported(caplog, algorithms, unused):
    kernels(PLAIN, algorithm=algorithms)
    assert [message.partition(":")[0] for message in caplog.messages] == [f"algorithm '{unused}' is not used"]
