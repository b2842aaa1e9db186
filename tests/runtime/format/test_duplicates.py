"""Equal data, and only equal data, gets one number."""

import hashlib

from hypothesis import given, settings
from hypothesis import strategies as st

from vkplan.runtime.format.duplicates import Numbering


def zeros_but_for(size, place):
    return bytes(at == place for at in range(size))


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.builds(zeros_but_for, st.sampled_from([0, 1, 4096]), st.sampled_from([0, 70, 71, 4095]))))
def test_data_that_differs_between_the_samples_is_told_apart(runs):
    number_of, distinct = Numbering(), list(dict.fromkeys(runs))
    assert [number_of(run) for run in runs] == [distinct.index(run) for run in runs]


def test_data_that_differs_in_a_sample_is_not_hashed(monkeypatch):
    monkeypatch.delattr(hashlib, "sha256")
    assert list(map(Numbering(), [bytes([byte]) * 4096 for byte in range(3)])) == [0, 1, 2]
