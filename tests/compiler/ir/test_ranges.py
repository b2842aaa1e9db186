"""An integer expression stays within the range that is worked out for it."""

import pytest

from support.integers import RandomArithmetic
from vkplan.compiler.ir.dtypes import I8, I64
from vkplan.compiler.ir.expr import Result, Var
from vkplan.compiler.ir.ranges import Ranges
from vkplan.compiler.ir.rewriting import walk


@pytest.mark.parametrize("seed", range(4))
def test_every_value_is_within_the_range(seed):
    source, ranges = RandomArithmetic(seed), Ranges()
    for part in walk([source.expression() for _ in range(300)]):
        values, (low, high) = source.evaluate(part), ranges(part)
        assert low <= int(values.min()) and int(values.max()) <= high, part


def test_ranges_are_exact_until_they_wrap():
    position, byte = Var("i", 10).cast(I64), Result(0, I8).cast(I64)
    assert Ranges()(position * byte + 1) == (-9 * 128 + 1, 9 * 127 + 1)
    assert Ranges()(Result(0, I64) & 255) == (0, 255)
    assert Ranges()((position * 20).cast(I8)) == I8.limits
