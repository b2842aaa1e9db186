"""The bounds of a formula."""

from hypothesis import given
from hypothesis import strategies as st

from vkplan.runtime.format.formulas import OPERATORS, bounds, evaluate


def applications(operands):
    return st.one_of(st.tuples(st.just(name), *[operands] * count) for name, (count, _) in OPERATORS.items())


FORMULAS = st.recursive(st.integers(-9, 9) | st.sampled_from("mn"), applications, max_leaves=6)


@given(applications(FORMULAS))
def test_a_formula_stays_within_its_bounds(formula):
    least, most = bounds(formula, {"m": (-4, 5), "n": (2, 7)})
    assert all(least <= evaluate(formula, {"m": m, "n": n}) <= most for m in range(-4, 6) for n in range(2, 8))


def test_the_bounds_of_ordinary_work_are_reached():
    work = ("floordiv", ("mul", ("add", "n", ("mul", "m", -1)), 6), 4)
    assert bounds(("where", ("lt", "n", 50), work, 0), {"m": (0, 10), "n": (10, 100)}) == (0, 150)
