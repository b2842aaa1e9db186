"""Where tiles lie, for any lengths, strides and margins."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from support.plans import doubling
from vkplan.runtime.format.errors import InputError, PlanError
from vkplan.runtime.format.records import Symbol
from vkplan.runtime.format.tilings import Field, Tiling
from vkplan.runtime.format.validation import validate
from vkplan.runtime.tiling.cuts import cuts_for

PLAN = doubling("n", n=(1, 64))
SAME = Field("y", 0, 1, 1)
quick = settings(max_examples=200, derandomize=True, deadline=None, database=None)
rates = st.sampled_from([(1, 1), (3, 1), (1, 2), (3, 2), (1, 4)])


def plan_with(low=1, high=64, step=1, field=SAME, **facts):
    return replace(PLAN, symbols=(Symbol("n", low, high, step),), tilings=(Tiling((("x", 0),), (field,), **facts),))


def coverage(cuts, field, length):
    total = np.zeros(cuts.whole_length(field, length))
    for piece in cuts.pieces(field, length, can_blend=True):
        assert 0 <= piece.source.start <= piece.source.stop <= length
        total[piece.target] += np.ones(length)[piece.source] * (1 if piece.weights is None else piece.weights)
    return total


@quick
@given(st.integers(65, 400), rates, st.integers(0, 20), st.integers(0, 20), st.integers(1, 3), st.integers(1, 50))
def test_exact_tiles_keep_their_margins_and_cover_the_whole_once(whole, rate, before, after, stride, low):
    field, alignment = Field("y", 0, *rate, before, after), stride * rate[1]
    (cuts,) = cuts_for(plan_with(low, field=field, alignment=alignment), {"x": (whole,)}, None)
    assert low <= cuts.length <= 64 and cuts.starts[-1] + cuts.length == whole
    assert all(start % alignment == 0 for start in cuts.starts)
    length = -(-cuts.length * rate[0] // rate[1])
    assert coverage(cuts, field, length).tolist() == [1] * -(-whole * rate[0] // rate[1])
    for start, piece in zip(cuts.starts, cuts.pieces(field, length, can_blend=True), strict=True):
        first, last = (Fraction(place * rate[1], rate[0]) for place in (piece.source.start, piece.source.stop - 1))
        assert start == 0 or first >= before
        assert start == cuts.starts[-1] or last < cuts.length - after


@quick
@given(st.integers(65, 400), rates, st.integers(0, 32), st.sampled_from([1, 8, 64]), st.integers(0, 2))
def test_the_weights_of_blended_tiles_add_up_to_one(whole, rate, overlap, step, cropped):
    assume(overlap * rate[0] // rate[1] >= cropped + 2 * (rate[1] > 1))
    field = Field("y", 0, *rate)
    (cuts,) = cuts_for(plan_with(step, 64, step, field, reason="it is global"), {"x": (whole,)}, overlap)
    assert 64 - rate[1] < cuts.length <= 64 and "it is global" in cuts.warning
    np.testing.assert_allclose(coverage(cuts, field, cuts.length * rate[0] // rate[1] - cropped), 1, atol=1e-6)


def test_tiles_are_as_few_and_then_as_short_as_can_be():
    (cuts,) = cuts_for(plan_with(field=Field("y", 0, 1, 1, 2, 2)), {"x": (70,)}, None)
    assert (cuts.length, cuts.starts) == (37, [0, 33])


def test_an_overlap_is_not_used_where_tiles_can_be_exact():
    assert cuts_for(plan_with(), {"x": (70,)}, 8) == cuts_for(plan_with(), {"x": (70,)}, None)


@pytest.mark.parametrize(
    ("plan", "overlap", "message"),
    [
        (plan_with(64, alignment=8), None, "such as 96 or 104, not 101; to blend them .* overlap=N"),
        (plan_with(field=Field("y", 0, 1, 1, 40, 30)), None, "needs tiles of 71 or more, and the plan takes up to 64"),
        (plan_with(multiple=2), None, "must be a multiple of 2, and is 101"),
        (plan_with(obstacle="Pool", reason="sees the whole of it"), None, "node 'Pool' sees the whole of it"),
        (plan_with(reason="no"), 33, "more than half of a tile"),
        (replace(PLAN, tilings=(Tiling((("x", 0),), (), reason="it is summed"),)), 8, "cannot be joined: it is summed"),
        (PLAN, 8, "earlier release; compile it again"),
    ],
)
def test_what_cannot_be_cut_says_why(plan, overlap, message):
    with pytest.raises(InputError, match=message):
        cuts_for(plan, {"x": (101,)}, overlap)


@pytest.mark.parametrize(
    "tiling",
    [
        Tiling((), (SAME,)),
        Tiling((("z", 0),), (SAME,)),
        Tiling((("x", 1),), (SAME,)),
        Tiling((("x", 0),), (SAME,), alignment=0),
        Tiling((("x", 0),), (Field("y", 1, 1, 1),)),
        Tiling((("x", 0),), (Field("y", 0, 1, 0),)),
        Tiling((("x", 0),), (Field("y", 0, 1, 1, -1),)),
    ],
)
def test_a_damaged_record_is_refused(tiling):
    with pytest.raises(PlanError, match="damaged"):
        validate(replace(PLAN, tilings=(tiling,)))
