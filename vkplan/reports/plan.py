"""A plan, described."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from vkplan.runtime.format.formulas import Formula, Sizes, evaluate, show
from vkplan.runtime.format.records import Barrier, Dispatch, Port, Sample, State, TensorInfo, walk
from vkplan.runtime.memory_needs import memory_needs
from vkplan.runtime.plan import Plan

STRIPPED = "// The plan was compiled with --strip, so it holds no GLSL."


def summary(plan: Plan) -> dict[str, Any]:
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


def overview(plan: Plan) -> dict[str, Any]:
    """What holds of a whole plan, whichever variant is being shown."""
    kept = ("target", "features", "dispatch_count", "arena_bytes", "weight_bytes", "memory_bytes")
    variants = [{key: report[key] for key in kept} for report in map(summary, plan.variants)]
    return {"variants": variants, "sample": plan.sample and _sample(plan.sample)}


def _sample(sample: Sample) -> dict[str, Any]:
    outputs = [
        {"name": each.name, "shape": each.shape, "compared": len(each.data) // 8, "allowance": each.allowance}
        for each in sample.outputs
    ]
    return {
        "inputs": [{"name": each.name, "shape": each.shape, "bytes": len(each.data)} for each in sample.inputs],
        "outputs": outputs,
        "bytes": sum(len(each.data) for each in sample.inputs) + sum(len(each.data) for each in sample.outputs),
    }


def describe(plan: Plan) -> dict[str, Any]:
    dispatches = [_dispatch(index, dispatch, plan.largest_sizes) for index, dispatch in enumerate(plan.dispatches)]
    return {**summary(plan), "dispatches": dispatches, "tensors": [_tensor(tensor) for tensor in plan.tensors]}


def _sizes(formulas: Iterable[Formula]) -> list[int | str]:
    return [formula if isinstance(formula, int) else show(formula) for formula in formulas]


def _port(port: Port) -> dict[str, Any]:
    rank = {} if port.rank is None else {"rank": show(port.rank)}
    return {"name": port.name, "dtype": port.dtype, "shape": _sizes(port.shape), **rank}


def _state(state: State) -> dict[str, Any]:
    return described_state(state.past.name, state.present.name, _sizes(state.past.shape), bool(state.room))


def described_state(past: str, present: str, shape: list[int | str], in_place: bool) -> dict[str, Any]:
    return {"input": past, "output": present, "shape": shape, "update": "in place" if in_place else "copied"}


def _dispatch(index: int, dispatch: Dispatch, largest: Sizes) -> dict[str, Any]:
    return {
        "index": index,
        "kernel": dispatch.kernel,
        "nodes": dispatch.nodes,
        "algorithm": dispatch.algorithm,
        "schedule": dispatch.schedule,
        "reason": dispatch.reason,
        "shader": dispatch.shader,
        "constants": dispatch.constants,
        "grid": _sizes(dispatch.grid),
        "when": None if dispatch.when == 1 else show(dispatch.when),
        "flops": evaluate(dispatch.flops, largest),
        "bytes": evaluate(dispatch.nbytes, largest),
    }


def _tensor(tensor: TensorInfo) -> dict[str, Any]:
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
        "lifetime": tensor.lifetime,
    }
