"""A slice that the data moves is taken to keep its length only where a run is sure to check that."""

import numpy as np
import pytest

import vkplan
from support.oracle import check, run
from support.text_models import constants, parse, ramp


def test_a_window_that_overruns_is_noticed_although_nothing_reads_its_elements():
    body = f"""{constants(four=[4], six=[6])} to = Add (i, four) window = Slice (x, i, to)
        both = Concat <axis = 0> (window, x) y = Slice (both, four, six)"""
    model, feeds = parse("(float[10] x, int64[1] i) => (y)", body), {"x": ramp(10), "i": np.int64([8])}
    assert vkplan.load(vkplan.compile(model)).run(feeds)["y"].tolist() == [2, 3]


@pytest.mark.parametrize("rows", [0, (0, 3)])
def test_a_window_that_overruns_is_noticed_although_it_has_no_elements(rows):
    model = parse(
        "(float[10, n] x, int64[1] i) => (y)", f"{constants(four=[4])} to = Add (i, four) y = Slice (x, i, to)"
    )
    assert check(model, {"x": ramp(10, 0), "i": np.int64([8])}, dims={"n": rows})["y"].shape == (2, 0)


def test_a_node_may_fit_only_a_window_that_is_cut_short():
    body = f"{constants(four=[4])} to = Add (i, four) window = Slice (x, i, to) y = Add (window, z)"
    model, feeds = parse("(float[10] x, int64[1] i, float[3] z) => (y)", body), {"x": ramp(10), "z": ramp(3)}
    check(model, [feeds | {"i": np.int64([start])} for start in (7, 9)])
    with pytest.raises(vkplan.InputError, match="cannot broadcast"):
        run(model, feeds | {"i": np.int64([2])})
