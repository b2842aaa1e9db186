"""A slice that the data moves is taken to keep its length only where a run is sure to check that."""

import numpy as np
import pytest

import vkplan
from support.oracle import check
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
