"""A constant's load is a view wherever it can be, and holds what the evaluator gathers."""

import numpy as np
import pytest

from vkplan.compiler.ir.evaluate import Evaluator
from vkplan.compiler.ir.indexing import axes_for, unflatten
from vkplan.compiler.ir.values import Value

SHAPE = (6, 4, 8)


@pytest.mark.parametrize(
    ("shape", "index", "is_view"),
    [
        ((6, 32), lambda n, k: (n, k // 8, k % 8), True),
        ((16, 12), lambda k, n: unflatten(n * 16 + k, SHAPE), True),
        ((3, 5, 4), lambda n, _, k: (5 - 2 * n, 1, k + 3), True),
        ((6, 32), lambda n, k: (n, k % 4, k // 4), False),
        ((6, 9), lambda n, k: (n, 3, k), False),
    ],
)
def test_a_view_holds_the_loaded_elements(shape, index, is_view):
    data, axes = np.arange(np.prod(SHAPE), dtype=np.float32).reshape(SHAPE), axes_for(shape)
    load = Value.constant("weights", data)[index(*axes)]
    found = Evaluator().stored(load, axes)
    np.testing.assert_array_equal(found, Evaluator().tabulate(load, axes), strict=True)
    assert np.shares_memory(found, data) == is_view
