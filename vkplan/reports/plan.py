"""A plan, described."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from itertools import count
from typing import Any

from vkplan.reports.control import Region, regions_around
from vkplan.reports.uses import Use, alive_bytes
from vkplan.runtime.format.formulas import Formula, Sizes, evaluate, show
from vkplan.runtime.format.records import Barrier, Dispatch, Port, Sample, State, walk
from vkplan.runtime.memory_needs import memory_needs
from vkplan.runtime.plan import Plan

STRIPPED = "// The plan was compiled with --strip, so it holds no GLSL."


def summary(plan: Plan, uses: Sequence[Use]) -> dict[str, Any]:
    return {**_totals(plan), "peak": _peak(plan, uses)}


def _totals(plan: Plan) -> dict[str, Any]:
    memory = memory_needs(plan)
    return {
        "target": plan.target.name,
        "precision": plan.precision,
        "features": plan.features,
        "inputs": [_port(port) for port in plan.inputs],
        "outputs": [_port(port) for port in plan.outputs],
        "state": [_state(state) for state in plan.states],
        "state_bytes": memory.state,
        "symbols": [asdict(symbol) for symbol in plan.symbols],
        "derived": {size.name: show(size.formula) for size in plan.derived},
        "tilings": [asdict(tiling) for tiling in plan.tilings],
        "dispatch_count": len(plan.dispatches),
        "barrier_count": sum(isinstance(step, Barrier) for step in walk(plan.steps)),
        "shader_count": len(plan.shaders),
        "arena_bytes": plan.arena_bytes,
        "weight_bytes": memory.weights,
        "memory_bytes": {**asdict(memory), "total": memory.total},
    }


def _peak(plan: Plan, uses: Sequence[Use]) -> dict[str, Any] | None:
    """The first dispatch at which the most bytes of activations are alive, at the largest sizes."""
    dispatches = plan.dispatches
    alive = alive_bytes(uses, len(dispatches))
    if not any(alive):
        return None
    at = alive.index(max(alive))
    held = sorted(
        (use.tensor for use in uses if use.tensor.role == "arena" and at in use.life), key=lambda t: -t.nbytes
    )
    return {"bytes": alive[at], "dispatch": at, "nodes": dispatches[at].nodes, "tensors": [each.name for each in held]}


def overview(plan: Plan) -> dict[str, Any]:
    """What holds of a whole plan, whichever variant is being shown."""
    kept = ("target", "features", "dispatch_count", "arena_bytes", "weight_bytes", "memory_bytes")
    variants = [{key: report[key] for key in kept} for report in map(_totals, plan.variants)]
    return {"variants": variants, "sample": plan.sample and described_sample(plan.sample)}


def described_sample(sample: Sample) -> dict[str, Any]:
    outputs = [
        {"name": each.name, "shape": each.shape, "compared": len(each.data) // 8, "allowance": each.allowance}
        for each in sample.outputs
    ]
    return {
        "inputs": [{"name": each.name, "shape": each.shape, "bytes": len(each.data)} for each in sample.inputs],
        "outputs": outputs,
        "bytes": sum(len(each.data) for each in sample.inputs) + sum(len(each.data) for each in sample.outputs),
    }


def describe(plan: Plan, uses: Sequence[Use]) -> dict[str, Any]:
    places = zip(count(), plan.dispatches, regions_around(plan.steps))
    dispatches = [_dispatch(index, dispatch, regions, plan.largest_sizes) for index, dispatch, regions in places]
    for use in uses:
        for key, users in (("reads", use.readers), ("writes", use.writers)):
            for index in users:
                dispatches[index][key].append(use.tensor.name)
    return {**summary(plan, uses), "dispatches": dispatches, "tensors": list(map(_tensor, uses))}


def _sizes(formulas: Iterable[Formula]) -> list[int | str]:
    return [formula if isinstance(formula, int) else show(formula) for formula in formulas]


def _port(port: Port) -> dict[str, Any]:
    rank = {} if port.rank is None else {"rank": show(port.rank)}
    return {"name": port.name, "dtype": port.dtype, "shape": _sizes(port.shape), **rank}


def _state(state: State) -> dict[str, Any]:
    return described_state(state.past.name, state.present.name, _sizes(state.past.shape), bool(state.room))


def described_state(past: str, present: str, shape: list[int | str], in_place: bool) -> dict[str, Any]:
    return {"input": past, "output": present, "shape": shape, "update": "in place" if in_place else "copied"}


def _dispatch(index: int, dispatch: Dispatch, regions: Iterable[Region], largest: Sizes) -> dict[str, Any]:
    return {
        "index": index,
        "kernel": dispatch.kernel,
        "nodes": dispatch.nodes,
        "algorithm": dispatch.algorithm,
        "schedule": dispatch.schedule,
        "reason": dispatch.reason,
        "formats": dispatch.formats,
        "estimated_registers": dispatch.estimated_registers,
        "reads": [],
        "writes": [],
        "shader": dispatch.shader,
        "constants": dispatch.constants,
        "grid": _sizes(dispatch.grid),
        "when": None if dispatch.when == 1 else show(dispatch.when),
        "within": [region.text for region in regions],
        "flops": evaluate(dispatch.flops, largest),
        "bytes": evaluate(dispatch.nbytes, largest),
    }


def _tensor(use: Use) -> dict[str, Any]:
    tensor = use.tensor
    return {
        "name": tensor.name,
        "role": tensor.role,
        "dtype": tensor.dtype,
        "shape": _sizes(tensor.shape),
        "storage": tensor.storage,
        "elempack": tensor.elempack,
        "format": tensor.format,
        "inner_axis": tensor.inner_axis,
        "reason": tensor.reason,
        "bytes": tensor.nbytes,
        "block": tensor.span and tensor.span.block,
        "offset": tensor.span and tensor.span.offset,
        "image": tensor.image,
        "lifetime": (use.life[0], use.life[-1]) if use.life else (0, 0),
        "writers": use.writers,
        "readers": use.readers,
    }
