"""Check that long use leaves memory flat: many runs, many loads, and threads that share one session.

    python benchmarks/soak.py [MODEL.vkplan]

Without a plan it compiles a small model with a ranged input. It reads /proc, so it needs Linux.
"""

import argparse
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx.parser

import vkplan
from vkplan.runtime.device import open_device
from vkplan.runtime.format.formulas import evaluate
from vkplan.runtime.rounding import ceil_div

MAX_GROWTH_MIB = 8
THREADS = 8
MODEL = """
<ir_version: 8, opset_import: ["" : 17]>
soak (float[n, 256] x) => (float[n, 256] y) {
    t = Tanh(x)
    y = Softmax(t)
}"""


def resident_mib() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def draw_inputs(plan: vkplan.Plan, seed: int) -> dict[str, Any]:
    """Inputs of a random size in the plan's ranges. Integers are 0 or 1, so that they are valid indices."""
    random = np.random.default_rng(seed)
    sizes = {
        s.name: s.multiple * int(random.integers(ceil_div(s.low, s.multiple), s.high // s.multiple + 1))
        for s in plan.symbols
    }
    return {
        port.name: random.uniform(0, 2, [evaluate(axis, sizes) for axis in port.shape]).astype(port.dtype)
        for port in plan.inputs
    }


def stays_flat(label: str, times: int, action: Callable[[int], object]) -> bool:
    """Pools and the allocator settle first, for a quarter as long."""
    live = open_device().live_objects
    for index in range(times // 4):
        action(index)
    memory, objects = resident_mib(), len(live)
    for index in range(times):
        action(index)
    growth, new_objects = resident_mib() - memory, len(live) - objects
    print(f"{times:,} {label}: {growth:+.1f} MiB resident, {new_objects:+} Vulkan objects")
    return growth <= MAX_GROWTH_MIB and new_objects <= 0


def threads_agree(session: vkplan.Session, cases: list[dict[str, Any]]) -> bool:
    expected = [session.run(inputs) for inputs in cases[:THREADS]]

    def wrong_answers(thread: int) -> int:
        results = (session.run(cases[thread]) for _ in range(100))
        return sum(any(y.tobytes() != expected[thread][name].tobytes() for name, y in r.items()) for r in results)

    with ThreadPoolExecutor(THREADS) as threads:
        wrong = sum(threads.map(wrong_answers, range(THREADS)))
    print(f"{THREADS} threads, 100 runs each: {wrong} wrong answers")
    return wrong == 0


def main() -> int:
    parser = argparse.ArgumentParser(description="Check that long use leaves memory flat.")
    parser.add_argument("plan", nargs="?", type=Path)
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--loads", type=int, default=200)
    options = parser.parse_args()
    if options.plan:
        plan = vkplan.Plan.from_bytes(options.plan.read_bytes())
    else:
        plan = vkplan.compile(onnx.parser.parse_model(MODEL), dims={"n": (1, 128)})
    cases = [draw_inputs(plan, seed) for seed in range(3 * THREADS)]

    def load_and_run(index: int) -> None:
        with vkplan.load(plan) as session:
            session.run(cases[index % len(cases)])

    with vkplan.load(plan) as session:
        print(session.target.name)
        passed = [
            # Each size comes three times running, so that direct recordings are made and dropped throughout.
            stays_flat("runs", options.runs, lambda index: session.run(cases[index // 3 % len(cases)])),
            threads_agree(session, cases),
        ]
    passed.append(stays_flat("loads", options.loads, load_and_run))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
