"""Timings of a plan."""

from collections.abc import Mapping, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from vkplan.reports.control import regions_around
from vkplan.runtime.format.formulas import evaluate
from vkplan.runtime.plan import Plan
from vkplan.runtime.profile import Profile
from vkplan.runtime.session import Session
from vkplan.runtime.statistics import Statistics

HOST_PHASES = ("copy_in", "submit", "wait", "copy_out")
_USUAL_SECONDS = 1.0
_FEWEST_RUNS = 5


def time_runs(session: Session, inputs: Mapping[str, Any], runs: int | None, warm_up: float) -> dict[str, Any]:
    """Array in to array out. Without a number of runs, as many as fit in about a second."""

    def timed(count: int, seconds: float) -> list[float]:
        times: list[float] = []
        end = perf_counter() + seconds
        while len(times) < count or perf_counter() < end:
            start = perf_counter()
            session.run(inputs)
            times.append((perf_counter() - start) * 1e3)
        return times

    first = timed(1, warm_up)[0]
    times = timed(runs, 0) if runs else timed(_FEWEST_RUNS, _USUAL_SECONDS)
    least, median, slow = np.percentile(times, [0, 50, 90]).tolist()
    return {"runs": len(times), "first_ms": first, "min_ms": least, "median_ms": median, "p90_ms": slow}


def describe_profile(plan: Plan, profile: Profile, statistics: Sequence[Statistics]) -> dict[str, Any]:
    total, dispatches = sum(profile.dispatches), list[dict[str, Any]]()
    timed = zip(plan.dispatches, profile.dispatches, regions_around(plan.steps), statistics, strict=True)
    for dispatch, seconds, regions, reported in timed:
        flops, nbytes = (evaluate(work, profile.sizes) for work in (dispatch.flops, dispatch.nbytes))
        # Its time is summed over the iterations of a loop and its work is not, which gives no true rate.
        repeats = any(region.is_loop for region in regions)
        described = {
            "index": len(dispatches),
            "kernel": dispatch.kernel,
            "nodes": dispatch.nodes,
            "ms": seconds * 1e3,
            "share": seconds / total if total else 0.0,
            "flops": flops,
            "bytes": nbytes,
            "repeats": repeats,
            "tflops": flops / seconds / 1e12 if seconds and not repeats else None,
            "gb_per_s": nbytes / seconds / 1e9 if seconds and not repeats else None,
            "registers": reported.registers,
            "spills": reported.spills,
            "statistics": dict(reported.raw),
        }
        dispatches.append(described)
    host = {f"{phase}_ms": getattr(profile, phase) * 1e3 for phase in HOST_PHASES}
    sizes = {symbol.name: profile.sizes[symbol.name] for symbol in plan.symbols}
    return {"sizes": sizes, "device_ms": profile.device * 1e3, "host": host, "dispatches": dispatches}


def chrome_trace(profile: Mapping[str, Any]) -> dict[str, Any]:
    """A described profile in the Trace Event format. Dispatches were timed alone, and are laid end to end."""
    host: list[tuple[str, float, object]] = [
        (phase.removesuffix("_ms"), ms, {}) for phase, ms in profile["host"].items()
    ]
    device = [(each["kernel"], each["ms"], each) for each in profile["dispatches"] if each["ms"]]
    tracks = [("host", 0.0, host), ("device, each dispatch alone", profile["host"]["copy_in_ms"], device)]
    events: list[dict[str, Any]] = []
    for thread, (title, clock, slices) in enumerate(tracks):
        place = {"pid": 0, "tid": thread}
        events.append({"ph": "M", "name": "thread_name", "args": {"name": title}, **place})
        for name, ms, details in slices:
            events.append({"ph": "X", "name": name, "ts": clock * 1e3, "dur": ms * 1e3, "args": details, **place})
            clock += ms
    return {"traceEvents": events, "displayTimeUnit": "ms"}
