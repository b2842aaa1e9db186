"""Tiles and threads give what NumPy's own copy does."""

import warnings
from unittest import mock

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from vkplan.compiler.ir import dense_copy as copying


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 9), max_size=4), st.sampled_from([np.float16, np.float32]), st.randoms())
def test_any_view_is_copied_in_order(shape, dtype, random):
    whole = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    view = np.broadcast_to(whole, (2, *shape)).transpose(random.sample(range(len(shape) + 1), len(shape) + 1))
    with mock.patch.multiple(copying, TILE_BYTES=32, threads_for=lambda _: 3):
        copy = copying.dense_copy(view, np.dtype(dtype))
    assert copy.flags.c_contiguous
    np.testing.assert_array_equal(copy, view.astype(dtype), strict=True)


def test_the_callers_silence_about_overflow_holds_in_every_thread():
    with np.errstate(over="ignore"), warnings.catch_warnings(action="error"):
        assert np.isinf(copying.dense_copy(np.full((2048, 1024), 1e9, np.float32), np.dtype(np.float16))).all()
