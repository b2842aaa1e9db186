"""Cautious estimates of how long steps take. They decide only where long work is cut into submits."""

from collections import Counter
from collections.abc import Collection, Sequence
from operator import mul

from vkplan.runtime.format.formulas import Formula, Formulas, Sizes, bounds, evaluate, symbols_in
from vkplan.runtime.format.records import Copy, Dispatch, Fill, PlanRecord, Step
from vkplan.runtime.format.target import Target

SUBMIT_SECONDS = 0.5  # Windows resets a device that spends 2 s on one submit
_NEGLIGIBLE_SECONDS = 0.02  # not worth working out anew for each size
_STEP_NANOSECONDS = 10**4
_MOST_NANOSECONDS = 10**18  # keeps any formula's value within a float's range


def slow_rates(device: Target) -> tuple[int, int]:
    """The GFLOP/s and GB/s of a slow device of this kind. Cards differ a hundredfold, mostly by their cores."""
    return {"discrete": (25 * device.cores, 50), "software": (50, 10)}.get(device.kind, (50, 5))


def fits_a_submit(seconds: float) -> bool:
    return seconds <= SUBMIT_SECONDS


def seconds_at(step: Step, device: Target, sizes: Sizes) -> float:
    return _seconds([evaluate(_nanoseconds(step, device), sizes)])


def most_seconds(steps: Sequence[Step], device: Target, plan: PlanRecord) -> float:
    """At any sizes. The largest ones do not tell, since a variant's guard may hold only below them."""
    return _seconds([bounds(_nanoseconds(step, device), plan.size_bounds)[1] for step in steps])


class Duration:
    def __init__(self, steps: Sequence[Step], device: Target, plan: PlanRecord) -> None:
        each = [_nanoseconds(step, device) for step in steps]
        self.at_largest = _seconds([evaluate(formula, plan.largest_sizes) for formula in each])
        varies = any(map(symbols_in, each)) and most_seconds(steps, device, plan) > _NEGLIGIBLE_SECONDS
        self._counts, self._steps = Counter(each), len(each)  # the layers of a model are alike
        self._formulas = Formulas(self._counts) if varies else None
        # Some symbols' values, and the most that the rest can make it.
        self._expected: tuple[Sizes, float] | None = None
        self._last: tuple[Sizes | None, float] = (None, 0.0)

    def expect(self, plan: PlanRecord, sizes: Sizes, growing: Collection[str]) -> None:
        """Spare runs that differ from these sizes only in the growing symbols from working out their own."""
        steady = {symbol.name: sizes[symbol.name] for symbol in plan.symbols if symbol.name not in growing}
        limits = plan.bounds_given(steady)
        most = _total_seconds(self._steps, sum(bounds(each, limits)[1] * n for each, n in self._counts.items()))
        self._expected = (steady, most) if fits_a_submit(most) else None

    def at(self, sizes: Sizes) -> float:
        if self._formulas is None:
            return self.at_largest
        if self._expected and self._expected[0].items() <= sizes.items():
            return self._expected[1]
        if sizes is not self._last[0]:
            self._last = sizes, _total_seconds(self._steps, sum(map(mul, self._counts.values(), self._formulas(sizes))))
        return self._last[1]


def _seconds(nanoseconds: Sequence[int]) -> float:
    return _total_seconds(len(nanoseconds), sum(nanoseconds))


def _total_seconds(steps: int, nanoseconds: int) -> float:
    return (steps * _STEP_NANOSECONDS + min(max(nanoseconds, 0), _MOST_NANOSECONDS)) / 1e9


def _nanoseconds(step: Step, device: Target) -> Formula:
    flops, nbytes = slow_rates(device)
    match step:
        case Dispatch():
            work = ("max", ("floordiv", step.flops, flops), ("floordiv", step.nbytes, nbytes))
            return work if step.when == 1 else ("where", step.when, work, 0)
        case Copy(destination=span) | Fill(span=span):
            return span.nbytes // nbytes
    return 0
