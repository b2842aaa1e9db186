"""fp32 on tensor cores keeps fp32's error, range and special values. A device without bf16 matrices emulates them."""

from dataclasses import replace

import numpy as np
import pytest

import vkplan
from support import oracle
from support.compiling import compiled
from support.emulation import nearest_target, runnable
from support.net import Net
from vkplan.runtime.format.families import PRESETS

pytestmark = pytest.mark.skipif(oracle.ON_EVALUATOR, reason="the evaluator has no schedules")

PRESET = "nvidia-server"
ROWS, DEPTH, COLUMNS = 24, 200, 40


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def product_by(kernel, weights, is_constant=True):
    """A function of the left factor."""
    net = Net()
    net.add("MatMul", net.input(ROWS, len(weights)), weights if is_constant else net.given(weights))
    return _runner(net, kernel)


def _runner(net, kernel):
    plan = vkplan.compile(net.model(), target=nearest_target(PRESET), algorithm=kernel)
    assert [dispatch.kernel for dispatch in plan.dispatches] == [kernel]
    session, first = vkplan.load(runnable(plan, PRESET)), next(iter(net.feeds))
    return lambda x: next(iter(session.run(net.feeds | {first: x}).values()))


def error_of(actual, exact, axis=None):
    return np.linalg.norm(actual - exact, axis=axis) / np.linalg.norm(exact, axis=axis)


@pytest.fixture(scope="module", params=["constant", "computed"])
def products(request):
    weights = normal(DEPTH, COLUMNS, seed=1)
    weights[:, 0] = np.eye(DEPTH)[7]
    return weights, *(product_by(kernel, weights, request.param == "constant") for kernel in ("matrix", "tiled"))


@pytest.mark.parametrize("scale", [1, 1e-20, 1e20, 1e-34, 1e34])
def test_the_error_is_at_most_twice_that_of_plain_sums(products, scale):
    weights, in_pieces, plainly = products
    x = np.abs(normal(ROWS, DEPTH)) * np.float32(scale)
    exact = x.astype(float) @ weights
    # At 1e34 every output is summed again in one long run, which is no better than the textbook's.
    textbook = np.cumsum(x[:, :, None] * weights, axis=1)[:, -1]
    assert error_of(in_pieces(x), exact) <= 2 * error_of(textbook if scale > 1e30 else plainly(x), exact)


def test_rows_of_very_different_sizes_do_not_disturb_each_other(products):
    weights, in_pieces, _ = products
    x = normal(ROWS, DEPTH) * np.logspace(-30, 20, ROWS, dtype=np.float32)[:, None]
    assert error_of(in_pieces(x), x.astype(float) @ weights, axis=1).max() < 4e-7


def test_an_element_that_is_picked_out_keeps_every_bit(products):
    _, in_pieces, _ = products
    x, limits = normal(ROWS, DEPTH) * np.float32(1e15), np.finfo(np.float32)
    x[:, 7] = normal(ROWS, seed=2) * np.logspace(-36, 36, ROWS, dtype=np.float32)
    x[:4, 7] = limits.max, -limits.max, np.nextafter(limits.tiny, 1, dtype=np.float32), 2 - limits.eps
    np.testing.assert_array_equal(in_pieces(x)[:, 0], x[:, 7])


def test_infinities_and_nan_come_out_as_from_plain_sums(products):
    _, in_pieces, plainly = products
    x = normal(ROWS, DEPTH)
    x[0, 7], x[1, 3], x[2, 199], x[3, :2] = np.inf, -np.inf, np.nan, (np.inf, -np.inf)
    expected = plainly(x)
    assert np.isinf(expected[0]).all() and np.isfinite(expected[4:]).all()
    np.testing.assert_allclose(in_pieces(x), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("scales", [(1e20, 1e-20), (1e-20, 1e20), (1e-15, 1e-15)])
def test_weights_of_any_size(scales):
    x, weights = normal(ROWS, 48) * np.float32(scales[0]), normal(48, 16, seed=1) * np.float32(scales[1])
    assert error_of(product_by("matrix", weights)(x), x.astype(float) @ weights) < 2e-7


def test_a_window_in_pieces():
    net, weights = Net(), normal(16, 24, 3, 3, seed=1)
    net.add("Conv", net.input(1, 24, 6, 9), weights)
    convolve = _runner(net, "halo")
    for scale in (1, 1e-20, 1e20):
        x = normal(1, 24, 6, 9) * np.float32(scale)
        x[0, 3, 0, 0] = np.inf
        windows = np.lib.stride_tricks.sliding_window_view(x.astype(float), (3, 3), (2, 3))
        actual, exact = convolve(x), np.einsum("bcyxij,fcij->bfyx", windows, weights)
        is_finite = np.isfinite(exact)
        np.testing.assert_array_equal(actual[~is_finite], exact[~is_finite])
        assert error_of(actual[is_finite], exact[is_finite]) < 2e-7


def test_pieces_are_chosen_only_where_matrices_are_fast_enough():
    net, server = Net(), PRESETS[PRESET]
    net.add("MatMul", net.input(512, 512), normal(512, 512))
    targets = (server, replace(server, matrix_speed=4), PRESETS["nvidia"])
    assert [compiled(net.model(), target).kernels for target in targets] == [["matrix"], ["tiled"], ["tiled"]]
