"""Pricing a part of a family finds what pricing all of it would."""

import itertools
from dataclasses import replace

import pytest

from support.compiling import LARGE_GPU, compiled
from support.large_layers import large_model
from vkplan.compiler.codegen.search import search
from vkplan.compiler.codegen.selector import candidates, usual_sizes
from vkplan.compiler.ir.nodes import Contract
from vkplan.compiler.passes.options import Options

SPACE = list(itertools.product(range(1, 17), repeat=3))
QUICK = Options(prices_all=False)


def bowl(point):
    yield sum(abs(count - best) for count, best in zip(point, (3, 14, 9), strict=True)), point


def test_it_reaches_the_cheapest_point_and_prices_few():
    found = list(search(SPACE, bowl, QUICK))
    assert min(found) == (0, (3, 14, 9))
    assert len(found) < len(SPACE) / 8


def test_tuning_gets_every_point():
    assert [point for _, point in search(SPACE, bowl, Options())] == SPACE


def test_a_schedule_chosen_for_other_sizes_is_priced_however_dear():
    far, splits = (16, 1, 1), 4
    assert far not in dict(map(reversed, search(SPACE, bowl, QUICK)))
    assert far in dict(map(reversed, search(SPACE, bowl, replace(QUICK, also_prices=(*far, splits)))))


def test_equal_costs_keep_the_order_of_the_space():
    points = [point for _, point in search(SPACE, lambda point: [(1, point)], QUICK)]
    assert points == sorted(set(points))


@pytest.mark.parametrize("legal", [[], [(16, 1, 7)]])
def test_a_lone_legal_point_is_never_missed(legal):
    assert [point for _, point in search(SPACE, lambda point: [(1, point)] * (point in legal), QUICK)] == legal


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
def test_the_best_guess_for_a_layer_is_as_cheap_as_any(precision):
    options = Options(LARGE_GPU, precision)
    graph = compiled(large_model("short_transformer"), precision=precision).graph
    products = [node for node in graph.primitives() if isinstance(node, Contract)]
    assert products
    for node in products:
        sizes = usual_sizes(node, options)
        every, some = (candidates(node, replace(options, prices_all=each), sizes) for each in (True, False))
        assert some[0][0] == pytest.approx(every[0][0], rel=0.02)
