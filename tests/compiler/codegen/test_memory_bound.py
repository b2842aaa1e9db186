"""The schedules that only large tensors get from `reduce` and `elementwise`, forced onto small ones."""

import numpy as np
import pytest

from support import drivers, oracle
from support.compiling import compiled
from support.layers import conv
from support.net import Net
from support.processes import run_tests
from vkplan.compiler.codegen.kernels.elementwise import Elementwise
from vkplan.compiler.codegen.kernels.reduce import Rows
from vkplan.compiler.ir.nodes import Map, Reduce
from vkplan.compiler.passes.target import choose_schedules

pytestmark = pytest.mark.skipif(oracle.ON_EVALUATOR, reason="the evaluator has no schedules")


def force(monkeypatch, kind, schedule):
    """Gives a list, which gains each node that takes the schedule."""
    forced, candidates = [], choose_schedules.candidates

    def one_candidate(node, *rest):
        if not isinstance(node, kind):
            return candidates(node, *rest)
        forced.append(node)
        return [(0, schedule)]

    monkeypatch.setattr(choose_schedules, "candidates", one_candidate)
    return forced


def enlarged(net, x):
    return net.add("Resize", x, None, np.float32([1, 1, 2, 3]), mode="linear")


MAPS = {
    "turned": lambda net: enlarged(net, conv(net, net.input(1, 4, 5, 4), 4, 21)),
    "between layers": lambda net: conv(net, enlarged(net, conv(net, net.input(1, 4, 5, 3), 4, 10)), 10, 4, 3),
    "sampled": lambda net: net.add("GridSample", net.input(1, 3, 6, 7), net.input(1, 5, 8, 2)),
    "checked": lambda net: net.add("Gather", net.input(9, 12), net.given(net.rng.integers(-9, 9, 7))),
}


@pytest.mark.parametrize(("width", "repeats", "storage"), [(4, 8, "buffer"), (1, 3, "buffer"), (4, 2, "image")])
@pytest.mark.parametrize("case", MAPS)
def test_a_thread_takes_several_vectors(monkeypatch, case, width, repeats, storage):
    MAPS[case](net := Net())
    forced = force(monkeypatch, Map, Elementwise(width, repeats))
    net.check(storage=storage)
    assert forced


def test_several_vectors_along_a_range(monkeypatch):
    net = Net()
    net.add("Mul", net.input("n", 12), net.normal(12))
    forced = force(monkeypatch, Map, Elementwise(4, 4))
    net.check_sizes(n=(1, 4, 9))
    assert forced


@pytest.mark.parametrize(("side", "is_repeated"), [(4, False), (64, True)])
def test_vectors_share_a_thread_only_where_there_are_enough(side, is_repeated):
    net = Net()
    net.add("Resize", conv(net, net.input(1, 4, side, side), 4, 21), None, np.float32([1, 1, 8, 8]), mode="linear")
    assert ("repeats" in compiled(net.model(), precision="fp16").plan.dispatches[-1].schedule) == is_repeated


@pytest.mark.parametrize(("share", "length"), [(8, 45), (8, 200), (64, 100)], ids=["kept", "read again", "wide"])
def test_columns_meet_in_a_table(monkeypatch, share, length):
    net, schedule = Net(), Rows(width=4, share=share, threads=128)
    net.add("Softmax", net.input(length, 76), axis=0)
    net.add("MeanVarianceNormalization", net.input(length, 76), axes=[0])
    forced = force(monkeypatch, Reduce, schedule)
    net.check()
    assert len(forced) == 2 and all(schedule.tabulates(node, lanes=4) for node in forced)


@pytest.mark.parametrize("operator", ["ArgMax", "ArgMin"])
def test_many_threads_share_a_column_of_wide_integers(monkeypatch, operator):
    net = Net()
    net.add(operator, net.given(net.rng.integers(-(2**40), 2**40, (100, 76))), axis=0)
    forced = force(monkeypatch, Reduce, Rows(width=2, share=64, threads=128))
    net.check(target="portable")
    assert forced


def test_they_share_it_on_swiftshader():
    """Its compiler stalls on a table whose parts are compared in two words."""
    run_tests(drivers.swiftshader(), f"{__file__}::test_many_threads_share_a_column_of_wide_integers")


def test_a_pool_passes_over_its_padding_but_not_over_nan():
    net = Net()
    data = -np.abs(net.normal(1, 8, 6, 6))
    data[0, :, 0, 0] = np.nan
    x = net.add("Conv", net.given(data), np.ones((8, 1, 1, 1), np.float32), group=8)
    net.add("MaxPool", x, kernel_shape=[2, 2], dilations=[2, 2], pads=[1] * 4)
    padded = np.pad(data, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=-np.inf)
    expected = np.max([padded[..., y : y + 6, x : x + 6] for y in (0, 2) for x in (0, 2)], axis=0)
    np.testing.assert_array_equal(*net.run(), expected)


def test_a_reduction_reads_only_the_piece_that_is_there():
    """A guarded read is made whether or not it is wanted, and what it brings must not count."""
    net = Net()
    poisoned = np.full((3, 8), 2, np.float32)
    poisoned[0, :4] = np.nan
    padded = net.add("Pad", net.given(poisoned), np.array([0, 4, 0, 4]))
    net.add("ReduceSum", net.add("Concat", padded, net.input(3, "n"), axis=1), np.array([1]))
    net.check_sizes(n=(0, 5, 12))


@pytest.mark.parametrize("length", [256, 384])
def test_a_short_row_is_read_once_whether_or_not_it_fills_its_threads(monkeypatch, length):
    net = Net()
    net.add("LayerNormalization", net.input(9, length), np.ones(length, np.float32))
    force(monkeypatch, Reduce, Rows(width=4, share=64, threads=128))
    (shader,) = compiled(net.model()).plan.shaders
    assert shader.glsl.count("= get4_0(") == 1
