"""Cautious estimates of how long steps take. They decide only where long work is cut into submits."""

from collections.abc import Sequence

from vkplan.runtime.format.formulas import Formula, Formulas, Sizes, evaluate, symbols_in
from vkplan.runtime.format.records import Copy, Dispatch, Fill, Step

# FLOP/s and bytes/s of a slow device of each kind.
SLOW_RATES = {"discrete": (10**12, 5 * 10**10), "software": (5 * 10**10, 10**10)}
SLOWEST_RATES = (5 * 10**10, 5 * 10**9)
_NEGLIGIBLE_SECONDS = 0.02  # not worth working out anew for each size
_STEP_NANOSECONDS = 10**4
_MOST_NANOSECONDS = 10**18  # keeps any formula's value within a float's range


class Duration:
    def __init__(self, steps: Sequence[Step], kind: str, largest: Sizes) -> None:
        each = [_nanoseconds(step, kind) for step in steps]
        self.longest = _seconds([evaluate(formula, largest) for formula in each])
        varies = self.longest > _NEGLIGIBLE_SECONDS and any(map(symbols_in, each))
        self._formulas = Formulas(each) if varies else None
        self._last: tuple[Sizes | None, float] = (None, 0.0)

    def at(self, sizes: Sizes) -> float:
        if self._formulas is None:
            return self.longest
        if sizes is not self._last[0]:
            self._last = sizes, _seconds(self._formulas(sizes))
        return self._last[1]


def _seconds(nanoseconds: Sequence[int]) -> float:
    return (len(nanoseconds) * _STEP_NANOSECONDS + min(max(sum(nanoseconds), 0), _MOST_NANOSECONDS)) / 1e9


def _nanoseconds(step: Step, kind: str) -> Formula:
    flops, nbytes = (rate // 10**9 for rate in SLOW_RATES.get(kind, SLOWEST_RATES))
    match step:
        case Dispatch():
            work = ("max", ("floordiv", step.flops, flops), ("floordiv", step.nbytes, nbytes))
            return work if step.when == 1 else ("where", step.when, work, 0)
        case Copy(destination=span) | Fill(span=span):
            return span.nbytes // nbytes
    return 0
