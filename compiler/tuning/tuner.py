"""Chooses schedules by timing them."""

import math
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from time import monotonic

from vkplan.compiler.codegen.schedule import Candidate, Schedule, Variant
from vkplan.compiler.codegen.selector import candidates, usual_sizes
from vkplan.compiler.codegen.signature import signature_of
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.nodes import Primitive, Scatter
from vkplan.compiler.passes.options import Options
from vkplan.compiler.tuning.records import Record, Records
from vkplan.compiler.tuning.trials import Trial, bytes_needed, run_trials
from vkplan.runtime.format.target import Target
from vkplan.runtime.progress import Progress

TRIED = 20  # schedules of each kernel
PER_ROUND = 5  # so that a short budget is spent on the best guesses of every kernel
CLEAR_GAIN = 0.98  # a smaller one is as likely to be noise
BATCH_BYTES = 1 << 30
BATCH_TRIALS = 128


@dataclass(eq=False)
class _Job:
    node: Primitive
    key: str
    shortlist: list[Schedule]
    # A device's clock drifts, so each time is relative to the best guess's in the same batch.
    ratios: dict[Schedule, float] = field(default_factory=dict)  # infinite for one that gave a wrong answer
    guess_seconds: float = math.inf

    def note(self, seconds: Mapping[Schedule, float]) -> None:
        if 0 < (guess := seconds[self.shortlist[0]]) < math.inf:
            self.guess_seconds = min(self.guess_seconds, guess)
            self.ratios |= {schedule: each / guess for schedule, each in seconds.items()}

    def record(self, target: Target) -> Record:
        best = min(self.ratios, key=self.ratios.__getitem__)
        best = best if self.ratios[best] < CLEAR_GAIN else self.shortlist[0]
        microseconds = round(self.ratios[best] * self.guess_seconds * 1e6, 2)
        return Record(target.name, target.driver, self.key, str(best), microseconds, len(self.ratios))


@dataclass(frozen=True)
class Tuner:
    records: Records
    measure: bool  # or only apply the records
    seconds: float | None = None
    progress: Progress | None = None

    def choose(self, graph: Graph, options: Options) -> dict[str, Variant]:
        """The measured schedules, by inexact signature."""
        nodes = {signature_of(node, exact=False): node for node in graph.primitives() if not isinstance(node, Scatter)}
        ranked = {name: candidates(node, options, usual_sizes(node, options)) for name, node in nodes.items()}
        keys = {name: _key(name, node, options) for name, node in nodes.items()}
        if self.measure:
            jobs = [
                _Job(nodes[name], keys[name], shortlist(ranked[name], TRIED)) for name in nodes if len(ranked[name]) > 1
            ]
            self._measure([job for job in jobs if not self._is_done(job, options)], options)
        chosen = {}
        for name, key in keys.items():
            if record := self.records.find(options.target, key):
                # A record only names a schedule, so one that is not legal here is never used.
                legal = ranked[name] + _unforced(nodes[name], options)
                for schedule in (schedule for _, schedule in legal if str(schedule) == record.schedule):
                    chosen[name] = Variant(schedule, f"fastest of {record.tried} timed, at {record.microseconds} µs")
        return chosen

    def _is_done(self, job: _Job, options: Options) -> bool:
        record = self.records.find(options.target, job.key)
        return record is not None and record.tried >= len(job.shortlist)

    def _measure(self, jobs: Sequence[_Job], options: Options) -> None:
        deadline = monotonic() + (self.seconds or math.inf)
        waiting = deque(
            (job, schedule)
            for start in range(0, TRIED, PER_ROUND)
            for job in jobs
            for schedule in job.shortlist[start : start + PER_ROUND]
        )
        total = len(waiting)
        affordable: float = 2 * PER_ROUND if self.seconds else BATCH_TRIALS  # until the pace is known, risk little
        while batch := _take_batch(waiting, min(affordable, BATCH_TRIALS)):
            if self.progress:
                self.progress("tune", total - len(waiting) - len(batch), total)
            started = monotonic()
            for job, seconds in _timed(batch, options).items():
                job.note(seconds)
                if job.ratios:
                    self.records.add(job.record(options.target))
            self.records.add_to_cache()
            affordable = len(batch) * (deadline - monotonic()) / max(monotonic() - started, 1e-6)


def _timed(batch: Sequence[tuple[_Job, Schedule]], options: Options) -> dict[_Job, dict[Schedule, float]]:
    pairs = dict.fromkeys((job, each) for job, schedule in batch for each in (job.shortlist[0], schedule))
    trials = [Trial(job.node, schedule, job.shortlist[0]) for job, schedule in pairs]
    timings: dict[_Job, dict[Schedule, float]] = {job: {} for job, _ in pairs}
    for (job, schedule), seconds in zip(pairs, run_trials(trials, options), strict=True):
        timings[job][schedule] = seconds
    return timings


def _unforced(node: Primitive, options: Options) -> list[Candidate]:
    """A record may be from a release in which a forced kernel could not take the node."""
    free = replace(options, algorithms=frozenset())
    return candidates(node, free, usual_sizes(node, options)) if options.algorithms else []


def _key(signature: str, node: Primitive, options: Options) -> str:
    sizes = (f"{size}" for size in usual_sizes(node, options).values.values())
    return " ".join([signature, *sizes, *sorted(options.algorithms)])


def shortlist(ranked: Sequence[Candidate], count: int) -> list[Schedule]:
    """The best guesses, with those that are much like an earlier pick put back, in case the guess is wrong."""
    costs = {schedule: cost for cost, schedule in ranked[: 20 * count]}
    parameters = {schedule: astuple(schedule) for schedule in costs}
    picked: list[Schedule] = []
    while costs and len(picked) < count:
        picked.append(pick := min(costs, key=costs.__getitem__))
        del costs[pick]
        for other in costs:
            if other.kernel == pick.kernel:
                differences = sum(a != b for a, b in zip(parameters[other], parameters[pick], strict=True))
                costs[other] *= 1 + 0.05 / differences
    return picked


def _take_batch(waiting: deque[tuple[_Job, Schedule]], most: float) -> list[tuple[_Job, Schedule]]:
    """Trials that run as one plan: its pipelines are built in parallel, and then timed back to back."""
    batch: list[tuple[_Job, Schedule]] = []
    trials: Counter[_Job] = Counter()
    while waiting and len(batch) + 1 <= most:
        trials[waiting[0][0]] += 1
        if batch and sum(bytes_needed(job.node, count + 1) for job, count in trials.items()) > BATCH_BYTES:
            break
        batch.append(waiting.popleft())
    return batch
