"""Twenty sizes make a few plans, and a later session that meets them in any order compiles nothing."""

import math
import random

import numpy as np
import pytest

from support.growing import agree
from support.small_models import normal
from support.text_models import constants, parse
from vkplan.compat.cards import Card
from vkplan.compat.lessons import Lessons
from vkplan.compat.ranges import largest
from vkplan.compat.widening import FREE_BYTES, SLACK, Budget, Widening, free_bytes

TWENTY = range(2, 22)
PICTURE = "(float[1,1,h,w] x) => (y)"
POOLED = 'a = MaxPool <kernel_shape = [32, 32], strides = [32, 32]> (x)  b = Resize(a, "", s)  y = Add(b, x)'
# The model's signature and body, its runs, and the most compilations that they may take.
SEQUENCES = {
    "multiples of 32": (
        PICTURE,
        constants(s=[1.0, 1.0, 32.0, 32.0]) + POOLED,
        [{"x": normal(1, 1, 32 * n, 32 * (1 + n % 3))} for n in TWENTY],
        4,
    ),
    "a growing cache": (
        "(float[1,past,4] past, float[1,new,4] x, float[1,total,1] mask) => (present, y)",
        "present = Concat <axis = 1> (past, x)  y = Mul(present, mask)",
        [
            {"past": normal(1, past, 4), "x": normal(1, new, 4), "mask": normal(1, past + new, 1)}
            for past, new in [(0, 9), *((n * n, 1) for n in TWENTY), (0, 30)]
        ],
        3,
    ),
    "one name for two sizes": (
        "(float[n] a, float[n] b) => (y)",
        "y = Concat <axis = 0> (a, b)",
        [{"a": normal(n), "b": normal(n + (n > 4))} for n in TWENTY],
        3,
    ),
    "broadcasts now and then": (
        "(float[n,m] a, float[k,m] b) => (y)",
        "y = Add(a, b)",
        [{"a": normal((n, n, 1)[n % 3], 2), "b": normal((n, 1, n)[n % 3], 2)} for n in TWENTY],
        6,
    ),
    "the size of a Resize": (
        "(float[1,1,4,4] x, int64[4] to) => (y)",
        'y = Resize <mode = "linear"> (x, "", "", to)',
        [{"x": normal(1, 1, 4, 4), "to": np.int64([1, 1, n, 30 - n])} for n in TWENTY],
        3,
    ),
    "a shape with a -1": (
        "(float[n] x, int64[2] to) => (y)",
        "y = Reshape(x, to)",
        [{"x": normal(6 * n), "to": np.int64([n, -1])} for n in TWENTY],
        3,
    ),
    "a scalar count": (
        "(int32 n) => (y)",
        "zero = Sub(n, n)  one = Div(n, n)  y = Range(zero, n, one)",
        [{"n": np.array(n * n, np.int32)} for n in TWENTY],
        4,
    ),
    "a float that decides a length": (
        "(float n) => (y)",
        constants(zero=0.0, one=1.0) + "y = Range(zero, n, one)",
        [{"n": np.array(n * n * 1.5, np.float32)} for n in TWENTY],
        4,
    ),
    "an axis that must be fixed beside one that need not": (
        "(float[batch,n,n] x) => (y)",
        "y = Det(x)",
        [{"x": normal(n, 2 + n % 2, 2 + n % 2)} for n in TWENTY],
        6,
    ),
    "values that are axes": (
        "(float[n,3,2] x, int64[1] axes) => (y)",
        "y = Unsqueeze(x, axes)",
        [{"x": normal(n, 3, 2), "axes": np.int64([1 + n % 3])} for n in TWENTY],
        9,
    ),
    "a window that runs off the end": (
        "(float[n] x, int64[1] i) => (y)",
        constants(four=[4]) + "end = Add(i, four)  y = Slice(x, i, end)",
        [{"x": normal(n + 8), "i": np.int64([n * n % 19])} for n in TWENTY],
        3,
    ),
    "a size from the data": (
        "(int64[n,2] x) => (y)",
        constants(zero=0, one=1) + "count = ReduceSum <keepdims = 0> (x)  y = Range(zero, count, one)",
        [{"x": np.full((n, 2), 3 * n)} for n in TWENTY],
        6,
    ),
}


@pytest.mark.parametrize("name", SEQUENCES)
def test_twenty_sizes_make_a_few_plans_and_then_none(work, name):
    signature, body, runs, most = SEQUENCES[name]
    agree(model := parse(signature, body), runs)
    assert work.compilations <= most
    work.imports = 0
    agree(model, runs[::-1])
    agree(model, random.Random(0).sample(runs, len(runs)))
    assert work.imports == 0


def test_a_session_for_each_size_makes_as_few(work):
    for n in TWENTY:
        agree(parse("(float[n] x) => (y)", "y = Neg(x)"), [{"x": normal(n * n)}])
    assert work.compilations == 3


def test_growth_towards_a_limit_closes_in_on_it(work, monkeypatch):
    monkeypatch.setattr("vkplan.compiler.frontend.limits.MAX_ELEMENTS", 1000)
    agree(parse("(float[n] x) => (y)", "y = Neg(x)"), [{"x": normal(n)} for n in range(400, 1001, 6)])
    assert work.compilations <= 10 and work.imports <= 20


def plans_for(shapes, power):
    """How many plans the choice of ranges leads to, and that each is within its budget. Nothing is compiled."""

    def cost(sizes):
        return 64 * math.prod(sizes["x"]) ** power

    cards, need = [], 0
    for shape in shapes:
        feeds, need = {"x": np.broadcast_to(np.float32(0), shape)}, max(need, cost({"x": shape}))
        if not any(card.coverage.serves(feeds) for card in cards):
            wish = Widening(feeds, cards, Lessons(), is_exception=False).widest(Budget(cost))
            assert wish.coverage.serves(feeds) and cost(largest(wish.coverage.extents)) <= max(FREE_BYTES, SLACK * need)
            cards.append(Card(wish.coverage, wish.history, False, Lessons(), 0, 0))
    return len(cards)


def test_large_weights_afford_wider_ranges():
    def end(weight_bytes):
        first = Widening({"x": normal(2)}, [], Lessons(), is_exception=False).exact()
        card = Card(first.coverage, first.history, False, Lessons(), 0, weight_bytes)
        budget = Budget(lambda shapes: shapes["x"][0] << 20, free=free_bytes(card))
        return largest(Widening({"x": normal(3)}, [card], Lessons(), False).widest(budget).coverage.extents)["x"]

    assert [end(0), end(1 << 30)] == [(32,), (256,)]


def sizes_spread_over(octaves, shares):
    return [tuple(int(size) for size in 20 * 2 ** (octaves * each)) for each in shares]


@pytest.mark.parametrize("order", ["growing", "shrinking", "random"])
@pytest.mark.parametrize("seed", range(12))
def test_the_plans_grow_with_the_logarithm_of_the_spread(seed, order):
    generator, rank, power = np.random.default_rng(seed), 1 + seed % 6, 1 + seed // 6
    shapes = sizes_spread_over(generator.uniform(2, 16) / rank, generator.random((200, 1)) * np.ones(rank))
    if order != "random":
        shapes.sort(reverse=order == "shrinking")
    octaves_of_cost = power * math.log2(math.prod(max(shapes)) / math.prod(min(shapes)))
    assert plans_for(shapes, power) <= 2 + octaves_of_cost * (order != "shrinking")


@pytest.mark.parametrize("seed", range(8))
def test_pictures_of_any_proportions_make_logarithmically_many(seed):
    generator, octaves = np.random.default_rng(seed), 2 + seed
    shares = generator.random((200, 2))
    assert plans_for(sizes_spread_over(octaves, shares), 1) <= 2 + octaves
    of_one_area = shares / shares.sum(axis=1, keepdims=True)
    assert plans_for(sizes_spread_over(octaves, of_one_area), 1) <= 2 + 1.5 * octaves
    assert plans_for(sorted(sizes_spread_over(octaves, of_one_area)), 1) <= 2 + 1.5 * octaves
