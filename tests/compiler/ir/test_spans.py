"""What is claimed of a size's range, and of its named parts, against its value at every size."""

import itertools
import random

import numpy as np
import pytest

from vkplan.compiler.codegen.wide_indices import without_wrapping
from vkplan.compiler.ir.conditionals import maximum, minimum, where
from vkplan.compiler.ir.enumeration import may_hold
from vkplan.compiler.ir.evaluate import Evaluator
from vkplan.compiler.ir.expr import Var, equal, lift
from vkplan.compiler.ir.indexing import symbolic
from vkplan.compiler.ir.named_sizes import shortened
from vkplan.compiler.plan.formulas import FormulaWriter
from vkplan.runtime.format.formulas import evaluate
from vkplan.runtime.format.records import Symbol

SYMBOLS = Symbol("n", 0, 12), Symbol("m", 2, 10, 2)
N, M = map(symbolic, SYMBOLS)
EVERY = list(itertools.product(range(13), range(2, 11, 2)))

# On expressions, and on arrays.
STEPS = [
    (lambda a, b, k: a + b, lambda a, b, k: a + b),
    (lambda a, b, k: a - b + k, lambda a, b, k: a - b + k),
    (lambda a, b, k: a * 2 - b, lambda a, b, k: a * 2 - b),
    (lambda a, b, k: (a + 1) // k, lambda a, b, k: (a + 1) // k),
    (lambda a, b, k: minimum(a, k), lambda a, b, k: np.minimum(a, k)),
    (lambda a, b, k: maximum(a - k, 0), lambda a, b, k: np.maximum(a - k, 0)),
    (lambda a, b, k: maximum(a, b), lambda a, b, k: np.maximum(a, b)),
    (lambda a, b, k: where(a < k, a, b), lambda a, b, k: np.where(a < k, a, b)),
]


@pytest.mark.parametrize("seed", range(40))
def test_a_random_size_stays_within_its_range_and_keeps_its_value_in_a_plan(seed):
    choose, sizes = random.Random(seed).choice, list(zip((N, M), np.transpose(EVERY), strict=True))
    for _ in range(20):
        (build, compute), (a, a_values), (b, b_values) = choose(STEPS), choose(sizes[-3:]), choose(sizes)
        k = choose([2, 3, 4])
        size, values = shortened(lift(build(a, b, k))), compute(a_values, b_values, k)
        assert size.low <= values.min() and values.max() <= size.high
        assert may_hold(equal(size, int(values[0])))
        sizes.append((size, values))
    writer = FormulaWriter(SYMBOLS)
    formula = writer(size)
    for (n, m), expected in list(zip(EVERY, values, strict=True))[::7]:
        given = {"n": n, "m": m}
        assert Evaluator(sizes=given).size(size) == expected
        for derived in writer.derived.values():
            given[derived.name] = evaluate(derived.formula, given)
        assert evaluate(formula, given) == expected


def test_terms_that_cancel_give_a_tight_range():
    assert ((tail := N - maximum(N - 3, 0)).low, tail.high) == (0, 3)
    assert minimum(N, 3) + maximum(N - 3, 0) - N == 0
    assert (N // 2 + (N + 1) // 2).high == 12


def test_a_fact_that_no_size_makes_true_is_found_out():
    assert not may_hold(equal(N * N, 5))
    assert may_hold(equal(N * M, 22))


def test_only_what_may_pass_32_bits_is_widened():
    i = Var("i", 300_000)
    assert without_wrapping(i * 7001 // 22051) is None
    for wide in (i * 16001 // 22051, (i * -16001) % 22051, minimum(i * 16001, 2**31 - 1), i * i < i * 200_000):
        np.testing.assert_array_equal(*(Evaluator().tabulate(each, (i,)) for each in (wide, without_wrapping(wide))))
