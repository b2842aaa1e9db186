"""Chooses schedules by timing them."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass, field

from vkplan.compiler.codegen.schedule import Candidate, Schedule, Variant
from vkplan.compiler.codegen.selector import candidates, usual_sizes
from vkplan.compiler.codegen.signature import signature_of
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.nodes import Primitive, Scatter
from vkplan.compiler.options import Options
from vkplan.compiler.records import Record, Records
from vkplan.compiler.trials import Trial, bytes_needed, run_trials

TRIED = 20  # schedules of each kernel
PER_ROUND = 5  # so that a short budget is spent on the best guesses of every kernel
BATCH_BYTES = 1 << 30
BATCH_TRIALS = 128


@dataclass
class _Job:
    node: Primitive
    key: str
    shortlist: list[Schedule]
    seconds: dict[Schedule, float] = field(default_factory=dict)  # infinite for one that gave a wrong answer


@dataclass(frozen=True)
class Tuner:
    records: Records
    measure: bool  # or only apply the records
    seconds: float | None = None
    progress: Callable[[str, int, int], None] | None = None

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
                for schedule in (schedule for _, schedule in ranked[name] if str(schedule) == record.schedule):
                    chosen[name] = Variant(schedule, f"fastest of {record.tried} timed, at {record.microseconds} µs")
        return chosen

    def _is_done(self, job: _Job, options: Options) -> bool:
        record = self.records.find(options.target, job.key)
        return record is not None and record.tried >= len(job.shortlist)

    def _measure(self, jobs: Sequence[_Job], options: Options) -> None:
        deadline = time.monotonic() + (self.seconds or math.inf)
        done, total, pace = 0, sum(len(job.shortlist) for job in jobs), 0.0
        for batch in _batches(jobs):
            started = time.monotonic()
            if self.seconds is not None:  # until the pace is known, risk little
                batch = batch[: int((deadline - started) / pace) if pace else 2 * PER_ROUND]
            if not batch or started > deadline:
                break
            if self.progress:
                self.progress("tune", done, total)
            trials = [Trial(job.node, schedule, job.shortlist[0]) for job, schedule in batch]
            for (job, schedule), seconds in zip(batch, run_trials(trials, options), strict=True):
                job.seconds[schedule] = min(seconds, job.seconds.get(schedule, math.inf))
                best = min(job.seconds, key=job.seconds.__getitem__)
                if math.isfinite(job.seconds[best]):
                    names = options.target.name, options.target.driver, job.key, str(best)
                    self.records.add(Record(*names, round(job.seconds[best] * 1e6, 2), len(job.seconds)))
            self.records.add_to_cache()
            done, pace = done + len(batch), (time.monotonic() - started) / len(batch)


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


def _batches(jobs: Sequence[_Job]) -> Iterator[list[tuple[_Job, Schedule]]]:
    """Trials that run as one plan: its pipelines are built in parallel, and then timed back to back."""
    batch: list[tuple[_Job, Schedule]] = []
    nbytes = 0
    for start in range(0, TRIED, PER_ROUND):
        for job in jobs:
            if schedules := job.shortlist[start : start + PER_ROUND]:
                needed = bytes_needed(job.node, len(schedules))
                if batch and (nbytes + needed > BATCH_BYTES or len(batch) >= BATCH_TRIALS):
                    yield batch
                    batch, nbytes = [], 0
                batch += [(job, schedule) for schedule in schedules]
                nbytes += needed
    if batch:
        yield batch
